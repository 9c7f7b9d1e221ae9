package queries

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Position is an order's sort key in every list.
type Position struct {
	PlacedAt time.Time
	OrderID  string
}

// OrderFilter filters a list by each non-zero field.
type OrderFilter struct {
	CustomerID, Status, Country, SKU string
	// Words must all occur among the names of the order's lines.
	Words    []string
	From, To *time.Time
	After    *Position
}

// ListOrders returns the newest limit orders that match f.
func (q Queries) ListOrders(ctx context.Context, f OrderFilter, limit int) ([]OrderSummary, error) {
	if f.SKU != "" || len(f.Words) > 0 {
		return q.searchOrders(ctx, f, limit)
	}
	l := newListQuery(f)
	return queryRows[OrderSummary](ctx, q, "select orders", formatPageQuery(l.formatCandidateQuery(), limit), l.args...)
}

// formatPageQuery returns SQL that reads only the orders at the newest limit rows of the subquery positions.
func formatPageQuery(positions string, limit int) string {
	return fmt.Sprintf(`
		select %s from (select * from (%s) p order by 1 desc, 2 desc limit %d) p (at, id),
			lateral (select * from orders.orders where order_id = p.id offset 0) o
		order by p.at desc, p.id desc`, summaryColumns, positions, limit)
}

// listQuery builds the SQL and the arguments for a filter.
type listQuery struct {
	filter                          OrderFilter
	periodCondition, orderCondition string
	args                            []any
}

func newListQuery(f OrderFilter) *listQuery {
	// The best index depends on the selectivity of the values, so the plan is not cached.
	l := &listQuery{filter: f, periodCondition: "true", args: []any{pgx.QueryExecModeCacheDescribe}}
	for _, equal := range [...]struct{ column, value string }{{"customer_id", f.CustomerID}, {"status", f.Status}, {"country", f.Country}} {
		if equal.value != "" {
			l.orderCondition += " and " + equal.column + " = " + l.addParam(equal.value)
		}
	}
	if f.From != nil {
		l.periodCondition += " and placed_at >= " + l.addParam(*f.From)
	}
	if f.To != nil {
		l.periodCondition += " and placed_at < " + l.addParam(*f.To)
	}
	if f.After != nil {
		l.periodCondition += fmt.Sprintf(" and (placed_at, order_id) < (%s, %s)", l.addParam(f.After.PlacedAt), l.addParam(f.After.OrderID))
	}
	return l
}

func (l *listQuery) addParam(value any) string {
	l.args = append(l.args, value)
	return fmt.Sprint("$", len(l.args)-1)
}

// formatCandidateQuery returns SQL for the positions that match every filter except SKU and Words. One index covers it,
// in sort order.
func (l *listQuery) formatCandidateQuery() string {
	table := "orders.orders"
	if l.orderCondition == "" {
		table = "orders.order_terms"
	}
	return "select placed_at, order_id from " + table + " where " + l.periodCondition + l.orderCondition
}
