package apply

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/plan"
)

const (
	unblockPageSize  = 500
	unblockPageBytes = 4 << 20
	retryPageSize    = 32 // a record can take a megabyte
)

// applyDeliveries commits deliveries, and then the parked events whose gaps they have closed.
func (c *Cursor) applyDeliveries(ctx context.Context, deliveries []*plan.Delivery) error {
	unblocked, err := c.commitOrPark(ctx, deliveries)
	if err != nil {
		return err
	}
	return c.applyUnblockedEvents(ctx, unblocked)
}

// commitOrPark makes a dead letter of each event whose rows the database rejects. It returns the aggregates that
// advanced and have parked records.
func (c *Cursor) commitOrPark(ctx context.Context, deliveries []*plan.Delivery) (unblocked []event.Aggregate, err error) {
	if len(deliveries) == 0 {
		return nil, nil
	}
	commit := func(deliveries []*plan.Delivery) error {
		aggregates, err := c.commitEvents(ctx, deliveries)
		unblocked = append(unblocked, aggregates...)
		return err
	}
	err = commitWithBisection(ctx, c.writer, deliveries, commit, func(d *plan.Delivery, cause error) error {
		d.Err = cause
		return c.writer.runWithRetries(ctx, func() error { return commit([]*plan.Delivery{d}) })
	})
	return unblocked, err
}

func queueParkUnreadable(batch *pgx.Batch, g readdb.Generation, decisions []plan.Decision) {
	for _, d := range decisions {
		if d.Outcome == plan.Unreadable {
			readdb.QueueParkRecord(batch, g, d.BuildParkedRow())
		}
	}
}

// applyUnblockedEvents applies the parked events of aggregates whose gaps have closed.
func (c *Cursor) applyUnblockedEvents(ctx context.Context, aggregates []event.Aggregate) error {
	for page := range slices.Chunk(aggregates, unblockPageSize) {
		for hasMore := true; hasMore; {
			var deliveries []*plan.Delivery
			if err := postgres.RunBatch(ctx, c.writer.env.ReadDB, func(batch *pgx.Batch) {
				readdb.QueueReadUnblocked(batch, c.writer.Generation, page, unblockPageBytes, func(r readdb.Record) {
					deliveries = append(deliveries, c.writer.decodeRecord(plan.Record{Record: r}, plan.FromParkedGaps))
				})
			}); err != nil {
				return err
			}
			if _, err := c.commitOrPark(ctx, deliveries); err != nil {
				return err
			}
			hasMore = len(deliveries) > 0
		}
	}
	return nil
}

// RetryDeadLetters applies letters again. One that still fails keeps its id.
func (w *Writer) RetryDeadLetters(ctx context.Context, letters []readdb.DeadLetter) error {
	if w.env.Rows != nil {
		return nil // its dead letters are unreadable, and the audit resends any rows that they stood for
	}
	cursor := &Cursor{writer: w} // parked records move no checkpoint
	for page := range slices.Chunk(letters, retryPageSize) {
		ids := make([]int64, len(page))
		for i, letter := range page {
			ids[i] = letter.ID
		}
		records, err := readdb.ReadParkedRecords(ctx, w.env.ReadDB, ids)
		if err != nil {
			return err
		}
		deliveries := make([]*plan.Delivery, len(records))
		for i, r := range records {
			deliveries[i] = w.decodeRecord(plan.Record{Record: r}, plan.FromDeadLetters)
		}
		if err := cursor.applyDeliveries(ctx, deliveries); err != nil {
			return err
		}
	}
	return nil
}
