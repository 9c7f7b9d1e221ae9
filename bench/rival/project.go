package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/order/orderview"
)

// Each statement fails on a duplicate or a gap, so that a transaction needs no result before its commit.
const (
	placedSQL = `
		with inbox as (insert into inbox_messages values ($1) returning 1),
			terms as (insert into order_terms select $6, $2, $10 from inbox)
		insert into orders (order_id, version, status, customer_id, currency, country, placed_at, total, lines, history)
		select $2, 1, 'placed', nullif($3, ''), $4, nullif($5, ''), $6, $7, $8, $9 from inbox`
	statusChangedSQL = `
		with inbox as (insert into inbox_messages values ($1) returning 1),
			changed as (
				update orders set version = $3, status = $4, history = (rtrim(history::text, ']') || ',' || $5 || ']')::json
				where order_id = $2 and version = $3::bigint - 1 and exists (select from inbox) returning 1)
		select out_of_order($2, $3) where not exists (select from changed)`
)

// runProjector applies events in one pipelined transaction of one round trip: a statement an event, then one for the sums.
// If one is a duplicate, it applies them singly.
func applyEvents(ctx context.Context, db *pgxpool.Pool, events ...[]byte) error {
	var batch pgx.Batch
	var sales sums
	for _, event := range events {
		if err := queueEvent(&batch, &sales, event); err != nil {
			return err
		}
	}
	sales.queueUpserts(&batch)
	err := db.SendBatch(ctx, &batch).Close()
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.ConstraintName != "inbox_messages_pkey" {
		return err
	}
	if len(events) > 1 {
		for _, event := range events {
			if err := applyEvents(ctx, db, event); err != nil {
				return err
			}
		}
	}
	return nil
}

func queueEvent(batch *pgx.Batch, sales *sums, event []byte) error {
	var e envelope
	if err := json.Unmarshal(event, &e); err != nil {
		return err
	}
	entry := orderview.Change{Version: e.Version, Type: e.Type, Status: orderevent.StatusPlaced, At: e.OccurredAt}
	switch e.Type {
	case orderevent.TypePlaced:
		var order orderevent.Placed
		if err := json.Unmarshal(e.Data, &order); err != nil {
			return err
		}
		batch.Queue(placedSQL, [16]byte(e.EventID), e.AggregateID, order.CustomerID, order.Currency, order.Country, order.PlacedAt,
			sales.addOrder(order), encodeJSON(order.Lines), encodeJSON([]orderview.Change{entry}),
			orderview.ComputeOrderTerms(order.CustomerID, order.Country, order.PlacedAt, order.Lines))
	case orderevent.TypeStatusChanged:
		var changed orderevent.StatusChanged
		if err := json.Unmarshal(e.Data, &changed); err != nil {
			return err
		}
		entry.Status = changed.Status
		batch.Queue(statusChangedSQL, [16]byte(e.EventID), e.AggregateID, e.Version, string(entry.Status), encodeJSON(entry))
	default:
		return fmt.Errorf("unknown event type %q", e.Type)
	}
	return nil
}
