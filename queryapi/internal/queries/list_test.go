package queries

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/order/orderview"
	"freshet.test/freshet/sql"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// values is sorted from common to rare. Every kind of term uses the same values, so confusing two kinds fails the test.
var values = []string{"a", "b", "c", "d", "e", "f", "g", strings.Repeat("h", 100)}

type storedOrder struct {
	Position
	customerID, status, country string
	skus, words                 []string
}

// matchesFilter is the reference implementation, which uses no terms, windows or SQL.
func (o storedOrder) matchesFilter(f OrderFilter) bool {
	matchesValue := func(expected, actual string) bool { return expected == "" || expected == actual }
	return matchesValue(f.CustomerID, o.customerID) && matchesValue(f.Status, o.status) && matchesValue(f.Country, o.country) &&
		(f.SKU == "" || slices.Contains(o.skus, f.SKU)) &&
		!slices.ContainsFunc(f.Words, func(word string) bool { return !slices.Contains(o.words, word) }) &&
		(f.From == nil || !o.PlacedAt.Before(*f.From)) && (f.To == nil || o.PlacedAt.Before(*f.To)) &&
		(f.After == nil || compareNewestFirst(*f.After, o.Position) < 0)
}

func compareNewestFirst(a, b Position) int {
	return cmp.Or(b.PlacedAt.Compare(a.PlacedAt), strings.Compare(b.OrderID, a.OrderID))
}

// storeOrders returns the orders newest first. They come in bursts that last from one instant to centuries, on both
// sides of 1970, and many share a time or lie on a period boundary.
func storeOrders(t *testing.T) (Queries, []storedOrder) {
	random := rand.New(rand.NewPCG(1, 2))
	drawSkewed := func(count int) int { return min(int(random.ExpFloat64()), count-1) }
	drawValue := func() string { return values[drawSkewed(len(values))] }
	drawOptionalValue := func() string { return []string{drawValue(), ""}[drawSkewed(2)] }
	var orders []storedOrder
	var orderRows, termRows [][]any
	for n := range 6000 {
		burst := n % 12
		step := int64(1) << (3 * burst) >> 3
		at := time.Unix(int64(burst-4)<<27+step*random.Int64N(40), int64(drawSkewed(3))*1000).UTC()
		o := storedOrder{
			Position: Position{at, fmt.Sprint("order-", n)}, customerID: drawOptionalValue(), country: drawOptionalValue(),
			status: string(orderevent.Statuses[drawSkewed(len(orderevent.Statuses))]),
		}
		lines := make([]orderevent.Line, 1+drawSkewed(4))
		for i := range lines {
			sku, first, second := drawValue(), drawValue(), drawValue()
			lines[i] = orderevent.Line{SKU: sku, Name: first + " " + second}
			o.skus, o.words = append(o.skus, sku), append(o.words, first, second)
		}
		orders = append(orders, o)
		orderRows = append(orderRows, []any{o.OrderID, 1, o.status, o.customerID, "EUR", o.country, at, 0, "[]", "[]"})
		termRows = append(termRows, []any{at, o.OrderID, orderview.ComputeOrderTerms(o.customerID, o.country, at, lines)})
	}

	pool := testdb.New(t)
	_, err := pool.Exec(t.Context(), "create schema orders; set local search_path = orders;"+sql.OrdersRead)
	require.NoError(t, err)
	_, err = pool.CopyFrom(t.Context(), pgx.Identifier{"orders", "orders"},
		strings.Fields("order_id version status customer_id currency country placed_at total lines history"), pgx.CopyFromRows(orderRows))
	require.NoError(t, err)
	_, err = pool.CopyFrom(t.Context(), pgx.Identifier{"orders", "order_terms"}, strings.Fields("placed_at order_id terms"), pgx.CopyFromRows(termRows))
	require.NoError(t, err)
	_, err = pool.Exec(t.Context(), "analyze")
	require.NoError(t, err)
	slices.SortFunc(orders, func(a, b storedOrder) int { return compareNewestFirst(a.Position, b.Position) })
	return NewQueries(pool), orders
}

func TestListOrdersMatchesReferenceFilter(t *testing.T) {
	q, orders := storeOrders(t)
	value := rapid.SampledFrom(slices.Concat(values, []string{"unknown"}))
	position := rapid.Custom(func(t *rapid.T) Position {
		return orders[rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "order"), 0)).IntN(len(orders))].Position
	})
	instant := rapid.Map(position, func(p Position) *time.Time { return &p.PlacedAt })
	filter := rapid.Custom(func(t *rapid.T) OrderFilter {
		return OrderFilter{
			CustomerID: drawOptional(t, value), Status: string(drawOptional(t, rapid.SampledFrom(orderevent.Statuses))), Country: drawOptional(t, value),
			SKU: drawOptional(t, value), Words: rapid.SliceOfN(value, 0, 2).Draw(t, "words"),
			From: drawOptional(t, instant), To: drawOptional(t, instant), After: drawOptional(t, rapid.Ptr(position, false)),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		for _, f := range rapid.SliceOfN(filter, 10, 10).Draw(t, "filters") {
			limit := rapid.SampledFrom([]int{1, 2, 3, 10, 51, 501}).Draw(t, "limit")
			var actual, expected []string
			for _, o := range orders {
				if len(expected) < limit && o.matchesFilter(f) {
					expected = append(expected, o.OrderID)
				}
			}
			listed, err := q.ListOrders(t.Context(), f, limit)
			for _, o := range listed {
				actual = append(actual, o.OrderID)
			}
			if err != nil || !slices.Equal(actual, expected) {
				t.Fatalf("%+v, limit %d: actual %v, %v; expected %v", f, limit, actual, err, expected)
			}
		}
	})
}

// drawOptional usually returns the zero value; otherwise almost no order would match a filter.
func drawOptional[T any](t *rapid.T, values *rapid.Generator[T]) (value T) {
	if rapid.IntRange(0, 3).Draw(t, "set") == 1 {
		return values.Draw(t, "value")
	}
	return value
}
