package queries

import (
	"context"

	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/order/orderview"
)

// OrderSummary is an order as lists show it.
type OrderSummary struct {
	OrderID    string  `json:"orderId"`
	Version    int64   `json:"version"`
	Status     string  `json:"status"`
	CustomerID *string `json:"customerId" doc:"Null for a guest."`
	Currency   string  `json:"currency"`
	Country    *string `json:"country"`
	PlacedAt   Instant `json:"placedAt"`
	Total      int64   `json:"total"`
}

// Order is an order with its lines and history.
type Order struct {
	OrderSummary
	Lines   Stored[[]orderevent.Line]  `json:"lines"`
	History Stored[[]orderview.Change] `json:"history"`
}

const summaryColumns = `o.order_id, o.version, o.status, o.customer_id, o.currency, o.country, o.placed_at, o.total`

// GetOrder returns nil if there is no such order.
func (q Queries) GetOrder(ctx context.Context, id string) (*Order, error) {
	found, err := queryRows[Order](ctx, q, "select order",
		`select `+summaryColumns+`, o.lines::text, o.history::text from orders.orders o where o.order_id = $1`, id)
	if len(found) == 0 {
		return nil, err
	}
	return &found[0], err
}
