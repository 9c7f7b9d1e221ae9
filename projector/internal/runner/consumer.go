package runner

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/verify"
)

const (
	initialRetryDelay = 100 * time.Millisecond
	maxRetryDelay     = 2 * time.Second
)

// consumer feeds one generation.
type consumer struct {
	writer *apply.Writer
	cancel context.CancelFunc
	state  consumerState // guarded by Runner.mu
}

type consumerState struct {
	generation readdb.Generation
	isServing  bool
	// err is why the consumer is not reading. After damage it has stopped for good.
	err, damage error
	damagedAt   time.Time
}

func (r *Runner) listConsumerStates() (states []consumerState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.consumers {
		c.state.isServing = c.writer.IsServing.Load()
		states = append(states, c.state)
	}
	return states
}

func (r *Runner) addConsumer(runCtx context.Context, w *apply.Writer) {
	ctx, cancel := context.WithCancel(runCtx)
	c := &consumer{w, cancel, consumerState{generation: w.Generation, err: errors.New("it is joining its consumer group")}}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.consumers[w.Generation.ID] = c
	r.workers.Go(func() { r.runConsumer(ctx, c) })
}

func (r *Runner) removeConsumer(generationID int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.consumers[generationID].cancel()
	delete(r.consumers, generationID)
}

// stopDamagedConsumer stops the consumer of g, if there is one, so that neither freshness nor a token passes the damage.
func (r *Runner) stopDamagedConsumer(g readdb.Generation, damage error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.consumers[g.ID]; c != nil && c.state.damage == nil {
		slog.Error("the generation is damaged, and this projector stops writing it", "generation", g.Schema, "error", damage)
		c.state.err, c.state.damage, c.state.damagedAt = damage, damage, time.Now()
		c.cancel()
	}
}

// runConsumer handles every failure alike: it leaves the group, so that others can take over, and starts again from
// the checkpoints.
func (r *Runner) runConsumer(ctx context.Context, c *consumer) {
	setError := func(err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		c.state.err = cmp.Or(c.state.damage, err)
	}
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.MaxInterval = initialRetryDelay, maxRetryDelay
	for isPrepared := false; ; {
		startedAt := time.Now()
		var err error
		if !isPrepared {
			err = r.prepareConsumer(ctx, c.writer)
		}
		if isPrepared = err == nil; isPrepared {
			err = r.kafka.ConsumeRecords(ctx, c.writer, func() { setError(nil) })
		}
		if ctx.Err() != nil {
			return
		}
		setError(err)
		postgres.ResetPoolIfReadOnly(r.env.ReadDB, err)
		slog.Warn("the consumer failed; it restarts from the checkpoints", "generation", c.writer.Generation.Schema, "error", err)
		if _, isFromDatabase := errors.AsType[*pgconn.PgError](err); isFromDatabase && !postgres.IsContention(err) {
			// If this fails too, the monitor sees the outage itself.
			_ = readdb.SaveFailure(ctx, r.env.ReadDB, c.writer.Generation, readdb.SanitizeText(err.Error()))
		}
		if time.Since(startedAt) > 5*maxRetryDelay {
			delays.Reset()
		}
		if ctxtime.SleepForDuration(ctx, delays.NextBackOff()) != nil {
			return
		}
	}
}

// prepareConsumer makes the checks that precede w's first write, and then starts its background tasks.
func (r *Runner) prepareConsumer(ctx context.Context, w *apply.Writer) error {
	if err := w.PrepareWrites(ctx); err != nil {
		return err
	}
	startTask := func(name string, task func() error) {
		r.workers.Go(func() {
			err := task()
			for apply.IsTransient(err) && ctxtime.SleepForDuration(ctx, maxRetryDelay) == nil {
				err = task()
			}
			if err != nil && ctx.Err() == nil {
				slog.Warn("a background task failed", "task", name, "generation", w.Generation.Schema, "error", err)
			}
		})
	}
	if w.Generation.ReadsRows() {
		r.workers.Go(func() { verify.ReconcileSources(ctx, r.env, w.Generation) })
		return nil
	}
	// A new process may have new code, so deploying a fix is enough.
	startTask("retry dead letters", func() error {
		letters, err := readdb.ListDeadLetters(ctx, r.env.ReadDB, readdb.DeadLetterFilter{Generation: w.Generation.ID})
		if err != nil {
			return err
		}
		return w.RetryDeadLetters(ctx, slices.DeleteFunc(letters, func(l readdb.DeadLetter) bool { return l.Reason != readdb.Failed }))
	})
	startTask("maintain tables", func() error { return w.Tables.RunBackgroundTask(ctx, r.env.ReadDB) })
	return nil
}
