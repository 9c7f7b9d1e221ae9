package apply

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/projector/internal/model"
	"freshet.test/freshet/projector/internal/plan"
)

// recordTimeout extends the transaction's timeout for each record, or a slow projection would never finish a full batch.
const recordTimeout = 5 * time.Millisecond

// errInboxRequired ends an attempt that would park an event without having looked for it in the inbox.
var errInboxRequired = errors.New("the inbox must be read")

// eventUpdate is one attempt to apply a batch of records.
type eventUpdate struct {
	generation  *readdb.Generation
	checkpoints map[topic.Partition]*readdb.Checkpoint
	batch       plan.Batch
	aggregates  []*aggregate // by index of batch.Aggregates
	// inbox has the events that this attempt has applied and, if hasReadInbox, those that were applied before.
	inbox        map[event.ID]bool
	hasReadInbox bool
	// cacheable has the states to cache after the commit. It is nil for a large batch.
	cacheable map[event.Aggregate]readdb.AggregateState
}

// commitEvents commits deliveries in one transaction, and returns the aggregates that advanced and have parked records.
// It tries the cheapest way first: cached states, then locked states, and then the inbox as well. Stamps identify
// nearly every duplicate, and the inbox's unique index rejects the rest.
func (c *Cursor) commitEvents(ctx context.Context, deliveries []*plan.Delivery) (unblocked []event.Aggregate, err error) {
	w, startedAt, batch := c.writer, time.Now(), plan.GroupBatch(deliveries)
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout+time.Duration(len(deliveries))*recordTimeout)
	defer cancel()

	u, source := c.newEventUpdate(batch, len(deliveries)), w.findCachedStates(deliveries, batch)
	if source != nil {
		if err = w.runTransaction(ctx, source, u.aggregates, u); err != nil {
			w.cache.RecordMismatch(ctx)
			u, source = c.newEventUpdate(batch, len(deliveries)), nil
		}
	}
	if source == nil {
		err = w.runTransaction(ctx, lockingSource{generation: u.generation}, u.aggregates, u)
	}
	if errors.Is(err, errInboxRequired) || isWriteConflict(err) {
		u = c.newEventUpdate(batch, len(deliveries))
		err = w.runTransaction(ctx, lockingSource{u.generation, u.queueReadInbox}, u.aggregates, u)
	}
	if err != nil {
		return nil, err
	}

	for _, move := range batch.Checkpoints {
		c.checkpoints[move.Partition].NextOffset = move.NextOffset
	}
	for key, state := range u.cacheable {
		w.cache.PutValue(key, state)
	}
	report := w.newBatchReport(len(deliveries), startedAt)
	report.addDecisions(ctx, batch.NonEvents)
	for _, a := range u.aggregates {
		if report.addDecisions(ctx, a.decisions); a.hasParked && a.isChanged {
			unblocked = append(unblocked, a.getKey())
		}
	}
	report.recordTotals(ctx)
	return unblocked, nil
}

func (c *Cursor) newEventUpdate(batch plan.Batch, recordCount int) *eventUpdate {
	u := &eventUpdate{
		generation: &c.writer.Generation, checkpoints: c.checkpoints, batch: batch,
		aggregates: make([]*aggregate, len(batch.Aggregates)), inbox: make(map[event.ID]bool, recordCount),
	}
	for i, a := range batch.Aggregates {
		u.aggregates[i] = &aggregate{aggregateType: a.Aggregate.Type, state: readdb.AggregateState{ID: a.Aggregate.ID}, events: a.Events}
	}
	if recordCount <= maxOptimisticRecords {
		u.cacheable = map[event.Aggregate]readdb.AggregateState{}
	}
	return u
}

func (u *eventUpdate) queueLocks(batch *pgx.Batch) {
	for _, move := range u.batch.Checkpoints {
		readdb.QueueMoveCheckpoint(batch, *u.generation, *u.checkpoints[move.Partition], move.NextOffset, move.Watermark)
	}
}

func (u *eventUpdate) queueReadInbox(batch *pgx.Batch) {
	var ids []event.ID
	for _, a := range u.aggregates {
		for _, d := range a.events {
			ids = append(ids, d.Envelope.EventID)
		}
	}
	u.hasReadInbox = true
	readdb.QueueReadInbox(batch, *u.generation, ids, func(id event.ID) { u.inbox[id] = true })
}

func (u *eventUpdate) computeStates(_ context.Context, changes model.Changes, save func(*aggregate) error) error {
	for _, a := range u.aggregates {
		if err := u.applyEvents(changes, a); err != nil {
			return wrapModelError(err)
		}
		if u.cacheable != nil && a.isChanged && !a.hasParked && len(a.state.State) <= maxCachedStateBytes {
			u.cacheable[a.getKey()] = a.state
		}
		if err := save(a); err != nil {
			return err
		}
	}
	return nil
}

// applyEvents plans again after each event that the model rejects, since the later versions then have a gap.
func (u *eventUpdate) applyEvents(changes model.Changes, a *aggregate) error {
	for rejections := map[*event.Envelope]error(nil); ; {
		planned := plan.ClassifyEvents(a.events, plan.Stored{Stamp: a.state.Stamp, HasConflict: a.hasConflict, Inbox: u.inbox}, rejections)
		if a.decisions = planned.Decisions; len(planned.Applied) == 0 {
			return nil
		}
		err := changes.ApplyEvents(a.aggregateType, &a.state, planned.Applied)
		if rejection, isRejected := errors.AsType[*model.EventError](err); isRejected {
			if rejections == nil {
				rejections = map[*event.Envelope]error{}
			}
			rejections[planned.Applied[rejection.Index]] = rejection.Err
			continue
		}
		a.state.Stamp, a.isChanged = planned.Stamp, true
		for _, e := range planned.Applied {
			u.inbox[e.EventID] = true
		}
		return err
	}
}

func (u *eventUpdate) queueBookkeeping(batch *pgx.Batch, chunk []*aggregate) error {
	var appliedIDs, unparkedIDs []event.ID
	for _, a := range chunk {
		for _, d := range a.decisions {
			if d.Outcome == plan.Applied {
				appliedIDs = append(appliedIDs, d.Delivery.Envelope.EventID)
			}
			switch isDone := d.Outcome == plan.Applied || d.Outcome == plan.Duplicate; {
			case isDone && a.hasParked:
				unparkedIDs = append(unparkedIDs, d.Delivery.Envelope.EventID)
			case !isDone && !u.hasReadInbox:
				return errInboxRequired
			case !isDone && (d.Outcome != plan.Gap || d.Delivery.Origin != plan.FromParkedGaps):
				readdb.QueueParkRecord(batch, *u.generation, d.BuildParkedRow())
			}
		}
	}
	readdb.QueueWriteInbox(batch, *u.generation, appliedIDs)
	readdb.QueueUnparkEvents(batch, *u.generation, unparkedIDs)
	return nil
}

func (u *eventUpdate) queueRemainingStatements(batch *pgx.Batch) {
	queueParkUnreadable(batch, *u.generation, u.batch.NonEvents)
}
