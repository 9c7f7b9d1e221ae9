package apply

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/projector/internal/plan"
)

const (
	// Each worker has its own transaction. Workers contend for the same sums, so a small batch gets only one.
	minWorkerBytes = 1 << 20
	maxWorkers     = 4
)

// CountPageWorkers returns how many pages a backfill or a verification works on at once.
func CountPageWorkers() int { return min(max(2, runtime.GOMAXPROCS(0)), maxWorkers) }

// Batch collects records for a [Cursor]. It decodes each as it is added, which overlaps the previous batch's commit.
type Batch struct {
	writer     *Writer
	deliveries []*plan.Delivery
	byteCount  int
}

// NewBatch returns an empty batch.
func (w *Writer) NewBatch() *Batch { return &Batch{writer: w} }

// AddRecord appends r. Each partition's records must be added in offset order.
func (b *Batch) AddRecord(r plan.Record) {
	b.deliveries, b.byteCount = append(b.deliveries, b.writer.decodeRecord(r, plan.FromKafka)), b.byteCount+len(r.Value)
}

// CountRecords returns the number of records.
func (b *Batch) CountRecords() int { return len(b.deliveries) }

// CountBytes returns the size of the records' values.
func (b *Batch) CountBytes() int { return b.byteCount }

func (w *Writer) decodeRecord(r plan.Record, origin plan.Origin) *plan.Delivery {
	if w.env.Rows != nil {
		return plan.DecodeRowRecord(r, origin, &w.Generation, w.env.Rows)
	}
	return plan.DecodeRecord(r, origin, &w.Generation, w.env.Events)
}

// Cursor applies records from the checkpoints on. After an error it is invalid: call [Writer.OpenCursor] again.
type Cursor struct {
	writer      *Writer
	checkpoints map[topic.Partition]*readdb.Checkpoint
	rows        rowCursor
}

// OpenCursor returns a cursor at the stored checkpoints.
func (w *Writer) OpenCursor(ctx context.Context) (*Cursor, error) {
	checkpoints, err := readdb.ListCheckpoints(ctx, w.env.ReadDB, w.Generation)
	if err != nil {
		return nil, err
	}
	c := &Cursor{writer: w, checkpoints: map[topic.Partition]*readdb.Checkpoint{}}
	c.rows = rowCursor{writer: w, held: map[topic.Partition][]*plan.Delivery{}}
	for _, checkpoint := range checkpoints {
		c.checkpoints[topic.Partition{AggregateType: checkpoint.AggregateType, Number: checkpoint.Partition}] = &checkpoint
	}
	// A projector may have stopped between closing a gap and applying the events that were parked behind it.
	parked, err := readdb.ListParkedAggregates(ctx, w.env.ReadDB, w.Generation)
	if err != nil {
		return nil, err
	}
	return c, c.applyUnblockedEvents(ctx, parked)
}

// GetOffset returns the offset from which to read p. It fails if p is not tracked.
func (c *Cursor) GetOffset(p topic.Partition) (int64, error) {
	checkpoint := c.checkpoints[p]
	if checkpoint == nil || !slices.Contains(c.writer.env.Definition.AggregateTypes, p.AggregateType) {
		return 0, fmt.Errorf("partition %d of %s has no checkpoint", p.Number, p.AggregateType)
	}
	return checkpoint.NextOffset, nil
}

// ApplyBatch applies, skips or parks each record, and moves the checkpoints past them. An error is never caused by a
// record, and may leave only some of them committed.
func (c *Cursor) ApplyBatch(ctx context.Context, batch *Batch) error {
	if c.writer.env.Rows != nil {
		return c.applyRows(ctx, batch.deliveries)
	}
	shards := make([][]*plan.Delivery, max(1, min(batch.byteCount/minWorkerBytes, runtime.GOMAXPROCS(0), maxWorkers)))
	shardIndexes := map[topic.Partition]int{}
	for _, d := range batch.deliveries {
		partition := d.Record.GetPartition()
		i, isAssigned := shardIndexes[partition]
		if !isAssigned {
			if _, err := c.GetOffset(partition); err != nil {
				return err
			}
			i = len(shardIndexes) % len(shards)
			shardIndexes[partition] = i
		}
		shards[i] = append(shards[i], d)
	}

	// This goroutine takes the first shard, which spares a small batch the wait for another thread.
	var workers errgroup.Group
	for _, shard := range shards[1:] {
		workers.Go(func() error { return c.applyDeliveries(ctx, shard) })
	}
	return errors.Join(c.applyDeliveries(ctx, shards[0]), workers.Wait())
}

// applyRows takes one partition at a time. There is only one, unless an operator has added more.
func (c *Cursor) applyRows(ctx context.Context, deliveries []*plan.Delivery) error {
	byPartition := map[topic.Partition][]*plan.Delivery{}
	for _, d := range deliveries {
		byPartition[d.Record.GetPartition()] = append(byPartition[d.Record.GetPartition()], d)
	}
	for partition, deliveries := range byPartition {
		if _, err := c.GetOffset(partition); err != nil {
			return err
		}
		if err := c.rows.applyDeliveries(ctx, c.checkpoints[partition], deliveries); err != nil {
			return err
		}
	}
	return nil
}
