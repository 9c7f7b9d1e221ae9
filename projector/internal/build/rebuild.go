// Package build builds a generation beside the serving one: it backfills from the write model, catches up with Kafka,
// and cuts over.
package build

import (
	"context"
	"errors"
	"fmt"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/job"
	"freshet.test/freshet/projector/internal/model"
	"freshet.test/freshet/projector/internal/verify"
)

// OffsetReader reads the offsets of the topics of aggregateTypes.
type OffsetReader interface {
	ReadOffsets(ctx context.Context, aggregateTypes []string) ([]topic.Offsets, error)
}

// builder builds the generation of writer.
type builder struct {
	job     *job.Job
	env     *apply.Environment
	kafka   OffsetReader
	writer  *apply.Writer
	sources []model.SnapshotSource
}

// RunRebuild builds a generation and makes it the serving one. It resumes wherever an earlier attempt stopped.
func RunRebuild(ctx context.Context, j *job.Job, kafka OffsetReader) error {
	if j.Env.Rows != nil && j.Request.FromKafka {
		return errors.New("the topic has only the recent changes of a SQL projection's tables; rebuild from state instead")
	}
	sources, err := j.OpenSources(ctx)
	if errors.Is(err, model.ErrDefinition) {
		return errors.New(err.Error()) // the write model changed under a running process, which keeps applying events
	} else if err != nil {
		return err
	}
	writeServer, err := writedb.DescribeServer(ctx, j.Env.WriteDB)
	if err != nil {
		return fmt.Errorf("the write database: %w", err)
	}
	w, err := findOrCreateGeneration(ctx, j, writeServer)
	if err != nil {
		return err
	}
	if j.Result.Generation = w.Generation.Schema; w.Generation.State == readdb.Serving {
		return nil
	}
	err = (&builder{j, j.Env, kafka, w, sources}).runPhases(ctx)
	if err != nil && ctx.Err() == nil && !apply.IsTransient(err) {
		// An abandoned generation would keep the outbox from being pruned.
		return errors.Join(err, readdb.RetireGeneration(ctx, j.Env.ReadDB, w.Generation))
	}
	return err
}

func (b *builder) runPhases(ctx context.Context) (err error) {
	g, result := b.writer.Generation, &b.job.Result
	position := g.BackfillPosition
	if position == nil {
		if position, err = b.registerGeneration(ctx); err != nil {
			return err
		}
	}
	if !g.IsBackfilled && !b.job.Request.FromKafka {
		if g.ReadsRows() {
			b.job.StartStep("waiting for the backfills of other projections", 0, 0)
			err = b.job.PreferDefect(ctx, backfillLimiter.RunLimited(ctx, func() error { return b.backfillRows(ctx) }))
		} else {
			err = RunBackfill(ctx, b.job, b.writer, b.sources, position)
		}
		if err != nil {
			return err
		}
	}
	if err := readdb.SaveBackfillPosition(ctx, b.env.ReadDB, g, *position, true); err != nil {
		return err
	}
	b.job.WakeRunner() // which starts this process's consumer
	if err := b.waitForCatchUp(ctx); err != nil {
		return err
	}
	if b.job.Request.FromKafka {
		// Kafka never had the rows that are older than the outbox, nor the repairs.
		if err := b.collectBadRecords(ctx); err != nil {
			return err
		}
		if _, err := verify.CompareGeneration(ctx, b.job, b.writer, b.sources, true); err != nil {
			return err
		}
		result.Drift, result.Differences, result.NotCompared = 0, nil, 0
	}
	if !g.ReadsRows() {
		if result.AggregateCount, err = readdb.CountAggregates(ctx, b.env.ReadDB, g); err != nil {
			return err
		}
	}
	return b.runCutover(ctx)
}
