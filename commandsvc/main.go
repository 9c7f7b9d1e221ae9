// Commandsvc accepts commands on orders over HTTP and commits them, with their events, to the write database.
package main

import (
	"context"
	"net/http"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/commandsvc/commandmain"
	"freshet.test/freshet/commandsvc/internal/httpapi"
	"freshet.test/freshet/commandsvc/internal/store"
	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/sql"
)

func main() {
	commandmain.Run(commandmain.Service{
		Description: "The order service's command API.", Tables: sql.OrdersWrite, AggregateTypes: []string{orderevent.AggregateType},
		Handler: func(ctx context.Context, writeDB *pgxpool.Pool) http.Handler {
			orders := store.NewStore(writeDB)
			go orders.RunWorkers(ctx)
			return httpapi.NewHandler(orders)
		},
	})
}
