package verify

import (
	"context"
	"log/slog"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/job"
	"freshet.test/freshet/projector/internal/model"
)

// SaveRevertedStates saves g's states of those aggregates that have events which the write database has lost. Call it
// before they are reloaded or g is retired: they may be the only copy.
func SaveRevertedStates(ctx context.Context, j *job.Job, g readdb.Generation, sources []model.SnapshotSource, aggregates []event.Aggregate) error {
	for source, ids := range apply.SplitIntoPages(sources, slices.Values(aggregates), apply.ReloadPageSize) {
		versions, err := compareVersions(ctx, j, g, source, ids)
		if err != nil {
			return err
		}
		savedCount, err := saveStates(ctx, j, g, source, versions.revertedIDs)
		if j.Result.Reverted += savedCount; err != nil {
			return err
		}
	}
	return nil
}

func saveStates(ctx context.Context, j *job.Job, g readdb.Generation, source model.SnapshotSource, ids []string) (savedCount int64, err error) {
	if len(ids) == 0 {
		return 0, nil
	}
	err = postgres.RunInTransaction(ctx, j.Env.ReadDB, func(tx pgx.Tx) (err error) {
		savedCount, err = readdb.SaveRevertedStates(ctx, tx, g, source.GetAggregateType(), ids)
		return err
	})
	if err == nil && savedCount > 0 {
		slog.Warn("saved states with events that the write database has lost", "generation", g.Schema, "aggregateType", source.GetAggregateType(), "count", savedCount)
	}
	return savedCount, err
}
