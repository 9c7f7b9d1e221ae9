package build

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/job"
	"freshet.test/freshet/projector/internal/model"
)

// CheckVersionCompatibility fails if a projector of definition must not run while serving, which may be nil, serves.
func CheckVersionCompatibility(definition model.Definition, serving *readdb.Generation) error {
	switch {
	case serving == nil:
		return nil
	case serving.Version > definition.Version:
		return fmt.Errorf("it has Version %d, and version %d is serving; to go back, ship this code under a higher Version", definition.Version, serving.Version)
	case serving.Version == definition.Version && !definition.MatchesGeneration(*serving):
		return fmt.Errorf("its Schema or a state type has changed, but its Version is still %d; raise it", definition.Version)
	default:
		return nil
	}
}

// findOrCreateGeneration opens j's generation, and retires any other that was being built.
func findOrCreateGeneration(ctx context.Context, j *job.Job, writeServer writedb.Server) (w *apply.Writer, err error) {
	definition := j.Env.Definition
	err = postgres.RunInTransaction(ctx, j.Env.ReadDB, func(tx pgx.Tx) error {
		generations, err := readdb.LockGenerations(ctx, tx, definition.Name)
		if err != nil {
			return err
		}
		if err := CheckVersionCompatibility(definition, readdb.FindServingGeneration(generations)); err != nil {
			return err
		}
		for _, g := range generations {
			if g.Version > definition.Version && g.State == readdb.Building {
				return fmt.Errorf("version %d is being built", g.Version)
			}
			_, isComplete, err := readdb.ReadPruneNumber(ctx, tx, g, writeServer.PruneNumber)
			if err != nil {
				return err
			}
			if g.Job == j.ID && g.State != readdb.Retired && definition.MatchesGeneration(g) && isComplete {
				w, err = j.Env.OpenWriter(ctx, tx, g)
				return err
			}
			if g.State == readdb.Building {
				if err := readdb.RetireGeneration(ctx, tx, g); err != nil {
					return err
				}
			}
		}
		if w, err = CreateGeneration(ctx, j, tx, writeServer); err != nil {
			return err
		}
		// Nothing is built yet, so this ends the job. At the cutover the same error only postpones it.
		if err = readdb.CheckDependents(ctx, tx, w.Generation); errors.Is(err, readdb.ErrDependentObjects) {
			return errors.New(err.Error())
		}
		return err
	})
	return w, err
}

// CreateGeneration creates an empty generation that belongs to j, and opens it.
func CreateGeneration(ctx context.Context, j *job.Job, tx pgx.Tx, writeServer writedb.Server) (*apply.Writer, error) {
	d := j.Env.Definition
	g, err := readdb.CreateGeneration(ctx, tx, readdb.Generation{
		Projection: d.Name, Version: d.Version, Fingerprint: d.Fingerprint, AggregateTypes: d.AggregateTypes, Job: j.ID,
		SourceID: writeServer.SourceID, Deployment: writeServer.Deployment,
	}, d.Schema)
	if err == nil && j.Env.Rows != nil {
		if err := j.Env.Rows.CreateTables(ctx, tx, g); err != nil {
			return nil, fmt.Errorf("creating the views: %w", err)
		}
	}
	if postgres.IsPermissionDenied(err) {
		return nil, fmt.Errorf("creating a generation; freshet migrate grants the right: %w", err)
	} else if err != nil {
		return nil, apply.WrapUnlessTransient(fmt.Errorf("its Schema: %w", err))
	}
	return j.Env.OpenWriter(ctx, tx, g)
}

// registerGeneration enters the audit and stores the starting offsets, both before the write model is read. An event
// that the snapshots miss is then still to come from Kafka, and stays in the outbox until it has.
func (b *builder) registerGeneration(ctx context.Context) (*readdb.BackfillPosition, error) {
	g, readDB := b.writer.Generation, b.env.ReadDB
	writeServer, err := writedb.DescribeServer(ctx, b.env.WriteDB)
	if err != nil {
		return nil, err
	}
	topics, err := b.kafka.ReadOffsets(ctx, g.AggregateTypes)
	if err != nil {
		return nil, err
	}
	for _, t := range topics {
		startOffsets := t.End
		if b.job.Request.FromKafka {
			startOffsets = t.First
			if partition := slices.IndexFunc(t.First, func(offset int64) bool { return offset > 0 }); partition >= 0 {
				return nil, fmt.Errorf("the history of %s has expired: partition %d starts at offset %d; rebuild from state instead",
					t.AggregateType, partition, t.First[partition])
			}
		}
		if err := readdb.TrackTopic(ctx, readDB, g, t.Metadata, startOffsets); err != nil {
			return nil, err
		}
	}
	// One prune may be in progress that does not know of this generation. Its rows were read before it existed.
	if err := postgres.RunBatch(ctx, readDB, func(batch *pgx.Batch) { readdb.QueueRaisePruneNumber(batch, g, writeServer.PruneNumber+1) }); err != nil {
		return nil, err
	}
	position := &readdb.BackfillPosition{WriteStart: writeServer.StartedAt}
	return position, postgres.RunInTransaction(ctx, readDB, func(tx pgx.Tx) (err error) {
		if !b.job.Request.FromKafka && !g.ReadsRows() {
			// Sorting a full table once is far cheaper than maintaining its indexes row by row.
			if position.Indexes, err = readdb.DropSecondaryIndexes(ctx, tx, g); err != nil {
				return err
			}
		}
		return readdb.SaveBackfillPosition(ctx, tx, g, *position, false)
	})
}
