// Package read is the read model: the projection that fills its tables, and the queries on them.
package read

import (
	_ "embed"

	"freshet.test/freshet/cmd/freshet/scaffold/_helpdesk/write"
	"freshet.test/freshet/projector/projection"
)

//go:embed schema.sql
var schema string

// Desk maintains the tables that queries read in the schema desk. Increase its Version with every change to it.
var Desk = projection.Projection{Name: "desk", Version: 1, Schema: schema, Aggregates: []projection.Source{
	projection.Aggregate[customer]{
		Type:     write.Customer,
		Snapshot: projection.StateFromSQL[customer](`select id, name from customers`),
		Fold:     projection.Handlers(projection.On("CustomerNamed", (*customer).applyNamed)),
		Tables:   projection.Tables(projection.StateRow[customer]("customers")),
	},
	projection.Aggregate[ticket]{
		Type:     write.Ticket,
		Snapshot: projection.StateFromSQL[ticket](`select id, customer_id, title, open from tickets`),
		Fold:     projection.Handlers(projection.On("TicketOpened", (*ticket).applyOpened), projection.On("TicketClosed", (*ticket).applyClosed)),
		Tables:   projection.Tables(projection.StateRow[ticket]("tickets"), projection.Sum("workload", (*ticket).computeWorkload)),
	},
}}

type customer struct{ ID, Name string }

func (c *customer) applyNamed(e projection.Event[write.CustomerNamed]) error {
	*c = customer{ID: e.AggregateID, Name: e.Data.Name}
	return nil
}

type ticket struct {
	ID, CustomerID, Title string
	Open                  bool
}

func (t *ticket) applyOpened(e projection.Event[write.TicketOpened]) error {
	*t = ticket{ID: e.AggregateID, CustomerID: e.Data.CustomerID, Title: e.Data.Title, Open: true}
	return nil
}

func (t *ticket) applyClosed(projection.Event[struct{}]) error {
	t.Open = false
	return nil
}

type workload struct {
	CustomerID  string
	OpenTickets int64
}

func (t *ticket) computeWorkload() workload {
	if !t.Open {
		return workload{CustomerID: t.CustomerID}
	}
	return workload{CustomerID: t.CustomerID, OpenTickets: 1}
}
