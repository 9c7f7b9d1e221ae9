package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/job"
	"freshet.test/freshet/projector/internal/model"
)

const (
	maxDifferences = 1000
	pageSize       = 1000
	// maxTrackedAggregates bounds the ids that a verifier holds as drifted, and those that it holds as in flight.
	maxTrackedAggregates = 1_000_000
)

// verifier compares the write model with one snapshot of a generation. Sums can be checked only against a single
// snapshot. An aggregate that has advanced since is checked against its own stored state instead, so traffic raises
// no alarm, and against the write model in a later snapshot.
type verifier struct {
	job          *job.Job
	writer       *apply.Writer
	sources      []model.SnapshotSource
	shouldRepair bool

	// mu guards the fields below and the job's result.
	mu                sync.Mutex
	conn              *pgxpool.Conn // holds the snapshot
	comparison        model.Comparison
	currentType       string
	drifted, inFlight map[event.Aggregate]bool
}

// CompareGeneration adds the differences in w's generation to j.Result, and returns the aggregates that have one.
// With shouldRepair it also reloads them.
func CompareGeneration(ctx context.Context, j *job.Job, w *apply.Writer, sources []model.SnapshotSource, shouldRepair bool) ([]event.Aggregate, error) {
	totalCount, err := readdb.CountAggregates(ctx, j.Env.ReadDB, w.Generation)
	if err != nil {
		return nil, err
	}
	j.StartStep("comparing", 0, totalCount)
	v := &verifier{job: j, writer: w, sources: sources, shouldRepair: shouldRepair, drifted: map[event.Aggregate]bool{}, inFlight: map[event.Aggregate]bool{}}
	if err := v.runInNewSnapshot(ctx, func() error { return v.compareAllTypes(ctx) }); err != nil {
		return nil, err
	}
	err = v.compareInFlight(ctx)
	return slices.Collect(maps.Keys(v.drifted)), err
}

// runInNewSnapshot points v.conn and v.comparison at a new snapshot of the read database for the duration of work.
func (v *verifier) runInNewSnapshot(ctx context.Context, work func() error) error {
	return postgres.RunWithConnection(ctx, v.job.Env.ReadDB, func(conn *pgxpool.Conn) (err error) {
		if err := conn.SendBatch(ctx, postgres.BeginBatchAt(pgx.RepeatableRead)).Close(); err != nil {
			return err
		}
		v.conn = conn
		if v.comparison, err = v.writer.Tables.BeginComparison(ctx, conn.Conn(), v.recordDifference); err != nil {
			return err
		}
		return work()
	})
}

func (v *verifier) runWithLock(work func() error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return work()
}

// recordDifference takes an empty id for a difference that belongs to no aggregate. The caller holds v.mu.
func (v *verifier) recordDifference(id string, d readdb.Difference) {
	if id != "" {
		if d.Object = v.currentType + " " + id; len(v.drifted) < maxTrackedAggregates {
			v.drifted[event.Aggregate{Type: v.currentType, ID: id}] = true
		}
	}
	result := &v.job.Result
	if result.Drift++; len(result.Differences) < maxDifferences {
		result.Differences = append(result.Differences, d)
	}
}

func (v *verifier) compareAllTypes(ctx context.Context) error {
	for _, source := range v.sources {
		if err := v.compareType(ctx, source); err != nil {
			return err
		}
	}
	v.job.StartStep("comparing sums", 0, 0)
	return v.comparison.ReportRemainingDifferences(ctx)
}

func (v *verifier) compareType(ctx context.Context, source model.SnapshotSource) error {
	v.currentType = source.GetAggregateType()
	pages, ctx := errgroup.WithContext(ctx)
	pages.SetLimit(apply.CountPageWorkers())
	for afterID := ""; ; {
		var stored []readdb.AggregateState
		if err := v.runWithLock(func() (err error) {
			stored, err = readdb.ListAggregatesAfter(ctx, v.conn, v.writer.Generation, v.currentType, afterID, pageSize)
			return err
		}); err != nil {
			return cmp.Or(pages.Wait(), err)
		}
		if len(stored) == 0 {
			break
		}
		afterID = stored[len(stored)-1].ID
		pages.Go(func() error { return v.compareStoredStates(ctx, source, stored) })
	}
	for _, scan := range source.ListScans() {
		for after, hasMore := (*string)(nil), true; hasMore; hasMore = after != nil {
			ids, next, err := scan(ctx, after, 5*pageSize)
			if err != nil {
				return cmp.Or(pages.Wait(), err)
			}
			after = next
			pages.Go(func() error { return v.checkPresence(ctx, source, ids) })
		}
	}
	return pages.Wait()
}

