package projectiontest_test

import (
	"fmt"

	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/projector/projection/projectiontest"
	"freshet.test/freshet/test/testdb"
)

var t testdb.ExampleT // in a test, your *testing.T

type Customer struct{ ID, Name string }

var Customers = projection.Projection{
	Name: "crm", Version: 1, Schema: `create table customers (id text primary key, name text not null)`,
	Aggregates: []projection.Source{projection.Aggregate[Customer]{
		Type:     "customer",
		Snapshot: projection.StateFromSQL[Customer](`select id, name from customers`),
		Fold:     projection.Handlers(projection.Replace[Customer]("CustomerSaved")),
		Tables:   projection.Tables(projection.StateRow[Customer]("customers")),
	}},
}

func ExampleEventsOnly() {
	m := projectiontest.EventsOnly(t, Customers)
	m.Given("customer", "c-1", "CustomerSaved", Customer{"c-1", "Acme"})
	m.Given("customer", "c-1", "CustomerSaved", Customer{"c-1", "Acme Ltd"})
	fmt.Println(m.Rows(`select id, name from crm.customers`))
	// Output: [c-1 | Acme Ltd]
}

// With write tables, a change that lacks its event fails the test.
func ExampleNew() {
	m := projectiontest.New(t, Customers)
	m.Exec(`create table customers (id text primary key, name text); insert into customers values ('c-1', 'Acme')`)
	m.Backfill()
	m.Expect(`select name from crm.customers`, "Acme")

	m.Exec(`update customers set name = 'Acme Ltd'`)
	m.Deliver()
	// Output:
	// when the projection is rebuilt from its Snapshot, the tables have:
	//   customers {"id":"c-1","name":"Acme Ltd"}
	// where the events, one at a time, gave:
	//   customers {"id":"c-1","name":"Acme"}
}
