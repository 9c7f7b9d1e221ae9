package read_test

import (
	"errors"
	"reflect"
	"testing"

	"freshet.test/freshet/cmd/freshet/scaffold/_helpdesk/read"
	"freshet.test/freshet/cmd/freshet/scaffold/_helpdesk/write"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/projector/projection/projectiontest"
)

func TestMain(m *testing.M) { projectiontest.Main(m) }

func TestClosingTicketDecrementsWorkload(t *testing.T) {
	m := projectiontest.EventsOnly(t, read.Desk)
	m.Given(write.Ticket, "t-1", "TicketOpened", write.TicketOpened{CustomerID: "c-1", Title: "The printer is on fire"})
	m.Given(write.Ticket, "t-2", "TicketOpened", write.TicketOpened{CustomerID: "c-1", Title: "No paper"})
	m.Expect(`select customer_id, open_tickets from desk.workload`, "c-1 | 2")

	m.Given(write.Ticket, "t-1", "TicketClosed", nil)
	m.Expect(`select id, open from desk.tickets order by id`, "t-1 | false", "t-2 | true")
	m.Expect(`select customer_id, open_tickets from desk.workload`, "c-1 | 1")
}

// With the real commands and their tables, each delivery also checks the Snapshot against the events.
func TestListTicketsReturnsCurrentCustomerName(t *testing.T) {
	m := projectiontest.New(t, read.Desk)
	m.Migrate(write.Tables)
	ctx, db := t.Context(), m.WriteDB
	deliverEvents := func(_ event.Token, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		m.Deliver()
	}
	deliverEvents(write.NameCustomer(ctx, db, "c-1", "Acme"))
	deliverEvents(write.OpenTicket(ctx, db, "t-1", write.TicketOpened{CustomerID: "c-1", Title: "No paper"}))
	if _, err := write.OpenTicket(ctx, db, "t-2", write.TicketOpened{CustomerID: "nobody"}); !errors.As(err, new(write.RejectionError)) {
		t.Errorf("a ticket of an unknown customer: got %v", err)
	}
	deliverEvents(write.CloseTicket(ctx, db, "t-1"))
	deliverEvents(write.NameCustomer(ctx, db, "c-1", "Acme Ltd"))

	actual, err := read.ListTickets(ctx, m.ReadDB, "", 10)
	expected := []read.Ticket{{ID: "t-1", Title: "No paper", CustomerID: "c-1", CustomerName: new("Acme Ltd")}}
	if err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, %v; expected %+v", actual, err, expected)
	}
}
