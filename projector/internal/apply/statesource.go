package apply

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/plan"
)

// stateSource provides the stored states of a transaction's aggregates, and keeps other writers from changing them.
type stateSource interface {
	// loadStates may send batch. It returns the batch to which the writes are added.
	loadStates(ctx context.Context, conn *pgxpool.Conn, batch *pgx.Batch, aggregates []*aggregate) (*pgx.Batch, error)
	// queueSave saves a chunk, whose aggregates have one type.
	queueSave(batch *pgx.Batch, chunk []*aggregate) error
}

// lockingSource locks and reads the states, which takes one round trip.
type lockingSource struct {
	generation *readdb.Generation
	// queueReads, unless it is nil, adds reads that must follow the locks.
	queueReads func(*pgx.Batch)
}

func (s lockingSource) loadStates(ctx context.Context, conn *pgxpool.Conn, batch *pgx.Batch, aggregates []*aggregate) (*pgx.Batch, error) {
	for len(aggregates) > 0 {
		end := slices.IndexFunc(aggregates, func(a *aggregate) bool { return a.aggregateType != aggregates[0].aggregateType })
		if end < 0 {
			end = len(aggregates)
		}
		s.queueLock(batch, aggregates[:end])
		aggregates = aggregates[end:]
	}
	if s.queueReads != nil {
		s.queueReads(batch)
	}
	return &pgx.Batch{}, conn.SendBatch(ctx, batch).Close()
}

// queueLock takes aggregates of one type, sorted by id.
func (s lockingSource) queueLock(batch *pgx.Batch, aggregates []*aggregate) {
	aggregateType, ids := aggregates[0].aggregateType, listIDs(aggregates)
	readdb.QueueLockAggregates(batch, *s.generation, aggregateType, ids, func(state readdb.AggregateState) {
		i, _ := slices.BinarySearch(ids, state.ID)
		aggregates[i].state, aggregates[i].isStored = state, true
	})
	readdb.QueueFindParked(batch, *s.generation, aggregateType, ids, func(id string, hasConflict bool) {
		i, _ := slices.BinarySearch(ids, id)
		aggregates[i].hasParked, aggregates[i].hasConflict = true, hasConflict
	})
}

// queueSave gives a new aggregate its row even if all its events are parked, since that row is the lock on them.
func (s lockingSource) queueSave(batch *pgx.Batch, chunk []*aggregate) error {
	var added, changed []readdb.AggregateState
	for _, a := range chunk {
		if !a.isStored {
			added = append(added, a.state)
		} else if a.isChanged {
			changed = append(changed, a.state)
		}
	}
	readdb.QueueSaveAggregates(batch, *s.generation, chunk[0].aggregateType, added, changed)
	return nil
}

const (
	// In a larger batch, the round trip for reading no longer matters.
	maxOptimisticRecords = 64
	cacheSize            = 2000
	maxCachedStateBytes  = 4 << 10
)

// cacheSource is the optimistic write: it assumes the states that this writer last committed, and that any other
// aggregate is new. Its saves fail the transaction if that is wrong.
type cacheSource struct {
	generation *readdb.Generation
	states     []readdb.AggregateState // by index of the batch's aggregates
}

// findCachedStates returns nil unless every event of batch directly follows a cached state.
func (w *Writer) findCachedStates(deliveries []*plan.Delivery, batch plan.Batch) stateSource {
	if len(deliveries) > maxOptimisticRecords || !w.cache.IsEnabled() ||
		slices.ContainsFunc(deliveries, func(d *plan.Delivery) bool { return d.Err != nil || d.Origin != plan.FromKafka }) {
		return nil
	}
	states := make([]readdb.AggregateState, len(batch.Aggregates))
	for i, a := range batch.Aggregates {
		states[i] = w.cache.GetValue(a.Aggregate)
		for n, d := range a.Events {
			if d.Envelope.Version != states[i].Version+int64(n)+1 {
				return nil
			}
		}
	}
	return cacheSource{&w.Generation, states}
}

func (s cacheSource) loadStates(_ context.Context, _ *pgxpool.Conn, batch *pgx.Batch, aggregates []*aggregate) (*pgx.Batch, error) {
	for i, a := range aggregates {
		if s.states[i].Version > 0 {
			a.state, a.cachedState = s.states[i], &s.states[i]
		}
	}
	return batch, nil
}

func (s cacheSource) queueSave(batch *pgx.Batch, chunk []*aggregate) error {
	var added, expected, changed []readdb.AggregateState
	for _, a := range chunk {
		switch {
		case slices.ContainsFunc(a.decisions, func(d plan.Decision) bool { return d.Outcome != plan.Applied }):
			return errors.New("an event does not apply to the cached state")
		case a.cachedState == nil:
			added = append(added, a.state)
		default:
			expected, changed = append(expected, *a.cachedState), append(changed, a.state)
		}
	}
	aggregateType := chunk[0].aggregateType
	readdb.QueueSwapAggregates(batch, *s.generation, aggregateType, expected, changed)
	readdb.QueueSaveAggregates(batch, *s.generation, aggregateType, added, nil)
	readdb.QueueExpectNoneParked(batch, *s.generation, aggregateType, listIDs(chunk))
	return nil
}

func listIDs(aggregates []*aggregate) []string {
	ids := make([]string, len(aggregates))
	for i, a := range aggregates {
		ids[i] = a.state.ID
	}
	return ids
}

func (a *aggregate) getKey() event.Aggregate {
	return event.Aggregate{Type: a.aggregateType, ID: a.state.ID}
}
