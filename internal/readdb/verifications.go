package readdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// IsConsistentWithStart reports whether g was built from, or repaired against, the write database as it has been
// running since writeStart. If not, g may hold commits that a failover or a restore lost.
func (g Generation) IsConsistentWithStart(writeStart time.Time) bool {
	if g.VerifiedStart != nil {
		return g.VerifiedStart.Equal(writeStart) // a promoted standby may have started earlier
	}
	return g.BackfillPosition != nil && g.BackfillPosition.WriteStart.Equal(writeStart)
}

// SaveVerifiedStart makes [Generation.IsConsistentWithStart] true for writeStart.
func SaveVerifiedStart(ctx context.Context, db postgres.DB, g Generation, writeStart time.Time) error {
	_, err := db.Exec(ctx, `update freshet.generations set verified_start = $2 where id = $1`, g.ID, writeStart)
	return err
}

// QueueSaveSourceStorageID stores the write database's storage id. A change counts as a restart of that database.
func QueueSaveSourceStorageID(batch *pgx.Batch, projection, storageID string) {
	batch.Queue(`
		update freshet.generations
		set source_storage_id = $2, verified_start = case when source_storage_id is null then verified_start else 'epoch' end
		where id in (select id from freshet.generations where projection = $1 and source_storage_id is distinct from $2 for no key update skip locked)`,
		projection, storageID)
}

// SaveVerificationResult atomically replaces g's last verification.
func SaveVerificationResult(ctx context.Context, db postgres.DB, g Generation, result JobResult, drifted []event.Aggregate) error {
	types, ids := toAggregateColumns(drifted)
	batch := &pgx.Batch{}
	// A projector of an earlier release requests verifications for as long as verified_start is null.
	batch.Queue(`
		update freshet.generations set verified_at = now(), drift = $2, not_compared = $3,
			verified_start = coalesce(verified_start, (load_position->>'writeStart')::timestamptz)
		where id = $1`, g.ID, result.Drift, result.NotCompared)
	batch.Queue(`delete from freshet.drifted_aggregates where generation = $1`, g.ID)
	batch.Queue(`insert into freshet.drifted_aggregates select id, unnest($2::text[]), unnest($3::text[]) from freshet.generations where id = $1`,
		g.ID, types, ids)
	return db.SendBatch(ctx, batch).Close()
}

// AggregateFlags is what a generation records about an aggregate apart from its version and its dead letters.
type AggregateFlags struct {
	IsDeleted, HasGap bool
	// IsDrifted is true if the last verification found a difference in it.
	IsDrifted bool
}

// ReadAggregateFlags returns the zero flags for an aggregate that does not exist in g.
func ReadAggregateFlags(ctx context.Context, db postgres.DB, g Generation, a event.Aggregate) (AggregateFlags, error) {
	const matchesAggregate = `aggregate_type = $2 and aggregate_id = $3`
	rows, _ := db.Query(ctx, `
		select exists (select from `+g.QuoteTable("aggregate_states")+` where `+matchesAggregate+` and version > 0 and state is null),
			exists (select from freshet.parked where generation = $1 and `+matchesAggregate+` and reason = 'gap'),
			exists (select from freshet.drifted_aggregates join freshet.generations on id = generation where id = $1 and drift > 0 and `+matchesAggregate+`)`,
		g.ID, a.Type, a.ID)
	return pgx.CollectExactlyOneRow(rows, pgx.RowToStructByPos[AggregateFlags])
}
