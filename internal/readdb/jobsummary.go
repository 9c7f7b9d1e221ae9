package readdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

// MaxCountedRevertedStates bounds the work of [ReadJobs], which a monitor calls at every poll.
const MaxCountedRevertedStates = 10_000

// JobSummary is the outcome of past jobs, as far as it still needs attention.
type JobSummary struct {
	// Failures has the latest unresolved failure for each projection, version and kind.
	Failures         []JobFailure
	SnapshotFailures []SnapshotFailure
	// NotCompared counts, by generation id, the aggregates that the last verification could not compare.
	NotCompared map[int32]int64
	// RevertedStateCount is at most [MaxCountedRevertedStates]. FirstRevertedAt is nil if it is 0.
	RevertedStateCount int64
	FirstRevertedAt    *time.Time
}

// JobFailure describes consecutive failures of a job that a projector requested.
type JobFailure struct {
	Projection    string
	Version       int32
	Kind          JobKind
	Count         int64
	FirstFailedAt time.Time
	LastError     string
}

// unresolvedFailure is true of a failed job j until a later job has done its work, a higher version serves, or an
// operator dismisses it. A rebuild also replaces the generation that a verification failed on.
const unresolvedFailure = `j.state = 'failed' and j.kind in ('rebuild', 'verify') and not j.dismissed
	and not exists (
		select from freshet.jobs later where later.projection = j.projection and later.version >= j.version
			and later.kind in (j.kind, 'rebuild') and later.state = 'done' and later.renewed_at > j.renewed_at)
	and not exists (select from freshet.generations g where g.projection = j.projection and g.version > j.version and g.state = 'serving')`

// ReadJobs returns, in one round trip, the summary and the current job of each projection, version and kind: the
// running one, or else the latest. The jobs have no results.
func ReadJobs(ctx context.Context, db postgres.DB) (current []Job, summary JobSummary, _ error) {
	batch := &pgx.Batch{}
	queueCollectRows(batch, &current, `
		select distinct on (projection, version, kind) id, projection, version, kind, request - 'deadLetters', state, attempt, progress,
			'{}'::json, error, requested_at, renewed_at
		from freshet.jobs order by projection, version, kind, state = 'running' desc, id desc`)
	// An operator who requests a job sees it fail, so that alone raises no alert.
	queueCollectRows(batch, &summary.Failures, `
		select projection, version, kind, count(*), min(renewed_at), (array_agg(error order by id desc))[1]
		from freshet.jobs j where `+unresolvedFailure+` group by 1, 2, 3 having bool_or(request ? 'why') order by 1, 2, 3`)
	queueCollectRows(batch, &summary.SnapshotFailures, selectSnapshotFailures)
	batch.Queue(`
		select (select json_object_agg(id, not_compared) from freshet.generations where not_compared > 0), count(*), min(saved_at)
		from (select saved_at from freshet.reverted_states order by id limit $1) as oldest`, MaxCountedRevertedStates,
	).QueryRow(func(row pgx.Row) error {
		return row.Scan(&summary.NotCompared, &summary.RevertedStateCount, &summary.FirstRevertedAt)
	})
	err := db.SendBatch(ctx, batch).Close()
	return current, summary, err
}

func queueCollectRows[T any](batch *pgx.Batch, destination *[]T, query string) {
	batch.Queue(query).Query(func(rows pgx.Rows) (err error) {
		*destination, err = pgx.CollectRows(rows, pgx.RowToStructByPos[T])
		return err
	})
}
