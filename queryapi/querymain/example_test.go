package querymain_test

import (
	"net/http"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/labstack/echo/v4"

	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/querymain"
	"freshet.test/freshet/service/api"
)

func ExampleRun() {
	querymain.Run(querymain.Service{Projection: "desk", Handler: func(_ *pgxpool.Pool, guard *fresh.Guard) http.Handler {
		a := api.New("Help desk queries") // and api.Register for each query
		a.Echo.Use(echo.WrapMiddleware(guard.Middleware))
		querymain.DocumentFreshness(a)
		return a
	}})
}
