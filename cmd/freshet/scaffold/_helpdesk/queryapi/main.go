// Queryapi serves queries over HTTP, and reports the freshness of each response.
package main

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/labstack/echo/v4"

	"freshet.test/freshet/cmd/freshet/scaffold/_helpdesk/read"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/querymain"
	"freshet.test/freshet/service/api"
)

func main() {
	querymain.Run(querymain.Service{Description: "The help desk's query API.", Projection: read.Desk.Name, Handler: newAPI})
}

type page struct {
	After string `query:"after" pattern:"^[\\w-]{1,64}$" doc:"The last id of the previous page."`
	Limit int    `query:"limit" default:"50" minimum:"1" maximum:"500"`
}

type ticketList struct {
	Body struct {
		Items []read.Ticket `json:"items"`
	}
}

func newAPI(db *pgxpool.Pool, guard *fresh.Guard) http.Handler {
	a := api.New("Help desk queries")
	a.Echo.Use(echo.WrapMiddleware(guard.Middleware))
	querymain.DocumentFreshness(a)
	api.Register(a, huma.Operation{OperationID: "listTickets", Method: http.MethodGet, Path: "/v1/tickets"},
		func(ctx context.Context, in *page) (list *ticketList, err error) {
			list = &ticketList{}
			list.Body.Items, err = read.ListTickets(ctx, db, in.After, in.Limit)
			return list, err
		})
	return a
}
