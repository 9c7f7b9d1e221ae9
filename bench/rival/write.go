package main

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"time"
	"uuid"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/order/orderevent"
)

var statusBefore = map[orderevent.Status]orderevent.Status{
	orderevent.StatusPaid:      orderevent.StatusPlaced,
	orderevent.StatusShipped:   orderevent.StatusPaid,
	orderevent.StatusDelivered: orderevent.StatusShipped,
}

// change is an event, and the statement that returns the order's new version or no row if it rejects the change. $1 is the order's id.
type change struct {
	orderID string
	event   orderevent.Event
	sql     string
	args    []any
}

func newPlacement(id string, e orderevent.Placed) change {
	return change{id, e, `insert into orders values ($1, 1, 'placed', nullif($2, ''), $3, nullif($4, ''), $5, $6) on conflict do nothing returning version`,
		[]any{id, e.CustomerID, e.Currency, e.Country, e.PlacedAt, encodeJSON(e.Lines)}}
}

func newStatusChange(id string, e orderevent.StatusChanged) change {
	return change{id, e, `update orders set version = version + 1, status = $2 where id = $1 and status = $3 returning version`,
		[]any{id, string(e.Status), string(statusBefore[e.Status])}}
}

type envelope struct {
	Version       int64           `json:"version,omitzero"`
	EventID       uuid.UUID       `json:"eventId"`
	AggregateID   string          `json:"aggregateId"`
	OccurredAt    time.Time       `json:"occurredAt"`
	Type          orderevent.Type `json:"type"`
	SchemaVersion int             `json:"schemaVersion"`
	Data          jsontext.Value  `json:"data"`
}

func (c change) buildEnvelope(version int64) envelope {
	return envelope{
		Version: version, EventID: uuid.NewV7(), AggregateID: c.orderID, OccurredAt: time.Now().UTC(),
		Type: c.event.GetType(), SchemaVersion: 1, Data: encodeJSON(c.event),
	}
}

func encodeJSON(value any) []byte {
	text, _ := json.Marshal(value) // all of it was read from JSON
	return text
}

// newWriter commits a change together with its event.
type writer func(context.Context, change) (version int64, _ error)

func newTransactionWriter(db *pgxpool.Pool, publish func(context.Context, pgx.Tx, envelope) error) writer {
	return func(ctx context.Context, c change) (version int64, _ error) {
		err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			if err := tx.QueryRow(ctx, c.sql, c.args...).Scan(&version); err != nil {
				return err
			}
			return publish(ctx, tx, c.buildEnvelope(version))
		})
		return version, err
	}
}

func insertIntoOutbox(ctx context.Context, tx pgx.Tx, e envelope) error {
	_, err := tx.Exec(ctx, `insert into outbox values ($1, 'order', $2, $3, $4)`, [16]byte(e.EventID), e.AggregateID, string(e.Type), encodeJSON(e))
	return err
}

// newSingleStatementWriter makes the database insert the version into the envelope.
func newSingleStatementWriter(db *pgxpool.Pool) writer {
	return func(ctx context.Context, c change) (version int64, _ error) {
		e, n := c.buildEnvelope(0), len(c.args)
		sql := fmt.Sprintf(`with changed as (%s),
			sent as (insert into outbox select $%d, 'order', $1, $%d, '{"version":' || version || ',' || $%d from changed)
			select version from changed`, c.sql, n+1, n+2, n+3)
		err := db.QueryRow(ctx, sql, append(c.args, [16]byte(e.EventID), string(e.Type), encodeJSON(e)[len("{"):])...).Scan(&version)
		return version, err
	}
}
