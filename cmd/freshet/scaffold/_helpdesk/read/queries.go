package read

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Ticket is a row of the ticket list.
type Ticket struct {
	ID         string `json:"id"`
	Title      string `json:"title"`
	Open       bool   `json:"open"`
	CustomerID string `json:"customerId"`
	// CustomerName is nil while the ticket's event has been applied and its customer's has not.
	CustomerName        *string `json:"customerName"`
	CustomerOpenTickets int64   `json:"customerOpenTickets"`
}

// ListTickets returns up to limit tickets whose id is greater than after, each with its customer's current name.
func ListTickets(ctx context.Context, db *pgxpool.Pool, after string, limit int) ([]Ticket, error) {
	rows, _ := db.Query(ctx, `
		select t.id, t.title, t.open, t.customer_id, c.name, coalesce(w.open_tickets, 0)
		from desk.tickets t
		left join desk.customers c on c.id = t.customer_id
		left join desk.workload w on w.customer_id = t.customer_id
		where t.id > $1 order by t.id limit $2`, after, limit)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Ticket])
}
