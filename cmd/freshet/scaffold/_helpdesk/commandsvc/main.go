// Commandsvc accepts commands over HTTP. Each response has a consistency token, with which a query waits for the command.
package main

import (
	"context"
	"errors"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/cmd/freshet/scaffold/_helpdesk/write"
	"freshet.test/freshet/commandsvc/commandmain"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

func main() {
	commandmain.Run(commandmain.Service{
		Description: "The help desk's command API.",
		Tables:      write.Tables, AggregateTypes: []string{write.Customer, write.Ticket}, Handler: newAPI,
	})
}

func newAPI(_ context.Context, db *pgxpool.Pool) http.Handler {
	a, h := api.New("Help desk commands"), handlers{db}
	conflict := []int{http.StatusConflict}
	api.Register(a, huma.Operation{OperationID: "nameCustomer", Method: http.MethodPut, Path: "/v1/customers/{id}"}, h.nameCustomer)
	api.Register(a, huma.Operation{OperationID: "openTicket", Method: http.MethodPost, Path: "/v1/tickets", Errors: conflict}, h.openTicket)
	api.Register(a, huma.Operation{OperationID: "closeTicket", Method: http.MethodPost, Path: "/v1/tickets/{id}/close", Errors: conflict}, h.closeTicket)
	return a
}

type handlers struct{ db *pgxpool.Pool }

type nameCustomerInput struct {
	ID   string `path:"id" pattern:"^[\\w-]{1,64}$"`
	Body struct {
		Name string `json:"name" pattern:"^[^\\x00]+$" patternDescription:"some text" maxLength:"200"`
	}
}

func (h handlers) nameCustomer(ctx context.Context, in *nameCustomerInput) (*receipt, error) {
	return newReceipt(write.NameCustomer(ctx, h.db, in.ID, in.Body.Name))
}

type openTicketInput struct {
	Body struct {
		ID         string `json:"id" pattern:"^[\\w-]{1,64}$"`
		CustomerID string `json:"customerId" pattern:"^[\\w-]{1,64}$"`
		Title      string `json:"title" pattern:"^[^\\x00]+$" patternDescription:"some text" maxLength:"200"`
	}
}

func (h handlers) openTicket(ctx context.Context, in *openTicketInput) (*receipt, error) {
	return newReceipt(write.OpenTicket(ctx, h.db, in.Body.ID, write.TicketOpened{CustomerID: in.Body.CustomerID, Title: in.Body.Title}))
}

type closeTicketInput struct {
	ID string `path:"id" pattern:"^[\\w-]{1,64}$"`
}

func (h handlers) closeTicket(ctx context.Context, in *closeTicketInput) (*receipt, error) {
	return newReceipt(write.CloseTicket(ctx, h.db, in.ID))
}

type receipt struct {
	Body struct {
		Token string `json:"token"`
	}
}

var commandRejected = problem.Kind{Status: http.StatusConflict, Name: "refused", Title: "The command is invalid in the help desk's current state"}

func newReceipt(token event.Token, err error) (*receipt, error) {
	if rejection, ok := errors.AsType[write.RejectionError](err); ok {
		return nil, commandRejected.New("%s", rejection)
	} else if err != nil {
		return nil, err
	}
	var r receipt
	r.Body.Token = token.String()
	return &r, nil
}
