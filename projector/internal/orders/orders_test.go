package orders_test

import (
	"testing"
	"time"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/projector/internal/orders"
	"freshet.test/freshet/projector/projection/projectiontest"
	"freshet.test/freshet/sql"
)

func TestMain(m *testing.M) { projectiontest.Main(m) }

var (
	mugs = orderevent.Line{SKU: "mug", Name: "Café mug", Quantity: 2, UnitPrice: 850}
	tea  = orderevent.Line{SKU: "tea", Quantity: 1, UnitPrice: 300}
	// It is the next day in UTC.
	evening = time.Date(2030, 1, 31, 22, 0, 0, 0, time.FixedZone("", -5*3600))
)

func newPlacedEvent(customer, currency string, lines ...orderevent.Line) orderevent.Placed {
	return orderevent.Placed{CustomerID: customer, Currency: currency, PlacedAt: evening, Lines: lines}
}

func appendEvent(m *projectiontest.Model, id string, e orderevent.Event) event.Token {
	return m.Append(outbox.Event{Aggregate: event.Aggregate{Type: orderevent.AggregateType, ID: id}, Type: string(e.GetType()), Data: e})[0]
}

func TestSumsSeparateCurrenciesAndExcludeCancelledOrders(t *testing.T) {
	m := projectiontest.EventsOnly(t, orders.Projection)
	appendEvent(m, "twice", newPlacedEvent("c-1", "GBP", mugs, tea, mugs))
	appendEvent(m, "guest", newPlacedEvent("", "GBP", tea))
	appendEvent(m, "euros", newPlacedEvent("c-1", "EUR", tea))
	m.Expect(`select day, currency, orders, revenue from orders.daily_sales order by currency`, "2030-02-01 | EUR | 1 | 300", "2030-02-01 | GBP | 2 | 4000")
	m.Expect(`select customer_id, currency, orders, revenue from orders.customer_sales order by currency`, "c-1 | EUR | 1 | 300", "c-1 | GBP | 1 | 3700")
	m.Expect(`select sku, quantity, revenue from orders.product_sales where currency = 'GBP' order by sku`, "mug | 4 | 3400", "tea | 2 | 600")

	appendEvent(m, "twice", orderevent.StatusChanged{Status: orderevent.StatusCancelled})
	appendEvent(m, "euros", orderevent.Deleted{})
	appendEvent(m, "guest", orderevent.LinesChanged{Lines: []orderevent.Line{mugs}})
	m.Expect(`select order_id, version, status, customer_id, total from orders.orders order by order_id`,
		"guest | 2 | placed | NULL | 1700", "twice | 2 | cancelled | c-1 | 3700")
	m.Expect(`select currency, orders, revenue from orders.daily_sales`, "GBP | 1 | 1700")
	m.Expect(`select sku, quantity from orders.product_sales`, "mug | 2")
	m.Expect(`table orders.customer_sales`)
}

func TestSnapshotMatchesEvents(t *testing.T) {
	m := projectiontest.New(t, orders.Projection)
	m.Migrate(sql.OrdersWrite)
	appendWithHistory := func(e orderevent.Event) {
		token := appendEvent(m, "o", e)
		m.Exec(`insert into order_history select id, $1, $2, status, $3 from orders`, token.Version, e.GetType(), token.OccurredAt)
	}
	m.Exec(`insert into orders values ('o', 1, 'placed', null, 'GBP', null, $1, $2)`, evening, []orderevent.Line{mugs})
	appendWithHistory(newPlacedEvent("", "GBP", mugs))
	m.Expect(`select version, total from orders.orders`, "1 | 1700")

	m.Exec(`update orders set version = 2, status = 'paid'`)
	appendWithHistory(orderevent.StatusChanged{Status: orderevent.StatusPaid})
	m.Expect(`select change->>'type', change->>'status' from orders.orders, json_array_elements(history) as change`,
		"OrderPlaced | placed", "OrderStatusChanged | paid")

	m.Exec(`update orders set version = 3, status = 'deleted'`)
	appendEvent(m, "o", orderevent.Deleted{})
	m.Expect(`table orders.orders`)
}

func TestInvalidEventsAreRejected(t *testing.T) {
	for phrase, events := range map[string][]orderevent.Event{
		"has not been placed":       {orderevent.StatusChanged{Status: orderevent.StatusPaid}},
		"lacks a currency or lines": {newPlacedEvent("c-1", "GBP")},
		`unknown status "lost"`:     {newPlacedEvent("c-1", "GBP", tea), orderevent.StatusChanged{Status: "lost"}},
	} {
		m := projectiontest.EventsOnly(t, orders.Projection)
		for _, e := range events {
			appendEvent(m, "o", e)
		}
		m.ExpectDeadLetter(phrase)
	}
}
