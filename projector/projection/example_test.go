package projection_test

import (
	"fmt"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/projector/projection/projectiontest"
	"freshet.test/freshet/test/testdb"
)

var t testdb.ExampleT // in a test, your *testing.T

// A sum is stated as what one aggregate adds to it now. The engine takes back what it added before.
func Example() {
	type ticket struct{ Team string }
	type load struct {
		Team    string
		Tickets int64
	}
	teams := projection.Projection{
		Name: "teams", Version: 1, Schema: `create table load (team text primary key, tickets bigint not null)`,
		Aggregates: []projection.Source{projection.Aggregate[ticket]{
			Type:     "ticket",
			Snapshot: projection.StateFromSQL[ticket](`select id, team from tickets where open`),
			Fold:     projection.Handlers(projection.Replace[ticket]("TicketAssigned"), projection.Delete[ticket]("TicketClosed")),
			Tables:   projection.Tables(projection.Sum("load", func(t *ticket) load { return load{t.Team, 1} })),
		}},
	}

	m := projectiontest.EventsOnly(t, teams)
	m.Given("ticket", "T-1", "TicketAssigned", ticket{Team: "billing"})
	m.Given("ticket", "T-2", "TicketAssigned", ticket{Team: "billing"})
	m.Given("ticket", "T-3", "TicketAssigned", ticket{Team: "sales"})
	fmt.Println(m.Rows(`table teams.load order by team`))
	m.Given("ticket", "T-1", "TicketAssigned", ticket{Team: "legal"})
	m.Given("ticket", "T-3", "TicketClosed", nil)
	fmt.Println(m.Rows(`table teams.load order by team`))
	// Output:
	// [billing | 2 sales | 1]
	// [billing | 1 legal | 1]
}

// An event's data has changed its shape, and both shapes are still on their way.
func ExampleOnVersion() {
	type product struct {
		ID    string
		Cents int64
	}
	prices := projection.Projection{
		Name: "prices", Version: 2, Schema: `create table products (id text primary key, cents bigint not null)`,
		Aggregates: []projection.Source{projection.Aggregate[product]{
			Type: "product", Snapshot: projection.StateFromSQL[product](`select id, cents from products`),
			Fold: projection.Handlers(
				projection.On("Priced", func(p *product, e projection.Event[struct{ Euros int64 }]) error {
					*p = product{e.AggregateID, 100 * e.Data.Euros}
					return nil
				}),
				projection.OnVersion("Priced", 2, func(p *product, e projection.Event[struct{ Cents int64 }]) error {
					*p = product{e.AggregateID, e.Data.Cents}
					return nil
				}),
				projection.Ignore[product]("Photographed"),
			),
			Tables: projection.Tables(projection.StateRow[product]("products")),
		}},
	}

	m := projectiontest.EventsOnly(t, prices)
	m.Given("product", "mug", "Priced", map[string]int{"euros": 8})
	m.Given("product", "mug", "Photographed", nil)
	m.Append(outbox.Event{Aggregate: event.Aggregate{Type: "product", ID: "tea"}, Type: "Priced", SchemaVersion: 2, Data: map[string]int{"cents": 349}})
	fmt.Println(m.Rows(`table prices.products order by id`))
	// Output: [mug | 800 tea | 349]
}