// compareStoredStates checks a page of the aggregates that the read model has.
func (v *verifier) compareStoredStates(ctx context.Context, source model.SnapshotSource, stored []readdb.AggregateState) error {
	aggregateType, ids := source.GetAggregateType(), make([]string, len(stored))
	for i, a := range stored {
		ids[i] = a.ID
	}
	batch := &pgx.Batch{}
	gapVersions := readdb.QueueReadGapVersions(batch, v.writer.Generation, aggregateType, ids)
	if err := v.runWithLock(func() error { return v.conn.SendBatch(ctx, batch).Close() }); err != nil {
		return err
	}
	page, index, mismatches := v.comparison.NewPage(), 0, map[string]readdb.Difference{}
	var advancedIDs []string
	if err := source.LoadSnapshots(ctx, ids, func(snapshot writedb.Snapshot) (err error) {
		a := stored[index]
		index++
		var mismatch *readdb.Difference
		if a.Includes(snapshot.Stamp) && snapshot.Includes(a.Stamp) && gapVersions[a.ID] <= a.Version {
			mismatch, err = page.ExpectSnapshot(aggregateType, a, snapshot)
		} else {
			advancedIDs, err = append(advancedIDs, a.ID), page.ExpectStoredState(aggregateType, a)
		}
		if err != nil {
			return fmt.Errorf("%s %q: %w", aggregateType, a.ID, err)
		}
		if mismatch != nil {
			mismatches[a.ID] = *mismatch
		}
		return nil
	}); err != nil {
		return err
	}

	if err := v.runWithLock(func() error {
		if err := page.ReportDifferences(ctx); err != nil {
			return err
		}
		// A row says more clearly what differs, but an aggregate may differ in its sums alone.
		for id, difference := range mismatches {
			if !v.drifted[event.Aggregate{Type: aggregateType, ID: id}] {
				v.recordDifference(id, difference)
			}
		}
		v.job.Result.AggregateCount += int64(len(stored) - len(advancedIDs))
		v.job.SetDoneCount(v.job.Result.AggregateCount)
		return nil
	}); err != nil {
		return err
	}
	if v.job.Request.WriteStart == nil { // see [RunVerification]
		if err := v.repairAggregates(ctx, source, slices.Collect(maps.Keys(mismatches))); err != nil {
			return err
		}
	}
	return v.checkVersions(ctx, source, advancedIDs)
}

// checkPresence checks that the read model has a page of the write model's aggregates.
func (v *verifier) checkPresence(ctx context.Context, source model.SnapshotSource, ids []string) error {
	batch := &pgx.Batch{}
	stamps := readdb.QueueReadStamps(batch, v.writer.Generation, source.GetAggregateType(), ids)
	if err := v.runWithLock(func() error { return v.conn.SendBatch(ctx, batch).Close() }); err != nil {
		return err
	}
	return v.checkVersions(ctx, source, slices.DeleteFunc(ids, func(id string) bool {
		_, isPresent := stamps[id]
		return isPresent
	}))
}

// checkVersions reports those of ids whose versions mismatch, and postpones the others.
func (v *verifier) checkVersions(ctx context.Context, source model.SnapshotSource, ids []string) error {
	g := v.writer.Generation
	versions, err := compareVersions(ctx, v.job, g, source, ids)
	if err != nil {
		return err
	}
	ids = slices.Sorted(maps.Keys(versions.mismatches))
	var savedCount int64
	if len(ids) > 0 && v.writer.IsServing.Load() {
		if err = v.checkStillServing(ctx); err == nil && v.shouldRepair {
			savedCount, err = saveStates(ctx, v.job, g, source, versions.revertedIDs)
		}
		if err != nil {
			return err
		}
	}
	v.mu.Lock()
	for _, id := range ids {
		v.recordDifference(id, versions.mismatches[id])
	}
	v.job.Result.AggregateCount += int64(len(ids))
	v.job.Result.Reverted += savedCount
	v.postponeComparison(source, versions.inFlightIDs)
	v.mu.Unlock()
	return v.repairAggregates(ctx, source, ids)
}

func (v *verifier) checkStillServing(ctx context.Context) error {
	checkpoints, err := readdb.ListCheckpoints(ctx, v.job.Env.ReadDB, v.writer.Generation)
	if err == nil && len(checkpoints) == 0 {
		return fmt.Errorf("%s no longer serves", v.writer.Generation.Schema)
	}
	return err
}

func (v *verifier) repairAggregates(ctx context.Context, source model.SnapshotSource, ids []string) error {
	if !v.shouldRepair {
		return nil
	}
	if err := v.writer.ReloadPage(ctx, source, ids); errors.Is(err, model.ErrDamaged) {
		return nil // only a rebuild repairs these
	} else if err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.job.Result.Reloaded += int64(len(ids))
	return nil
}
