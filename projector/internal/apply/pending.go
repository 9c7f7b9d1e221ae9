package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/txid"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/model"
	"freshet.test/freshet/projector/internal/plan"
)

const (
	// An attempt that leaves transactions pending delays the next by this multiple of the time that it spent other than on applying.
	pendingBackoffFactor = 3
	// A manifest is read again if none of its records has arrived for so long, as after a restore of the write database.
	manifestTimeout  = 15 * time.Second
	manifestPageSize = 20_000
)

var pendingLimiter = NewLimiter()

// recovery is the state of the wait for pending transactions. If they are incomplete, out of order or at odds with the mirrors, a
// manifest lists all that had committed at one time. Their sum does not depend on order, so it is applied once all have arrived.
type recovery struct {
	nextAttemptAt time.Time
	// cut has the manifest's transactions. It is nil without a manifest.
	cut          map[txid.ID]bool
	missingCount int64
	progressAt   time.Time
}

func (c *rowCursor) applyPendingIfDue(ctx context.Context, checkpoint readdb.Checkpoint) error {
	for startedAt := time.Now(); startedAt.After(c.recovery.nextAttemptAt); {
		pending, err := readdb.ListPendingTransactions(ctx, c.writer.env.ReadDB, c.writer.Generation)
		if c.hasPending = len(pending) > 0; !c.hasPending || err != nil {
			c.recovery = recovery{}
			return err
		}
		hasProgressed, err := c.advanceRecovery(ctx, checkpoint, pending)
		if err != nil {
			return err
		}
		if hasProgressed && c.recovery.cut == nil {
			startedAt = time.Now()
		}
		if !hasProgressed {
			c.recovery.nextAttemptAt = time.Now().Add(pendingBackoffFactor * time.Since(startedAt))
			break
		}
	}
	return nil
}

// advanceRecovery reports whether it has applied transactions, or read a manifest that may allow it to.
func (c *rowCursor) advanceRecovery(ctx context.Context, checkpoint readdb.Checkpoint, pending []readdb.PendingTransaction) (bool, error) {
	r := &c.recovery
	selected, missingCount, needsManifest := plan.SelectPending(pending, r.cut)
	switch {
	case needsManifest:
		return c.readManifest(ctx, pending)
	case len(selected) == 0, missingCount > 0 && missingCount == r.missingCount && time.Since(r.progressAt) > manifestTimeout:
		*r = recovery{}
		return false, nil
	case missingCount > 0:
		if missingCount != r.missingCount {
			r.missingCount, r.progressAt = missingCount, time.Now()
		}
		return false, nil
	}
	err := pendingLimiter.RunLimited(ctx, func() error { return c.commitPending(ctx, checkpoint, selected) })
	if errors.Is(err, model.ErrRowMismatch) && r.cut == nil {
		return c.readManifest(ctx, pending)
	} else if errors.Is(err, model.ErrRowMismatch) {
		return false, c.writer.reportIfDamaged(fmt.Errorf("%w: no transaction is missing, and %s", model.ErrDamaged, err.Error()))
	}
	*r = recovery{}
	return true, err
}

// readManifest stores the count of every committed transaction that is not applied, and deletes those of pending that the write
// database does not have. It sets the cut, and so always progresses.
func (c *rowCursor) readManifest(ctx context.Context, pending []readdb.PendingTransaction) (bool, error) {
	env, g := c.writer.env, c.writer.Generation
	// The correction is read first, so the manifest has all the transactions of its snapshot.
	state, err := readdb.ReadRowsState(ctx, env.ReadDB, g)
	if err != nil {
		return false, err
	}
	var manifest map[txid.ID]int64
	var fingerprints []string
	if err := postgres.RunInSnapshot(ctx, env.WriteDB, nil, func(tx pgx.Tx) (err error) {
		if fingerprints, err = capture.ReadFingerprints(ctx, tx, g.Projection, g.Version); err == nil {
			manifest, err = writedb.ReadManifest(ctx, tx, state.Horizon)
		}
		return err
	}); err != nil {
		return false, fmt.Errorf("the write database: %w", err)
	}

	// A source that has changed since the correction, as by TRUNCATE, is right only up to that correction's snapshot.
	isCorrected, cut := slices.Equal(fingerprints, state.Correction.Fingerprints), map[txid.ID]bool{}
	var expected []readdb.PendingTransaction
	for id, recordCount := range manifest {
		if expected = append(expected, readdb.PendingTransaction{ID: id, ExpectedCount: recordCount}); isCorrected || state.Correction.Snapshot.HasEnded(id.Number) {
			cut[id] = true
		}
	}
	cut[state.Correction.GetTransactionID()] = true
	var orphans []txid.ID
	for _, t := range pending {
		if manifest[t.ID] == 0 && !t.IsCorrection() {
			orphans = append(orphans, t.ID)
		}
	}
	c.recovery = recovery{cut: cut}
	return true, postgres.RunBatch(ctx, env.ReadDB, func(batch *pgx.Batch) {
		readdb.QueueDeletePending(batch, g, orphans)
		for page := range slices.Chunk(expected, manifestPageSize) {
			readdb.QueueSavePending(batch, g, page, nil)
		}
	})
}

// commitPending applies complete pending transactions. It streams their records through a second connection.
func (c *rowCursor) commitPending(ctx context.Context, checkpoint readdb.Checkpoint, transactions []readdb.PendingTransaction) error {
	w, batch := c.writer, postgres.BeginBatch()
	readdb.QueueMoveCheckpoint(batch, w.Generation, checkpoint, checkpoint.NextOffset, nil)
	ids := make([]txid.ID, len(transactions))
	for i, t := range transactions {
		if ids[i] = t.ID; t.IsCorrection() {
			readdb.QueueMarkCorrectionApplied(batch, w.Generation, t.ID)
		}
	}
	readdb.QueueDeletePending(batch, w.Generation, ids)
	_, err := w.commitTransactions(ctx, batch, slices.DeleteFunc(transactions, readdb.PendingTransaction.IsCorrection), func(claimed map[txid.ID]bool, sink model.RecordSink) error {
		ids = slices.DeleteFunc(ids, func(id txid.ID) bool { return !claimed[id] && !readdb.PendingTransaction{ID: id}.IsCorrection() })
		return postgres.RunInTransaction(ctx, w.env.ReadDB, func(tx pgx.Tx) error {
			return readdb.ForEachPendingValue(ctx, tx, w.Generation, ids, func(value []byte) error { return AddPayload(ctx, sink, value) })
		})
	})
	return err
}

// AddPayload parses a payload of captured rows, and adds it to sink.
func AddPayload(ctx context.Context, sink model.RecordSink, payload []byte) error {
	record, err := capture.ParseRecord(payload)
	if err != nil {
		return fmt.Errorf("%w: %w", model.ErrRowMismatch, err)
	}
	return sink.AddRecord(ctx, record)
}
