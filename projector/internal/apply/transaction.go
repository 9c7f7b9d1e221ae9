package apply

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/model"
	"freshet.test/freshet/projector/internal/plan"
)

const (
	// A transaction that takes longer has lost its connection.
	transactionTimeout = time.Minute
	// A chunk is sent once it has this many aggregates, or states of this size.
	maxChunkAggregates = 500
	maxChunkBytes      = 1 << 20
)

// aggregate is one aggregate in one transaction.
type aggregate struct {
	aggregateType string
	state         readdb.AggregateState
	// cachedState is the state before the transaction, if that came from the cache.
	cachedState *readdb.AggregateState

	events    []*plan.Delivery
	decisions []plan.Decision

	isStored, hasParked, hasConflict, isChanged bool
}

// update is what a transaction does to its aggregates: it applies events, or reloads snapshots.
type update interface {
	// queueLocks adds the statements that precede the locks on the aggregates.
	queueLocks(batch *pgx.Batch)
	// computeStates passes each aggregate to changes and then to save.
	computeStates(ctx context.Context, changes model.Changes, save func(*aggregate) error) error
	// queueBookkeeping adds the statements on the inbox and the parked records for a chunk, which has one type.
	queueBookkeeping(batch *pgx.Batch, chunk []*aggregate) error
	// queueRemainingStatements adds the statements that belong to no aggregate.
	queueRemainingStatements(batch *pgx.Batch)
}

// runTransaction makes one attempt at u. Every writer locks in the same order: checkpoints, aggregates by type and id,
// and then the model's shared rows. aggregates must be in that order.
func (w *Writer) runTransaction(ctx context.Context, source stateSource, aggregates []*aggregate, u update) error {
	return postgres.RunWithConnection(ctx, w.env.ReadDB, func(conn *pgxpool.Conn) (err error) {
		t := &transaction{conn: conn, source: source, update: u, batch: postgres.BeginBatch()}
		u.queueLocks(t.batch)
		if t.batch, err = source.loadStates(ctx, conn, t.batch, aggregates); err != nil {
			return err
		}
		t.changes = w.Tables.BeginChanges(conn.Conn())
		defer t.changes.Close()
		if err = u.computeStates(ctx, t.changes, func(a *aggregate) error { return t.saveAggregate(ctx, a) }); err == nil {
			err = t.queueChunk()
		}
		if err := cmp.Or(t.waitForSend(), err); err != nil {
			return err
		}
		u.queueRemainingStatements(t.batch)
		t.changes.QueueRemainingStatements(t.batch)
		t.batch.Queue("commit")
		if t.hasChanges {
			readdb.QueueNotify(t.batch, w.Generation.Projection)
		}
		return wrapWriteError(conn.SendBatch(ctx, t.batch).Close())
	})
}

// transaction sends its writes in chunks, each while the next is being computed.
type transaction struct {
	conn       *pgxpool.Conn
	source     stateSource
	update     update
	changes    model.Changes
	hasChanges bool

	batch *pgx.Batch
	// chunk has the aggregates that are not in batch yet. The counts cover everything since the last send.
	chunk                   []*aggregate
	unsentCount, unsentSize int
	sendResult              chan error // nil unless a send is in progress
}

func (t *transaction) saveAggregate(ctx context.Context, a *aggregate) error {
	if len(t.chunk) > 0 && t.chunk[0].aggregateType != a.aggregateType {
		if err := t.queueChunk(); err != nil {
			return err
		}
	}
	t.chunk, t.hasChanges = append(t.chunk, a), t.hasChanges || a.isChanged
	t.unsentCount, t.unsentSize = t.unsentCount+1, t.unsentSize+len(a.state.State)
	if t.unsentCount < maxChunkAggregates && t.unsentSize < maxChunkBytes {
		return nil
	}
	if err := t.queueChunk(); err != nil {
		return err
	}
	t.changes.QueueChunk(t.batch)
	if err := t.waitForSend(); err != nil {
		return err
	}
	batch, sendResult := t.batch, make(chan error, 1)
	t.batch, t.unsentCount, t.unsentSize, t.sendResult = &pgx.Batch{}, 0, 0, sendResult
	go func() { sendResult <- wrapWriteError(t.conn.SendBatch(ctx, batch).Close()) }()
	return nil
}

func (t *transaction) queueChunk() error {
	if len(t.chunk) == 0 {
		return nil
	}
	if err := t.source.queueSave(t.batch, t.chunk); err != nil {
		return err
	}
	err := t.update.queueBookkeeping(t.batch, t.chunk)
	for _, a := range t.chunk {
		a.state.State = nil // so that it is freed once it is sent
	}
	t.chunk = t.chunk[:0]
	return err
}

func (t *transaction) waitForSend() error {
	sendResult := t.sendResult
	if t.sendResult = nil; sendResult == nil {
		return nil
	}
	return <-sendResult
}
