package readdb

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// AuditStart is the read database's clock and snapshot at the start of an audit.
type AuditStart struct {
	Now time.Time
	// Snapshot is a pg_snapshot, which identifies the transactions that had committed by then.
	Snapshot string
}

// ReadAuditStart fails if row-level security could hide rows from the audit's later reads.
func ReadAuditStart(ctx context.Context, pool *pgxpool.Pool) (start AuditStart, err error) {
	err = postgres.RunBatch(ctx, pool, func(batch *pgx.Batch) {
		postgres.QueueCheckRowSecurity(batch)
		batch.Queue(`select clock_timestamp(), pg_current_snapshot()::text`).
			QueryRow(func(row pgx.Row) error { return row.Scan(&start.Now, &start.Snapshot) })
	})
	return start, err
}

// FindAppliedSince returns the subset of ids that g applied in a transaction which had not committed at start.
func FindAppliedSince(ctx context.Context, pool *pgxpool.Pool, g Generation, start AuditStart, ids []event.ID) (map[event.ID]bool, error) {
	applied := map[event.ID]bool{}
	return applied, postgres.RunBatch(ctx, pool, func(batch *pgx.Batch) {
		// xmin has 32 bits, so it is widened to the 64-bit transaction id that is nearest to the snapshot's xmax.
		batch.Queue(`
			select event_id from `+g.QuoteTable("inbox_messages")+`, (select pg_snapshot_xmax($2::text::pg_snapshot)::text::bigint offset 0) as base (xid)
			where event_id = any($1) and not pg_visible_in_snapshot(
				greatest(0, base.xid + (xmin::text::bigint - base.xid)::bit(32)::int)::text::xid8, (select $2::text::pg_snapshot))`,
			toUUIDArray(ids), start.Snapshot,
		).Query(func(rows pgx.Rows) error { return forEachID(rows, func(id event.ID) { applied[id] = true }) })
	})
}

// ReadPruneNumber returns g's prune number, and whether g is complete: whether it has, or will have once it is built, every event
// that the prunes up to writeNumber deleted from the outbox. Read writeNumber from the write database first.
func ReadPruneNumber(ctx context.Context, db postgres.DB, g Generation, writeNumber int64) (number int64, isComplete bool, err error) {
	if !g.HasEngineTables {
		return 0, false, nil
	}
	var storedNumber *int64
	err = db.QueryRow(ctx, `select prune_number from `+g.QuoteTable("freshness")).Scan(&storedNumber)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return 0, false, nil
	case storedNumber == nil: // the backfill has not started
		return 0, err == nil, err
	default:
		return *storedNumber, *storedNumber >= writeNumber, nil
	}
}

// MarkIncomplete lowers g's prune number by the step of freshet.record_removal, so that a projector rebuilds it.
func MarkIncomplete(ctx context.Context, db postgres.DB, g Generation) error {
	_, err := db.Exec(ctx, `update `+g.QuoteTable("freshness")+` set prune_number = prune_number - (1::bigint << 32)`)
	return err
}

// QueueRaisePruneNumber records that g has all the events of the prunes up to number. It never raises g
// past the step of 2^32 by which freshet.record_removal makes it incomplete.
func QueueRaisePruneNumber(batch *pgx.Batch, g Generation, number int64) {
	batch.Queue(`update `+g.QuoteTable("freshness")+` set prune_number = greatest(prune_number, $1)
		where prune_number is null or $1 - prune_number < 1::bigint << 31`, number)
}
