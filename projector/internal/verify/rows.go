package verify

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/job"
)

const (
	fingerprintPollInterval = 500 * time.Millisecond
	reconcileRetryDelay     = 2 * time.Second
	attemptRetryDelay       = 70 * time.Millisecond
	// Under traffic the outbox is pruned between two snapshots now and then. If it always is, the generation is incomplete.
	maxDivergedAttempts = 100
)

// Freshness waits for a reconciliation, so that does not queue behind verifications.
var verificationLimiter, reconcileLimiter = apply.NewLimiter(), apply.NewLimiter()

// compareRows adds the differences in a generation that reads rows to j.Result. With shouldRepair it corrects those of the mirrors.
func compareRows(ctx context.Context, j *job.Job, g readdb.Generation, shouldRepair bool) error {
	for divergedCount := 0; ; {
		j.StartStep("comparing", 0, 0)
		result := j.Result
		comparison := sourceComparison{env: j.Env, generation: g, result: &result, shouldRepair: shouldRepair}
		switch err := verificationLimiter.RunLimited(ctx, func() error { return comparison.runAttempt(ctx) }); {
		case errors.Is(err, errCorrectionPending):
			j.StartStep("waiting for a correction of the mirrors to be applied", 0, 0)
		case errors.Is(err, errSnapshotsDiverged) && divergedCount < maxDivergedAttempts:
			divergedCount++
		default:
			j.Result = result
			return j.PreferDefect(ctx, err)
		}
		if err := ctxtime.SleepForDuration(ctx, attemptRetryDelay); err != nil {
			return err
		}
	}
}

// ReconcileSources corrects g's mirrors whenever a source has had a change that triggers do not see, until ctx ends.
func ReconcileSources(ctx context.Context, env *apply.Environment, g readdb.Generation) {
	var lastMessage string
	for delay := time.Duration(0); ctxtime.SleepForDuration(ctx, delay) == nil; {
		switch err := reconcileIfChanged(ctx, env, g); {
		case err == nil, errors.Is(err, errCorrectionPending):
			delay, lastMessage = fingerprintPollInterval, ""
		case errors.Is(err, errSnapshotsDiverged):
			delay = attemptRetryDelay
		default:
			if delay = reconcileRetryDelay; err.Error() != lastMessage && ctx.Err() == nil {
				slog.Warn("the source tables cannot be compared with their mirrors", "generation", g.Schema, "error", err)
			}
			lastMessage = err.Error()
		}
	}
}

func reconcileIfChanged(ctx context.Context, env *apply.Environment, g readdb.Generation) error {
	fingerprints, err := capture.ReadFingerprints(ctx, env.WriteDB, g.Projection, g.Version)
	if err != nil || fingerprints == nil {
		return err
	}
	state, err := readdb.ReadRowsState(ctx, env.ReadDB, g)
	if err != nil || !state.Correction.IsApplied || slices.Equal(fingerprints, state.Fingerprints) {
		return err
	}
	if err := reconcileLimiter.RunLimited(ctx, func() error { return sourceComparison{env: env, generation: g}.runAttempt(ctx) }); err != nil {
		return err
	}
	slog.Info("compared the source tables that changed outside capture with their mirrors", "generation", g.Schema)
	env.Metrics.RecordHealings(ctx, "repair", 1)
	return nil
}
