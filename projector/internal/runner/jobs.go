package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/build"
	"freshet.test/freshet/projector/internal/job"
	"freshet.test/freshet/projector/internal/model"
	"freshet.test/freshet/projector/internal/verify"
)

const (
	leaseRenewalInterval = 500 * time.Millisecond
	// An attempt that has lasted this long no longer reports the error that interrupted the one before.
	previousErrorRetention = 30 * time.Second
)

func (r *Runner) claimAndStartJobs(ctx, runCtx context.Context) error {
	for {
		claimed, err := readdb.ClaimJob(ctx, r.env.ReadDB, r.env.Definition.Name, r.env.Definition.Version)
		if claimed == nil || err != nil {
			return err
		}
		r.workers.Go(func() { r.runJob(runCtx, *claimed) })
	}
}

// runJob holds the job's lease while it runs, and stores its result.
func (r *Runner) runJob(runCtx context.Context, claimed readdb.Job) {
	log := slog.With("projection", claimed.Projection, "job", claimed.ID, "kind", claimed.Kind)
	log.Info("job started", "attempt", claimed.Attempt)
	j := &job.Job{Env: r.env, ID: claimed.ID, Request: claimed.Request, WakeRunner: r.requestReconcile}
	ctx, cancel := context.WithCancelCause(runCtx)
	var renewal sync.WaitGroup
	renewal.Go(func() { cancel(r.renewLease(ctx, j, claimed)) })
	err := r.dispatchJob(ctx, j, claimed.Kind)
	isInterrupted := err != nil && (ctx.Err() != nil || apply.IsTransient(err))
	cancel(nil)
	renewal.Wait()

	if claimed.Progress = j.GetProgress(); !isInterrupted {
		claimed.Result = j.Result
	}
	switch {
	case isInterrupted:
		claimed.Error = readdb.SanitizeText(err.Error()) // it stays running, so it is claimed again when its lease ends
		log.Warn("job interrupted; it will be resumed", "error", err)
	case err != nil:
		claimed.State, claimed.Error = readdb.JobFailed, readdb.SanitizeText(err.Error())
		log.Error("job failed", "error", err)
	default:
		claimed.State, claimed.Error = readdb.JobDone, ""
		log.Info("job done", "objects", j.Result.AggregateCount, "drift", j.Result.Drift, "reloaded", j.Result.Reloaded)
	}
	if saveErr := readdb.SaveJob(runCtx, r.env.ReadDB, claimed); saveErr != nil && !isInterrupted {
		log.Warn("the job's result was not stored", "error", saveErr)
	}
	if claimed.Kind == readdb.Rebuild {
		r.mu.Lock()
		r.lastRebuildErr = err
		r.mu.Unlock()
		if errors.Is(err, model.ErrDefinition) {
			r.cancel(err)
		}
	}
	r.requestReconcile()
}

// renewLease stores j's progress until ctx ends or the lease is lost.
func (r *Runner) renewLease(ctx context.Context, j *job.Job, claimed readdb.Job) error {
	for startedAt := time.Now(); ctxtime.SleepForDuration(ctx, leaseRenewalInterval) == nil; {
		if claimed.Progress = j.GetProgress(); time.Since(startedAt) > previousErrorRetention {
			claimed.Error = ""
		}
		if err := readdb.SaveJob(ctx, r.env.ReadDB, claimed); errors.Is(err, readdb.ErrJobLeaseLost) {
			return err
		}
	}
	return nil
}

func (r *Runner) dispatchJob(ctx context.Context, j *job.Job, kind readdb.JobKind) error {
	if kind == readdb.Retry { // which does not need the write database
		return verify.RunRetry(ctx, j)
	}
	if err := r.checkSource(ctx); err != nil {
		return err
	}
	switch kind {
	case readdb.Rebuild:
		return build.RunRebuild(ctx, j, r.kafka)
	case readdb.Verify:
		return verify.RunVerification(ctx, j)
	case readdb.Discard:
		return verify.RunDiscard(ctx, j)
	default:
		return fmt.Errorf("unknown job kind %q", kind)
	}
}

// checkSource fails with [readdb.ErrSourceMismatch] unless the two databases belong together.
func (r *Runner) checkSource(ctx context.Context) error {
	writeServer, err := writedb.DescribeServer(ctx, r.env.WriteDB)
	if err != nil {
		return fmt.Errorf("the write database: %w", err)
	}
	generations, err := readdb.ListGenerations(ctx, r.env.ReadDB, "")
	if err != nil {
		return err
	}
	return readdb.CheckSource(generations, writeServer.SourceID)
}
