package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/txid"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/model"
)

// These errors end an attempt that may succeed later.
var (
	errSnapshotsDiverged = errors.New("the outbox lacks transactions that lie between the snapshots of the two databases")
	errCorrectionPending = errors.New("a correction has not been applied yet")
)

// sourceComparison compares a generation's mirrors with their sources, and pauses neither. It takes a snapshot of the read database, and
// then one of the write database, whose outbox has the transactions in between. Any other difference can be stored as a correction.
type sourceComparison struct {
	env        *apply.Environment
	generation readdb.Generation
	// result is nil if only the sources whose fingerprints have changed are compared. Their differences are corrected, and are no drift.
	result       *readdb.JobResult
	shouldRepair bool

	readTx  pgx.Tx
	state   readdb.RowsState
	applied []txid.ID

	correction   readdb.Correction
	isCorrecting bool
	recordCount  int64
}

// runAttempt has a value receiver, so that it can be repeated.
func (c sourceComparison) runAttempt(ctx context.Context) error {
	// A wait for the sources' locks must precede both snapshots.
	return postgres.RunAfterLocking(ctx, c.env.WriteDB, c.env.Rows.ListRelations(), func(writeTx pgx.Tx) error {
		return postgres.RunInSnapshot(ctx, c.env.ReadDB, nil, func(readTx pgx.Tx) error {
			c.readTx = readTx
			if err := c.alignSnapshots(ctx, writeTx); err != nil {
				return err
			}
			return c.compareSnapshots(ctx, writeTx)
		})
	})
}

// alignSnapshots takes writeTx's snapshot, and checks that it includes all that the mirrors have, and that its outbox has the rest.
func (c *sourceComparison) alignSnapshots(ctx context.Context, writeTx pgx.Tx) (err error) {
	if c.state, err = readdb.ReadRowsState(ctx, c.readTx, c.generation); err != nil {
		return err
	}
	if !c.state.Correction.IsApplied {
		return errCorrectionPending
	}
	if c.applied, err = readdb.ListInboxTransactions(ctx, c.readTx, c.generation); err != nil {
		return err
	}
	isInvisible, err := writedb.HasInvisibleCommit(ctx, c.env.WriteDB, c.applied)
	if err != nil {
		return err
	}
	if err := postgres.TakeSnapshot(ctx, writeTx); err != nil {
		return err
	}
	server, err := writedb.DescribeServer(ctx, writeTx)
	if err != nil {
		return err
	}
	_, isComplete, err := readdb.ReadPruneNumber(ctx, c.readTx, c.generation, server.PruneNumber)
	if err == nil && (isInvisible || !isComplete) {
		return errSnapshotsDiverged
	}
	return err
}

func (c *sourceComparison) compareSnapshots(ctx context.Context, writeTx pgx.Tx) (err error) {
	g := c.generation
	if err := capture.CheckDefinition(ctx, writeTx, g.Projection, g.Version); err != nil {
		return err
	}
	c.correction.Number = c.state.Correction.Number + 1
	if c.correction.Fingerprints, err = capture.ReadFingerprints(ctx, writeTx, g.Projection, g.Version); err != nil {
		return err
	}
	if c.correction.Snapshot, err = writedb.ReadSnapshot(ctx, writeTx); err != nil {
		return err
	}
	if !slices.Equal(c.correction.Fingerprints, c.state.Fingerprints) {
		if err := c.beginCorrection(ctx); err != nil {
			return err
		}
	}
	comparison, err := c.env.Rows.BeginComparison(ctx, writeTx, c.readTx, g)
	if err != nil {
		return err
	}
	if err := writedb.ForEachCapturedPayload(ctx, writeTx, c.state.Horizon, c.applied, func(payload []byte) error {
		return apply.AddPayload(ctx, comparison, payload)
	}); err != nil {
		return err
	}
	for source := range c.correction.Fingerprints {
		if err := c.compareSource(ctx, writeTx, comparison, source); err != nil {
			return err
		}
	}
	if c.result != nil && c.state.FailedView != "" {
		c.result.NotCompared++
	} else if c.result != nil {
		if err := comparison.CompareViews(ctx, c.recordDifference); err != nil {
			return err
		}
	}
	return c.endCorrection(ctx)
}

func (c *sourceComparison) compareSource(ctx context.Context, writeTx pgx.Tx, comparison model.RowComparison, source int) (err error) {
	before, after, hasChanged := c.state.Fingerprints[source], c.correction.Fingerprints[source], false
	if before != after {
		hasChanged, err = capture.NeedsComparison(ctx, writeTx, before, after)
	}
	if err != nil || !hasChanged && c.result == nil {
		return err
	}
	rowCount, err := comparison.CompareSource(ctx, source, func(differences model.SourceDifferences) error {
		if !hasChanged {
			c.recordDrift(differences)
		}
		if !hasChanged && !c.shouldRepair {
			return nil
		}
		return c.addCorrectionRecord(ctx, differences)
	})
	if c.result != nil {
		c.result.AggregateCount += rowCount
	}
	return err
}

func (c *sourceComparison) recordDrift(differences model.SourceDifferences) {
	table := differences.Header.Schema + "." + differences.Header.Table
	for _, row := range differences.Surplus {
		c.recordDifference(readdb.Difference{Table: table, Write: "nothing", Read: readdb.SanitizeText(row)}, 1)
	}
	for _, row := range differences.Missing {
		c.recordDifference(readdb.Difference{Table: table, Write: readdb.SanitizeText(row), Read: "nothing"}, 1)
	}
	if c.shouldRepair {
		c.result.Reloaded += int64(len(differences.Surplus) + len(differences.Missing))
	}
}

func (c *sourceComparison) recordDifference(example readdb.Difference, count int64) {
	if c.result.Drift += count; len(c.result.Differences) < maxDifferences {
		c.result.Differences = append(c.result.Differences, example)
	}
}

// beginCorrection waits for any other comparison that corrects the same state, and fails if that one commits.
func (c *sourceComparison) beginCorrection(ctx context.Context) error {
	if c.isCorrecting {
		return nil
	}
	c.isCorrecting = true
	err := readdb.InsertCorrection(ctx, c.readTx, c.generation, c.correction)
	if postgres.IsUniqueViolation(err) {
		return fmt.Errorf("%w: %w", errCorrectionPending, err)
	}
	return err
}

func (c *sourceComparison) addCorrectionRecord(ctx context.Context, differences model.SourceDifferences) error {
	value, err := capture.FormatRecord(differences.Header, differences.Surplus, differences.Missing)
	if err := errors.Join(err, c.beginCorrection(ctx)); err != nil {
		return err
	}
	c.recordCount++
	id, batch := c.correction.GetTransactionID(), &pgx.Batch{}
	readdb.QueueSavePending(batch, c.generation, []readdb.PendingTransaction{{ID: id, NeedsManifest: true}}, []readdb.PendingRecord{{Transaction: id, ID: c.recordCount, Value: value}})
	return c.readTx.SendBatch(ctx, batch).Close()
}

// endCorrection leaves a correction that has records to the consumer.
func (c *sourceComparison) endCorrection(ctx context.Context) error {
	if !c.isCorrecting || c.recordCount > 0 {
		return nil
	}
	batch := &pgx.Batch{}
	readdb.QueueMarkCorrectionApplied(batch, c.generation, c.correction.GetTransactionID())
	return c.readTx.SendBatch(ctx, batch).Close()
}
