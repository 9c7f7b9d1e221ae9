package writedb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// Outbox has the outbox's statistics that need no full scan.
type Outbox struct {
	// OldestRowAt is the oldest row's occurred_at, or nil if the outbox is empty.
	OldestRowAt *time.Time
	// InsertedCount is the cumulative row count, heartbeat records included. PostgreSQL's statistics lag by 1 s, and by 10 s after a
	// burst.
	InsertedCount int64
	// RemovedAt is when rows were last removed other than by a prune, or nil.
	RemovedAt *time.Time
}

// DescribeOutbox takes constant time in the outbox's size.
func DescribeOutbox(ctx context.Context, db postgres.DB) (o Outbox, err error) {
	err = db.QueryRow(ctx, `
		select min(occurred_at), pg_stat_get_tuples_inserted('public.outbox'::regclass), (select removed_at from freshet.prunes)
		from public.outbox`).Scan(&o.OldestRowAt, &o.InsertedCount, &o.RemovedAt)
	return o, err
}

// ReadTraceparent returns the traceparent of a's event at occurredAt, or "" if it has none or was pruned.
func ReadTraceparent(ctx context.Context, db postgres.DB, a event.Aggregate, occurredAt time.Time) (traceparent string, err error) {
	err = db.QueryRow(ctx, `
		select coalesce(min(traceparent), '') from public.outbox where occurred_at = $1 and aggregatetype = $2 and aggregateid = $3`,
		occurredAt, a.Type, a.ID).Scan(&traceparent)
	return traceparent, err
}

// ReadPendingStamps returns the stamps of the outbox rows of each of ids, in version order.
func ReadPendingStamps(ctx context.Context, db postgres.DB, aggregateType string, ids []string) (map[string][]event.Stamp, error) {
	// This is a sequential scan. The outbox is small unless the pipeline is stalled, and an index would slow every command.
	rows, _ := db.Query(ctx, `
		select aggregateid, version, occurred_at from public.outbox
		where aggregatetype = $1 and aggregateid = any($2) and version is not null order by version`,
		pgx.QueryExecModeCacheDescribe, aggregateType, ids)
	pending := map[string][]event.Stamp{}
	var id string
	var stamp event.Stamp
	_, err := pgx.ForEachRow(rows, []any{&id, &stamp.Version, &stamp.OccurredAt}, func() error {
		pending[id] = append(pending[id], stamp)
		return nil
	})
	return pending, err
}

// ReadLatestStamp returns the stamp of an aggregate's last event, which is zero if it has had none.
func ReadLatestStamp(ctx context.Context, db postgres.DB, a event.Aggregate) (stamp event.Stamp, err error) {
	rows, _ := db.Query(ctx, `select version, occurred_at from freshet.aggregate_versions where aggregatetype = $1 and aggregateid = $2`, a.Type, a.ID)
	_, err = pgx.ForEachRow(rows, []any{&stamp.Version, &stamp.OccurredAt}, func() error { return nil })
	return stamp, err
}

// Payload is an event as Kafka would carry it.
type Payload struct {
	event.Aggregate
	Envelope []byte
}

// DrainOutbox deletes and returns all outbox rows, oldest first. It is for tests that have no connector.
func DrainOutbox(ctx context.Context, db postgres.DB) ([]Payload, error) {
	rows, _ := db.Query(ctx, `
		with pruned as (update freshet.prunes set number = number), -- which makes the delete a prune
		taken as (delete from public.outbox returning *)
		select aggregatetype, aggregateid, payload from taken order by occurred_at, id`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Payload])
}
