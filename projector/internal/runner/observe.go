package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/model"
)

// observeState also returns a writer for each generation that needs a consumer and could be opened.
func (r *Runner) observeState(ctx context.Context) (o observation, writers map[int32]*apply.Writer, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	o = observation{
		definition: r.env.Definition, consumers: r.listConsumerStates(), writeServer: r.writeServer.Load(), now: time.Now(), startedAt: r.startedAt,
		hasReconciled: r.hasReconciled, hasCheckedWriteModel: r.hasCheckedWriteModel.Load(),
		openErrors: map[int32]error{}, checkpoints: map[int32][]readdb.Checkpoint{},
	}
	if o.generations, err = r.listGenerations(ctx, o); err != nil {
		return o, nil, err
	}
	writers = map[int32]*apply.Writer{}
	for _, g := range o.generations {
		switch c := o.findConsumer(g); {
		case !o.isWritable(g):
		case c == nil:
			if writers[g.ID], o.openErrors[g.ID] = r.env.OpenWriter(ctx, r.env.ReadDB, g); !errors.Is(o.openErrors[g.ID], model.ErrDefinition) {
				o.err = cmp.Or(o.err, o.openErrors[g.ID])
			}
		case c.damage != nil:
			if o.readDBNow, err = postgres.ReadClock(ctx, r.env.ReadDB); err != nil {
				return o, nil, err
			}
			if o.checkpoints[g.ID], err = readdb.ListCheckpoints(ctx, r.env.ReadDB, g); err != nil {
				return o, nil, err
			}
		}
	}
	// An error here must not keep the consumers and jobs from running, since a rebuild may be what removes its cause.
	if serving := readdb.FindServingGeneration(o.generations); serving != nil {
		o.err = errors.Join(o.err, r.observeOrphans(ctx, &o, *serving))
		if o.definition.MatchesGeneration(*serving) {
			o.err = errors.Join(o.err, r.observeServingGeneration(ctx, &o, *serving))
		}
	}
	return o, writers, nil
}

func (r *Runner) listGenerations(ctx context.Context, o observation) ([]readdb.Generation, error) {
	generations, err := readdb.ListGenerations(ctx, r.env.ReadDB, o.definition.Name)
	if !postgres.IsUndefinedTable(err) || o.writeServer == nil {
		return generations, err
	}
	if err := readdb.ReinstallTables(ctx, r.env.ReadDB, o.writeServer.Deployment); err != nil {
		return nil, fmt.Errorf("the read database lacks Freshet's tables; run freshet migrate: %w", err)
	}
	return readdb.ListGenerations(ctx, r.env.ReadDB, o.definition.Name)
}

// observeOrphans needs a serving generation, since until then the views may still lead to an orphan.
func (r *Runner) observeOrphans(ctx context.Context, o *observation, serving readdb.Generation) (err error) {
	if serving.CreatedAt.Equal(r.orphanFreeSince) {
		return nil
	}
	if o.orphans, err = readdb.ListOrphanedGenerations(ctx, r.env.ReadDB, o.definition.Name); err == nil && len(o.orphans) == 0 {
		r.orphanFreeSince = serving.CreatedAt
	}
	return err
}

func (r *Runner) observeServingGeneration(ctx context.Context, o *observation, serving readdb.Generation) (err error) {
	readDB := r.env.ReadDB
	if o.hasLegacyViews, err = readdb.ExposesEngineTables(ctx, readDB, serving.Projection); err != nil {
		return err
	}
	if o.hasMissingViews, err = readdb.HasMissingViews(ctx, readDB, serving.Projection, o.definition.TableNames); err != nil || o.writeServer == nil {
		return err
	}
	_, isComplete, err := readdb.ReadPruneNumber(ctx, readDB, serving, o.writeServer.PruneNumber)
	if o.isIncomplete = !isComplete; err != nil {
		return err
	}
	if serving.IsConsistentWithStart(o.writeServer.StartedAt) {
		r.restartedServer = nil
		return nil
	}
	if r.restartedServer == nil || !r.restartedServer.StartedAt.Equal(o.writeServer.StartedAt) {
		r.restartedServer = o.writeServer
	}
	o.restartDetectedAt = r.restartedServer.Now
	o.checkpoints[serving.ID], err = readdb.ListCheckpoints(ctx, readDB, serving)
	return err
}
