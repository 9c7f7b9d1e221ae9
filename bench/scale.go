package main

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/cmd/freshet/load"
	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/internal/order/orderevent"
)

// Some seeded orders have values that queries must find among many.
const (
	rareCountry, uncommonCountry = "Iceland", "Norway"
	rareWord, uncommonWord       = "heirloom", "vintage"
)

// generateSeedOrder returns the nth order and its status history. Prime moduli keep the values independent.
func generateSeedOrder(n int) (load.Order, []orderevent.Status) {
	order, last := load.GenerateOrder(seed, n), orderevent.StatusDelivered
	switch {
	case n%499 == 0:
		last = orderevent.StatusPaid
	case n%97 == 0:
		last = orderevent.StatusPlaced
	case n%11 == 0:
		last = orderevent.StatusShipped
	}
	switch {
	case n%4999 == 0:
		order.Country = rareCountry
	case n%101 == 0:
		order.Country = uncommonCountry
	}
	switch {
	case n%9973 == 0:
		order.Lines[0].Name += " " + rareWord
	case n%211 == 0:
		order.Lines[0].Name += " " + uncommonWord
	}
	statuses := slices.Concat([]orderevent.Status{orderevent.StatusPlaced}, lifeCycle)
	return order, statuses[:slices.Index(statuses, last)+1]
}

// measureScale rebuilds, verifies and queries a read model of each size.
func measureScale(ctx context.Context, t *trial) (s sample, _ error) {
	smallest := map[string]queryTimes{}
	for _, size := range t.Sizes {
		logProgress("  seeding the write model up to %s orders", formatThousands(size))
		if err := t.seedOrders(ctx, size); err != nil {
			return s, err
		}
		for _, command := range [][]string{{"rebuild", "orders"}, {"verify"}} {
			if err := t.measureJob(ctx, &s, size, command); err != nil {
				return s, err
			}
		}
		if err := t.measureQueries(ctx, &s, size, smallest); err != nil {
			return s, err
		}
	}
	return s, nil
}

// seedOrders writes orders as the command service would have, but without events, which would take minutes.
func (t *trial) seedOrders(ctx context.Context, size int) error {
	db, err := pgx.Connect(ctx, t.env.WriteDB)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	for t.expectedModel.orders < size {
		var orders, history, versions [][]any
		for range min(20_000, size-t.expectedModel.orders) {
			order, statuses := generateSeedOrder(t.expectedModel.orders)
			t.expectedModel.addOrder(order, len(statuses))
			lines, _ := json.Marshal(order.Lines) // they were generated
			orders = append(orders, []any{
				order.OrderID, len(statuses), string(statuses[len(statuses)-1]), order.CustomerID, order.Currency, order.Country, order.PlacedAt, lines,
			})
			at, eventType := order.PlacedAt, orderevent.TypePlaced
			for i, status := range statuses {
				at = at.Add(time.Hour + 123456*time.Microsecond)
				history, eventType = append(history, []any{order.OrderID, i + 1, string(eventType), string(status), at}), orderevent.TypeStatusChanged
			}
			versions = append(versions, []any{orderevent.AggregateType, order.OrderID, len(statuses), at})
		}
		copyRows := func(table pgx.Identifier, rows [][]any, columns ...string) error {
			_, err := db.CopyFrom(ctx, table, columns, pgx.CopyFromRows(rows))
			return err
		}
		if err := errors.Join(
			copyRows(pgx.Identifier{"orders"}, orders, "id", "version", "status", "customer_id", "currency", "country", "placed_at", "lines"),
			copyRows(pgx.Identifier{"order_history"}, history, "order_id", "version", "type", "status", "at"),
			copyRows(pgx.Identifier{"freshet", "aggregate_versions"}, versions, "aggregatetype", "aggregateid", "version", "occurred_at"),
		); err != nil {
			return err
		}
	}
	return vacuumAndCheckpoint(ctx, t.env.WriteDB)
}

// vacuumAndCheckpoint brings a database to its steady state after a bulk load.
func vacuumAndCheckpoint(ctx context.Context, url string) error {
	return cmp.Or(queryRow(ctx, url, "vacuum analyze"), queryRow(ctx, url, "checkpoint"))
}

// measureJob runs the freshet command as an operator would, while a client keeps reading.
func (t *trial) measureJob(ctx context.Context, s *sample, size int, command []string) error {
	if err := t.env.restartComponent(ctx, stack.Projector); err != nil {
		return err
	}
	var ended atomic.Bool
	failures := make(chan float64, 1)
	go func() {
		var failed float64
		for ; !ended.Load(); time.Sleep(20 * time.Millisecond) {
			if visible, err := t.client.countOrders(sentinelCurrency); err != nil || visible != t.sentSentinelCount {
				failed++
			}
		}
		failures <- failed
	}()
	startedAt := time.Now()
	err := t.env.runFreshetCommand(ctx, command...)
	elapsed := time.Since(startedAt)
	ended.Store(true)
	peak, peakErr := t.env.readPeakMegabytes(stack.Projector)

	s.addMetric(float64(size)/elapsed.Seconds(), "%s of %s: orders/s", command[0], formatThousands(size))
	s.addMetric(peak, "%s of %s: projector's peak MB", command[0], formatThousands(size))
	s.addMetric(<-failures, "%s of %s: failed reads", command[0], formatThousands(size))
	return cmp.Or(err, peakErr, vacuumAndCheckpoint(ctx, t.env.ReadDB))
}
