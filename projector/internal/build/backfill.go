package build

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/job"
	"freshet.test/freshet/projector/internal/model"
)

const (
	pagesPerSavedPosition = 8
	// Statistics that call a table empty would mislead the planner once it is not.
	minAnalyzedAggregates = 1000
)

// RunBackfill reads the write model from position on. Versions resolve the overlap with the events that follow.
func RunBackfill(ctx context.Context, j *job.Job, w *apply.Writer, sources []model.SnapshotSource, position *readdb.BackfillPosition) error {
	var totalCount int64
	for _, source := range sources {
		rowCount, err := source.CountRows(ctx)
		if err != nil {
			return err
		}
		totalCount += rowCount
	}
	j.StartStep("reading the write model", position.LoadedCount, totalCount)

	scanIndex := -1
	for _, source := range sources {
		for _, scan := range source.ListScans() {
			for scanIndex++; position.ScanIndex == scanIndex; {
				if err := loadPages(ctx, j, w, source, scan, position); err != nil {
					return err
				}
				if err := readdb.SaveBackfillPosition(ctx, j.Env.ReadDB, w.Generation, *position, false); err != nil {
					return err
				}
			}
		}
	}
	j.StartStep("building indexes", 0, 0)
	if err := createIndexes(ctx, j.Env.ReadDB, position.Indexes); err != nil || position.LoadedCount < minAnalyzedAggregates {
		return err
	}
	return postgres.RunInTransaction(ctx, j.Env.ReadDB, func(tx pgx.Tx) error { return readdb.AnalyzeTables(ctx, tx, w.Generation) })
}

// loadPages loads the next pages of scan concurrently, and moves position past them.
func loadPages(ctx context.Context, j *job.Job, w *apply.Writer, source model.SnapshotSource, scan writedb.IDScan, position *readdb.BackfillPosition) error {
	pages, ctx := errgroup.WithContext(ctx)
	pages.SetLimit(apply.CountPageWorkers())
	for range pagesPerSavedPosition {
		ids, next, err := scan(ctx, position.After, apply.ReloadPageSize)
		if err != nil {
			return cmp.Or(pages.Wait(), err)
		}
		pages.Go(func() error { return w.ReloadPage(ctx, source, ids) })
		position.After, position.LoadedCount = next, position.LoadedCount+int64(len(ids))
		j.SetDoneCount(position.LoadedCount)
		if next == nil {
			position.ScanIndex++
			break
		}
	}
	return pages.Wait()
}

func createIndexes(ctx context.Context, readDB *pgxpool.Pool, statements []string) error {
	indexes, ctx := errgroup.WithContext(ctx)
	indexes.SetLimit(apply.CountPageWorkers())
	for _, statement := range statements {
		indexes.Go(func() error {
			return postgres.RunInTransaction(ctx, readDB, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, statement)
				return err
			})
		})
	}
	return indexes.Wait()
}
