// Package harness runs the engine without Kafka, for tests that supply their own records.
package harness

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/build"
	"freshet.test/freshet/projector/internal/fold"
	"freshet.test/freshet/projector/internal/job"
	"freshet.test/freshet/projector/internal/model"
	"freshet.test/freshet/projector/internal/plan"
	"freshet.test/freshet/projector/internal/verify"
)

// Harness writes the serving generation of a Go projection.
type Harness struct {
	Env    *apply.Environment
	Writer *apply.Writer
	cursor *apply.Cursor
}

// OpenHarness opens the serving generation, or publishes an empty one. Each topic has partitionCount partitions.
// Env.WriteDB is initially readDB.
func OpenHarness(ctx context.Context, readDB *pgxpool.Pool, spec fold.Spec, partitionCount int) (*Harness, error) {
	projection, err := fold.NewProjection(spec)
	if err != nil {
		return nil, err
	}
	h := &Harness{Env: apply.NewEnvironment(projection, readDB, readDB)}
	if err := pgx.BeginFunc(ctx, readDB, func(tx pgx.Tx) error { return h.openWriter(ctx, tx) }); err != nil {
		return nil, err
	}
	var topics []topic.Metadata
	for _, aggregateType := range h.Env.Definition.AggregateTypes {
		topics = append(topics, topic.Metadata{AggregateType: aggregateType, ID: aggregateType, PartitionCount: partitionCount})
	}
	if err := h.Writer.TrackTopics(ctx, topics); err != nil {
		return nil, err
	}
	return h, h.ReopenCursor(ctx)
}

func (h *Harness) openWriter(ctx context.Context, tx pgx.Tx) error {
	generations, err := readdb.LockGenerations(ctx, tx, h.Env.Definition.Name)
	if err != nil {
		return err
	}
	if serving := readdb.FindServingGeneration(generations); serving != nil {
		if err := build.CheckVersionCompatibility(h.Env.Definition, serving); err != nil {
			return fmt.Errorf("%w: %w", model.ErrDefinition, err)
		}
		h.Writer, err = h.Env.OpenWriter(ctx, tx, *serving)
		return err
	}
	if h.Writer, err = build.CreateGeneration(ctx, &job.Job{Env: h.Env}, tx, writedb.Server{}); err != nil {
		return err
	}
	return readdb.PublishGeneration(ctx, tx, h.Writer.Generation)
}

// ReopenCursor continues from the stored checkpoints, as after a rebalance.
func (h *Harness) ReopenCursor(ctx context.Context) (err error) {
	h.cursor, err = h.Writer.OpenCursor(ctx)
	return err
}

// ApplyRecords gives records their offsets, as a topic would, and applies them as one batch.
func (h *Harness) ApplyRecords(ctx context.Context, records ...plan.Record) error {
	batch, counts := h.Writer.NewBatch(), map[topic.Partition]int64{}
	for _, r := range records {
		offset, err := h.cursor.GetOffset(r.GetPartition())
		if err != nil {
			return err
		}
		r.Offset = offset + counts[r.GetPartition()]
		batch.AddRecord(r)
		counts[r.GetPartition()]++
	}
	return h.cursor.ApplyBatch(ctx, batch)
}

// RunBackfill is the phase of a rebuild that reads the write model.
func (h *Harness) RunBackfill(ctx context.Context) error {
	j := &job.Job{Env: h.Env}
	sources, err := j.OpenSources(ctx)
	if err != nil {
		return err
	}
	return build.RunBackfill(ctx, j, h.Writer, sources, &readdb.BackfillPosition{})
}

// CompareWithWriteModel is one pass of a verification.
func (h *Harness) CompareWithWriteModel(ctx context.Context, shouldRepair bool) (readdb.JobResult, error) {
	j := &job.Job{Env: h.Env}
	sources, err := j.OpenSources(ctx)
	if err == nil {
		_, err = verify.CompareGeneration(ctx, j, h.Writer, sources, shouldRepair)
	}
	return j.Result, err
}

// ListDeadLetters lists the generation's dead letters, oldest first.
func (h *Harness) ListDeadLetters(ctx context.Context) ([]readdb.DeadLetter, error) {
	return readdb.ListDeadLetters(ctx, h.Env.ReadDB, readdb.DeadLetterFilter{Generation: h.Writer.Generation.ID})
}

// DumpRows describes every row that the projection has contributed, by table and key.
func (h *Harness) DumpRows(ctx context.Context) ([]string, error) {
	return h.Writer.Tables.(*fold.Tables).DumpRows(ctx, h.Env.ReadDB)
}
