package apply

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/model"
)

// ReloadPageSize is how many aggregates one transaction should reload.
const ReloadPageSize = 10_000

// ReloadAggregates takes aggregates of any type, and returns how many distinct ones it reloaded.
func (w *Writer) ReloadAggregates(ctx context.Context, sources []model.SnapshotSource, aggregates []event.Aggregate) (reloadedCount int64, _ error) {
	for source, ids := range SplitIntoPages(sources, slices.Values(aggregates), ReloadPageSize) {
		if err := w.ReloadPage(ctx, source, ids); err != nil {
			return reloadedCount, err
		}
		reloadedCount += int64(len(ids))
	}
	return reloadedCount, nil
}

// SplitIntoPages yields the sorted, distinct ids of each source's aggregates, up to pageSize at a time.
func SplitIntoPages(sources []model.SnapshotSource, aggregates iter.Seq[event.Aggregate], pageSize int) iter.Seq2[model.SnapshotSource, []string] {
	return func(yield func(model.SnapshotSource, []string) bool) {
		for _, source := range sources {
			var ids []string
			for a := range aggregates {
				if a.Type == source.GetAggregateType() {
					ids = append(ids, a.ID)
				}
			}
			slices.Sort(ids)
			for page := range slices.Chunk(slices.Compact(ids), pageSize) {
				if !yield(source, page) {
					return
				}
			}
		}
	}
}

// ReloadPage replaces the states of distinct ids with the write model's, and deletes their parked events.
func (w *Writer) ReloadPage(ctx context.Context, source model.SnapshotSource, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	if err := commitWithBisection(ctx, w, ids,
		func(ids []string) error { return w.commitSnapshots(ctx, source, ids) },
		func(id string, cause error) error {
			return fmt.Errorf("%s %q as the write model has it: %w", source.GetAggregateType(), id, cause)
		},
	); err != nil {
		return err
	}
	// An event of the aggregate 007 reported a change to the row 7.
	return w.ReloadPage(ctx, source, source.ListCanonicalIDs(ids))
}

func (w *Writer) commitSnapshots(ctx context.Context, source model.SnapshotSource, ids []string) error {
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	u := &snapshotUpdate{generation: &w.Generation, source: source, ids: ids, aggregatesByID: make(map[string]*aggregate, len(ids))}
	aggregates := make([]*aggregate, len(ids))
	for i, id := range slices.Sorted(slices.Values(ids)) {
		aggregates[i] = &aggregate{aggregateType: source.GetAggregateType(), state: readdb.AggregateState{ID: id}}
		u.aggregatesByID[id] = aggregates[i]
	}
	return w.runTransaction(ctx, lockingSource{generation: u.generation}, aggregates, u)
}

// snapshotUpdate reads the write model only once it holds the locks. So a snapshot includes every event that was
// applied or parked, and may replace a state that has a higher version, as after a restore of the write database.
type snapshotUpdate struct {
	generation     *readdb.Generation
	source         model.SnapshotSource
	ids            []string
	aggregatesByID map[string]*aggregate
}

func (u *snapshotUpdate) computeStates(ctx context.Context, changes model.Changes, save func(*aggregate) error) error {
	return u.source.LoadSnapshots(ctx, u.ids, func(snapshot writedb.Snapshot) error {
		a := u.aggregatesByID[snapshot.ID]
		if err := changes.ApplySnapshot(a.aggregateType, &a.state, snapshot); err != nil {
			return wrapModelError(err)
		}
		a.state.Stamp, a.isChanged = snapshot.Stamp, true
		return save(a)
	})
}

func (u *snapshotUpdate) queueBookkeeping(batch *pgx.Batch, chunk []*aggregate) error {
	parked := slices.DeleteFunc(slices.Clone(chunk), func(a *aggregate) bool { return !a.hasParked })
	readdb.QueueUnparkAggregates(batch, *u.generation, u.source.GetAggregateType(), listIDs(parked))
	return nil
}

func (*snapshotUpdate) queueLocks(*pgx.Batch)               {}
func (*snapshotUpdate) queueRemainingStatements(*pgx.Batch) {}
