package readdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

// SnapshotFailure is the error with which a Snapshot query of one version of a projection fails on the write database.
type SnapshotFailure struct {
	Projection string
	Version    int32
	Error      string
	FailedAt   time.Time
}

const selectSnapshotFailures = `
	select distinct on (projection, version) projection, version, snapshot_error, snapshot_failed_at
	from freshet.generations where snapshot_error is not null and state <> 'retired' order by projection, version, id`

// ListSnapshotFailures returns the failures of the projectors' latest Snapshot queries.
func ListSnapshotFailures(ctx context.Context, db postgres.DB) ([]SnapshotFailure, error) {
	rows, _ := db.Query(ctx, selectSnapshotFailures)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[SnapshotFailure])
}

// QueueSaveSnapshotError stores why a Snapshot query of this version fails. An empty message clears the failure.
func QueueSaveSnapshotError(batch *pgx.Batch, projection string, version int32, message string) {
	batch.Queue(`
		update freshet.generations set snapshot_error = nullif($3, ''), snapshot_failed_at = case when $3 <> '' then coalesce(snapshot_failed_at, now()) end
		where id in (
			select id from freshet.generations where projection = $1 and version = $2 and coalesce(snapshot_error, '') <> $3
			for no key update skip locked)`, projection, version, message)
}

// MergeIDTypes stores idTypes with g, and returns all that g has. Both maps hold the PostgreSQL type of a Snapshot's id
// column by aggregate type.
func MergeIDTypes(ctx context.Context, db postgres.DB, g Generation, idTypes map[string]string) (merged map[string]string, err error) {
	err = db.QueryRow(ctx, `update freshet.generations set id_types = coalesce(id_types, '{}') || $2 where id = $1 returning id_types`,
		g.ID, idTypes).Scan(&merged)
	return merged, err
}
