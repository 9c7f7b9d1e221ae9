// Package orders is the order service's read model, written on the projection package as any other would be.
package orders

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/order/orderview"
	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/sql"
)

// Projection keeps the order view, its search terms, and sales by day, customer and product.
var Projection = projection.Projection{
	Name: orderview.Projection, Version: 1, Schema: sql.OrdersRead,
	Aggregates: []projection.Source{projection.Aggregate[order]{
		Type:     orderevent.AggregateType,
		Snapshot: projection.FromSQL(snapshotSQL, (*order).applySnapshot),
		Fold: projection.Handlers(
			projection.On(string(orderevent.TypePlaced), (*order).applyPlacedEvent),
			projection.On(string(orderevent.TypeLinesChanged), (*order).applyLinesChangedEvent),
			projection.On(string(orderevent.TypeStatusChanged), (*order).applyStatusChangedEvent),
			projection.Delete[order](string(orderevent.TypeDeleted)),
		),
		Tables: projection.Tables(
			projection.Row("orders", (*order).buildRow),
			projection.Row("order_terms", (*order).buildTermsRow),
			projection.Sums("customer_sales", (*order).listCustomerSales),
			projection.Sums("product_sales", (*order).listProductSales),
			projection.Sums("daily_sales", (*order).listDailySales),
		),
	}},
}

type order struct {
	ID         string
	Version    int64
	Status     orderevent.Status
	CustomerID string
	Currency   string
	Country    string
	PlacedAt   time.Time
	Lines      []orderevent.Line
	History    []orderview.Change
}

const snapshotSQL = `
	select id, status, customer_id, currency, country, placed_at, lines, (
		select json_agg(h order by version) from (select version, type, status, at from order_history where order_id = orders.id) h
	) as history
	from orders where status <> 'deleted'`

func (o *order) applySnapshot(e projection.Event[order]) error {
	*o = e.Data
	o.PlacedAt = o.PlacedAt.UTC()
	for i, change := range o.History {
		o.History[i].At = change.At.UTC()
	}
	o.Version = e.Version
	return nil
}

func (o *order) applyPlacedEvent(e projection.Event[orderevent.Placed]) error {
	*o = order{
		ID: e.AggregateID, Status: orderevent.StatusPlaced, CustomerID: e.Data.CustomerID, Currency: e.Data.Currency,
		Country: e.Data.Country, PlacedAt: e.Data.PlacedAt.UTC(), Lines: e.Data.Lines,
	}
	return appendHistory(o, e)
}

func (o *order) applyLinesChangedEvent(e projection.Event[orderevent.LinesChanged]) error {
	o.Lines = e.Data.Lines
	return appendHistory(o, e)
}

func (o *order) applyStatusChangedEvent(e projection.Event[orderevent.StatusChanged]) error {
	o.Status = e.Data.Status
	return appendHistory(o, e)
}

// appendHistory adds e to the history, unless it has left the order in a state that the command service never produces.
func appendHistory[E orderevent.Event](o *order, e projection.Event[E]) error {
	switch {
	case o.ID == "":
		return errors.New("the order has not been placed")
	case o.Currency == "" || len(o.Lines) == 0:
		return errors.New("the order lacks a currency or lines")
	case !slices.Contains(orderevent.Statuses, o.Status):
		return fmt.Errorf("unknown status %q", o.Status)
	}
	o.Version = e.Version
	o.History = append(o.History, orderview.Change{Version: e.Version, Type: e.Data.GetType(), Status: o.Status, At: e.OccurredAt})
	return nil
}
