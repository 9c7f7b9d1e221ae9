package apply

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/internal/txid"
	"freshet.test/freshet/projector/internal/model"
	"freshet.test/freshet/projector/internal/plan"
)

// markerCommitInterval limits the commits for the markers of transactions that changed no captured table.
const markerCommitInterval = 200 * time.Millisecond

// errHasPending ends an attempt that would apply transactions ahead of pending ones.
var errHasPending = errors.New("earlier transactions are pending")

// rowCursor is the state of a [Cursor] whose generation reads captured rows.
type rowCursor struct {
	writer *Writer
	// held has each partition's [plan.RowBatch].Held.
	held        map[topic.Partition][]*plan.Delivery
	committedAt time.Time
	// hasPending is as of the last commit.
	hasPending bool
	recovery   recovery
}

// applyDeliveries takes the records that follow checkpoint, and advances it.
func (c *rowCursor) applyDeliveries(ctx context.Context, checkpoint *readdb.Checkpoint, deliveries []*plan.Delivery) error {
	partition, startedAt := deliveries[0].Record.GetPartition(), time.Now()
	b := plan.GroupTransactions(append(c.held[partition], deliveries...))
	c.held[partition] = b.Held
	if len(b.Checkpoints) == 0 || len(b.Transactions)+len(b.NonEvents) == 0 && startedAt.Sub(c.committedAt) < markerCommitInterval {
		return nil
	}

	applicableCount := b.CountApplicable()
	if c.hasPending {
		applicableCount = 0
	}
	claimed, err := c.commitBatch(ctx, *checkpoint, b, applicableCount)
	if errors.Is(err, errHasPending) || errors.Is(err, model.ErrRowMismatch) {
		applicableCount = 0
		claimed, err = c.commitBatch(ctx, *checkpoint, b, applicableCount)
	}
	if err != nil {
		return err
	}
	checkpoint.NextOffset, c.committedAt = b.Checkpoints[0].NextOffset, time.Now()

	report := c.writer.newBatchReport(len(deliveries), startedAt)
	report.addDecisions(ctx, b.NonEvents)
	for i, t := range b.Transactions {
		switch {
		case i >= applicableCount:
			report.addRecords(ctx, t.Records, plan.Pending)
		case claimed[t.ID]:
			report.addRecords(ctx, t.Records, plan.Applied)
		default:
			report.addRecords(ctx, t.Records, plan.Duplicate)
		}
	}
	report.recordTotals(ctx)

	// While a large transaction arrives, nothing else can.
	if c.hasPending = c.hasPending || applicableCount < len(b.Transactions); c.hasPending && b.HasEnd {
		return c.applyPendingIfDue(ctx, *checkpoint)
	}
	return nil
}

// commitBatch applies b's first applicableCount transactions, and stores the others as pending. It returns those that were not duplicates.
func (c *rowCursor) commitBatch(ctx context.Context, checkpoint readdb.Checkpoint, b plan.RowBatch, applicableCount int) (map[txid.ID]bool, error) {
	g, applicable := c.writer.Generation, b.Transactions[:applicableCount]
	batch := postgres.BeginBatch()
	readdb.QueueMoveCheckpoint(batch, g, checkpoint, b.Checkpoints[0].NextOffset, b.Checkpoints[0].Watermark)
	readdb.QueueCheckPending(batch, g, &c.hasPending)
	queueSavePending(batch, g, b.Transactions[applicableCount:])
	queueParkUnreadable(batch, g, b.NonEvents)
	if applicableCount == 0 {
		return nil, postgres.RunWithConnection(ctx, c.writer.env.ReadDB, func(conn *pgxpool.Conn) error { return postgres.CommitBatch(ctx, conn, batch) })
	}

	claims := make([]readdb.PendingTransaction, applicableCount)
	for i, t := range applicable {
		claims[i] = readdb.PendingTransaction{ID: t.ID, RecordCount: t.ExpectedCount}
	}
	return c.writer.commitTransactions(ctx, batch, claims, func(claimed map[txid.ID]bool, sink model.RecordSink) error {
		if c.hasPending {
			return errHasPending
		}
		for _, t := range applicable {
			for _, d := range t.Records {
				if !claimed[t.ID] || d.IsIgnored {
					continue
				}
				if err := sink.AddRecord(ctx, *d.Rows); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// commitTransactions sends batch, which begins a transaction and locks the checkpoint, and claims transactions in the inbox. It then
// applies what addRecords adds for those that are no duplicates. No timeout bounds it, since a view may have to be recomputed.
func (w *Writer) commitTransactions(ctx context.Context, batch *pgx.Batch, transactions []readdb.PendingTransaction,
	addRecords func(claimed map[txid.ID]bool, sink model.RecordSink) error,
) (map[txid.ID]bool, error) {
	claimed := make(map[txid.ID]bool, len(transactions))
	readdb.QueueClaimTransactions(batch, w.Generation, transactions, func(id txid.ID) { claimed[id] = true })
	return claimed, postgres.RunWithConnection(ctx, w.env.ReadDB, func(conn *pgxpool.Conn) error {
		if err := conn.SendBatch(ctx, batch).Close(); err != nil {
			return err
		}
		changes := w.env.Rows.BeginChanges(conn, w.Generation)
		if err := addRecords(claimed, changes); err != nil {
			return err
		}
		failure, err := changes.ApplyRecords(ctx)
		if err != nil {
			return err
		}
		batch := &pgx.Batch{}
		readdb.QueueSaveViewFailure(batch, w.Generation, failure, claimed)
		batch.Queue("commit")
		readdb.QueueNotify(batch, w.Generation.Projection)
		return conn.SendBatch(ctx, batch).Close()
	})
}

// queueSavePending stores no value for a record of a table that the projection does not read, since only its count matters.
func queueSavePending(batch *pgx.Batch, g readdb.Generation, transactions []plan.Transaction) {
	var pending []readdb.PendingTransaction
	var records []readdb.PendingRecord
	for _, t := range transactions {
		pending = append(pending, readdb.PendingTransaction{ID: t.ID, ExpectedCount: t.ExpectedCount, NeedsManifest: t.HasTruncation})
		for _, d := range t.Records {
			record := readdb.PendingRecord{Transaction: t.ID, ID: d.Rows.ID, Value: d.Record.Value}
			if d.IsIgnored {
				record.Value = []byte{}
			}
			records = append(records, record)
		}
	}
	if len(pending) > 0 {
		readdb.QueueSavePending(batch, g, pending, records)
	}
}
