package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/cmd/freshet/load"
)

// totalsSQL selects every total that an implementation must have, as rows of one shape.
const totalsSQL = `
	select 'daily_sales', to_char(day, 'YYYY-MM-DD'), currency, orders, revenue::bigint from orders.daily_sales
	union all select 'customer_sales', customer_id, currency, orders, revenue::bigint from orders.customer_sales
	union all select 'product_sales', sku, currency, quantity::bigint, revenue::bigint from orders.product_sales
	union all select 'orders', 'version ' || version || ', history ' || json_array_length(history), currency, count(*), sum(total)::bigint
		from orders.orders join orders.order_terms using (placed_at, order_id) group by 2, 3`

type totalKey struct{ table, key, currency string }

type total struct{ count, revenue int64 }

// expectedModel is the expected content of the read model, computed only from the commands.
type expectedModel struct {
	orders int
	totals map[totalKey]total
}

func newExpectedModel() *expectedModel { return &expectedModel{totals: map[totalKey]total{}} }

func (m *expectedModel) addOrder(order load.Order, events int) {
	addTotal := func(table, key string, count, revenue int64) {
		k := totalKey{table, key, order.Currency}
		m.totals[k] = total{m.totals[k].count + count, m.totals[k].revenue + revenue}
	}
	var revenue int64
	for _, line := range order.Lines {
		addTotal("product_sales", line.SKU, line.Quantity, line.Quantity*line.UnitPrice)
		revenue += line.Quantity * line.UnitPrice
	}
	if order.CustomerID != "" {
		addTotal("customer_sales", order.CustomerID, 1, revenue)
	}
	addTotal("daily_sales", order.PlacedAt.UTC().Format(time.DateOnly), 1, revenue)
	addTotal("orders", fmt.Sprintf("version %d, history %[1]d", events), 1, revenue)
	m.orders++
}

// verifyReadModel does not wait, so it also detects a measure that stopped timing too early.
func (m *expectedModel) verifyReadModel(ctx context.Context, readDB string) error {
	db, err := pgx.Connect(ctx, readDB)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	var key totalKey
	var actual total
	rows, _ := db.Query(ctx, totalsSQL) // ForEachRow returns the error
	read, err := pgx.ForEachRow(rows, []any{&key.table, &key.key, &key.currency, &actual.count, &actual.revenue}, func() error {
		if expected := m.totals[key]; actual != expected {
			return fmt.Errorf("the read model is wrong: %+v is %+v, and must be %+v", key, actual, expected)
		}
		return nil
	})
	if err == nil && read.RowsAffected() != int64(len(m.totals)) {
		return fmt.Errorf("the read model is wrong: it has %d totals, and must have %d", read.RowsAffected(), len(m.totals))
	}
	return err
}
