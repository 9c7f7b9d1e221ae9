// Queryapi serves queries on orders and on SQL projections over HTTP, from the read database.
package main

import (
	"errors"
	"net/http"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/order/orderview"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/internal/httpapi"
	"freshet.test/freshet/queryapi/internal/queries"
	"freshet.test/freshet/queryapi/querymain"
	"freshet.test/freshet/service"
)

type orderSettings struct {
	CustomerClaim string `env:"FRESHET_CUSTOMER_CLAIM" placeholder:"NAME" help:"The claim that holds a caller's customer id. With it, each caller reads only that customer's orders."`
}

// CheckSettings implements [querymain.ExtraSettings].
func (s *orderSettings) CheckSettings(common service.Settings) error {
	if s.CustomerClaim != "" && common.OIDCIssuer == "" {
		return errors.New("FRESHET_CUSTOMER_CLAIM needs FRESHET_OIDC_ISSUER, since only a bearer token has claims")
	}
	return nil
}

func main() {
	settings := &orderSettings{}
	querymain.Run(querymain.Service{
		Description: "The order service's query API.", Projection: orderview.Projection, Settings: settings,
		Handler: func(readDB *pgxpool.Pool, guard *fresh.Guard) http.Handler {
			return httpapi.NewHandler(queries.NewQueries(readDB), guard, settings.CustomerClaim)
		},
	})
}
