package readdb

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/txid"
)

// The engine's tables in a generation that reads rows. sql/engine/rows.sql describes them.
const (
	stateTable          = "$engine_state"
	inboxTable          = "$engine_inbox"
	pendingTable        = "$engine_pending"
	pendingRecordsTable = "$engine_pending_records"
	correctionsTable    = "$engine_corrections"
)

// isInHorizon is an SQL condition on a transaction and the row of stateTable. It is false before the backfill.
var isInHorizon = "coalesce(" + txid.FormatIncludes("horizon", "horizon_at") + ", false)"

// ReadsRows reports whether g belongs to a SQL projection, and so reads captured rows instead of events.
func (g Generation) ReadsRows() bool { return slices.Contains(g.AggregateTypes, event.RowsType) }

// RowsState is the state of a generation that reads rows.
type RowsState struct {
	// Horizon is the set of transactions that the mirrors are known to have. Its Text is empty before the backfill.
	Horizon txid.Snapshot
	// FailedView and ViewError are empty unless a view fails, which it has done since FailedAt.
	FailedView, ViewError string
	FailedAt              *time.Time
	// Fingerprints are those of the sources when the mirrors were last known to equal them.
	Fingerprints []string
	// IsHeld is true while only the tokens of Horizon pass, because Fingerprints are outdated.
	IsHeld bool
	// Correction is the latest one, which may not be applied yet.
	Correction Correction
}

// ReadRowsState returns g's state.
func ReadRowsState(ctx context.Context, db postgres.DB, g Generation) (s RowsState, err error) {
	var snapshot string
	corrections := g.QuoteTable(correctionsTable)
	err = db.QueryRow(ctx, `
		select coalesce(horizon::text, ''), coalesce(horizon_at, 'epoch'), coalesce(failed_view, ''), coalesce(view_error, ''), failed_at, is_held,
			(select fingerprints from `+corrections+` where is_applied order by number desc limit 1),
			coalesce(number, 0), coalesce(snapshot::text, '1:1:'), fingerprints, coalesce(is_applied, true)
		from `+g.QuoteTable(stateTable)+` left join (select * from `+corrections+` order by number desc limit 1) as latest on true`,
	).Scan(&s.Horizon.Text, &s.Horizon.TakenAt, &s.FailedView, &s.ViewError, &s.FailedAt, &s.IsHeld, &s.Fingerprints,
		&s.Correction.Number, &snapshot, &s.Correction.Fingerprints, &s.Correction.IsApplied)
	if err == nil {
		s.Correction.Snapshot, err = txid.ParseSnapshot(snapshot, time.Time{})
	}
	return s, err
}

// LockEmptyHorizon reports whether g has yet to be backfilled, and then keeps others from doing so until tx ends.
func LockEmptyHorizon(ctx context.Context, tx postgres.DB, g Generation) (isEmpty bool, _ error) {
	locked, err := tx.Exec(ctx, `select from `+g.QuoteTable(stateTable)+` where horizon is null for update`)
	return locked.RowsAffected() > 0, err
}

// SaveBackfillSnapshot records that g's mirrors are a copy of the sources in snapshot.
func SaveBackfillSnapshot(ctx context.Context, tx postgres.DB, g Generation, snapshot txid.Snapshot, fingerprints []string) error {
	if _, err := tx.Exec(ctx, `update `+g.QuoteTable(stateTable)+` set horizon = $1::text::pg_snapshot, horizon_at = $2`, snapshot.Text, snapshot.TakenAt); err != nil {
		return err
	}
	return InsertCorrection(ctx, tx, g, Correction{Snapshot: snapshot, Fingerprints: fingerprints, IsApplied: true})
}

// QueueAdvanceHorizon replaces g's horizon with a later snapshot, all of whose transactions g has applied, and deletes those
// from the inbox. A snapshot is later by its time after a restore of the write database, and by its ids after a clock step.
func QueueAdvanceHorizon(batch *pgx.Batch, g Generation, snapshot txid.Snapshot) {
	batch.Queue(`
		with advanced as (
			update `+g.QuoteTable(stateTable)+` set horizon = $1::text::pg_snapshot, horizon_at = greatest(horizon_at, $2)
			where horizon_at < $2 or pg_snapshot_xmax(horizon) < pg_snapshot_xmax($1::text::pg_snapshot) returning horizon, horizon_at
		) delete from `+g.QuoteTable(inboxTable)+` using advanced where transaction_id < pg_snapshot_xmax(horizon) and `+isInHorizon,
		snapshot.Text, snapshot.TakenAt)
}

// SaveIsHeld sets [RowsState].IsHeld.
func SaveIsHeld(ctx context.Context, db postgres.DB, g Generation, isHeld bool) error {
	_, err := db.Exec(ctx, `update `+g.QuoteTable(stateTable)+` set is_held = $1`, isHeld)
	return err
}

// ViewFailure is why a view cannot be computed. The zero value means that all views are current.
type ViewFailure struct{ View, Message string }

// QueueSaveViewFailure stores the outcome of applying the transactions applied. After a failure their tokens do not pass.
func QueueSaveViewFailure(batch *pgx.Batch, g Generation, failure ViewFailure, applied map[txid.ID]bool) {
	batch.Queue(`
		update `+g.QuoteTable(stateTable)+`
		set failed_view = nullif($1, ''), view_error = nullif($2, ''), failed_at = case when $1 <> '' then coalesce(failed_at, now()) end
		where singleton and (coalesce(failed_view, ''), coalesce(view_error, '')) <> ($1, $2)`, failure.View, SanitizeText(failure.Message))
	if failure.View != "" {
		numbers, startTimes := txid.ToColumns(slices.Collect(maps.Keys(applied)))
		batch.Queue(`update `+g.QuoteTable(inboxTable)+` set is_visible = false from `+givenTransactions+` where `+isGivenTransaction, numbers, startTimes)
	}
}
