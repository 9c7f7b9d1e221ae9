package runner

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/apply"
)

// executeAction runs its statements under ctx, and the consumers and jobs that it starts under runCtx.
func (r *Runner) executeAction(ctx, runCtx context.Context, a action, w *apply.Writer) (err error) {
	readDB, definition := r.env.ReadDB, r.env.Definition
	switch a.kind {
	case stopConsumer:
		r.removeConsumer(a.generation.ID)
	case startConsumer:
		r.addConsumer(runCtx, w)
	case markServing:
		r.consumers[a.generation.ID].writer.IsServing.Store(true) // only this goroutine writes the map
	case saveDamage:
		return readdb.SaveFailure(ctx, readDB, a.generation, readdb.SanitizeText(a.damage.Error()))
	case retireGeneration:
		return readdb.RetireGeneration(ctx, readDB, a.generation)
	case saveHeartbeat:
		return errors.Join(postgres.TerminateStalledWriters(ctx, readDB), readdb.SaveProjectorHeartbeat(ctx, readDB, definition.Name, definition.Version))
	case requestJob:
		return r.requestAutomaticJob(ctx, a.jobKind, a.request)
	case claimJobs:
		return r.claimAndStartJobs(ctx, runCtx)
	case upgradeViews:
		err = postgres.RunInTransaction(ctx, readDB, func(tx pgx.Tx) error { return republishViews(ctx, tx, definition.Name) })
	case dropGeneration:
		err = readdb.DropGeneration(ctx, readDB, a.generation)
	}
	if postgres.IsContention(err) {
		return nil // a reader holds a lock, and the next reconciliation tries again
	}
	return err
}

func (r *Runner) requestAutomaticJob(ctx context.Context, kind readdb.JobKind, request readdb.JobRequest) error {
	d := r.env.Definition
	isQueued, err := readdb.RequestAutomaticJob(ctx, r.env.ReadDB, d.Name, d.Version, kind, request, time.Since(r.startedAt))
	if isQueued {
		slog.Info("job requested", "projection", d.Name, "kind", kind, "cause", request.Cause)
		if kind == readdb.Rebuild {
			r.env.Metrics.RecordHealings(ctx, "rebuild", 1)
		}
	}
	return err
}

// republishViews replaces the views of format version 1.
func republishViews(ctx context.Context, tx pgx.Tx, projection string) error {
	generations, err := readdb.LockGenerations(ctx, tx, projection)
	serving := readdb.FindServingGeneration(generations)
	if serving == nil {
		return err
	}
	if _, err := tx.Exec(ctx, `set local lock_timeout = '50ms'`); err != nil {
		return err
	}
	if err := readdb.EnablePolicies(ctx, tx, *serving); err != nil {
		return err
	}
	return readdb.PublishGeneration(ctx, tx, *serving)
}
