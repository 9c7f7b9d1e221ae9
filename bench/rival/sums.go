package main

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/order/orderevent"
)

const sumsSQL = `
	with customers as (
		insert into customer_sales as s select * from unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[])
		on conflict (customer_id, currency) do update set orders = s.orders + excluded.orders, revenue = s.revenue + excluded.revenue
	), products as (
		insert into product_sales as s select * from unnest($5::text[], $6::text[], $7::bigint[], $8::bigint[])
		on conflict (sku, currency) do update set quantity = s.quantity + excluded.quantity, revenue = s.revenue + excluded.revenue
	)
	insert into daily_sales as s select * from unnest($9::text[]::date[], $10::text[], $11::bigint[], $12::bigint[])
	on conflict (day, currency) do update set orders = s.orders + excluded.orders, revenue = s.revenue + excluded.revenue`

// sums is what a transaction adds to the three sums. Written last and in key order, they let transactions run in
// parallel without deadlocks.
type sums struct{ customers, products, days sum }

type sum map[sumKey]struct{ count, revenue int64 }

type sumKey struct{ name, currency string }

// addOrder adds order to the sums, and returns its total.
func (s *sums) addOrder(order orderevent.Placed) (total int64) {
	if s.days == nil {
		*s = sums{sum{}, sum{}, sum{}}
	}
	for _, line := range order.Lines {
		s.products.addAmounts(sumKey{line.SKU, order.Currency}, line.Quantity, line.Quantity*line.UnitPrice)
		total += line.Quantity * line.UnitPrice
	}
	if order.CustomerID != "" {
		s.customers.addAmounts(sumKey{order.CustomerID, order.Currency}, 1, total)
	}
	s.days.addAmounts(sumKey{order.PlacedAt.UTC().Format(time.DateOnly), order.Currency}, 1, total)
	return total
}

func (s *sums) queueUpserts(batch *pgx.Batch) {
	if s.days != nil {
		batch.Queue(sumsSQL, slices.Concat(s.customers.buildColumns(), s.products.buildColumns(), s.days.buildColumns())...)
	}
}

func (s sum) addAmounts(key sumKey, count, revenue int64) {
	row := s[key]
	row.count, row.revenue = row.count+count, row.revenue+revenue
	s[key] = row
}

func (s sum) buildColumns() []any {
	var names, currencies []string
	var counts, revenues []int64
	for _, key := range slices.SortedFunc(maps.Keys(s), func(a, b sumKey) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.currency, b.currency))
	}) {
		names, currencies = append(names, key.name), append(currencies, key.currency)
		counts, revenues = append(counts, s[key].count), append(revenues, s[key].revenue)
	}
	return []any{names, currencies, counts, revenues}
}
