package verify

import (
	"context"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/job"
)

// RunRetry applies the requested dead letters again.
func RunRetry(ctx context.Context, j *job.Job) error {
	w, letters, err := listRequestedDeadLetters(ctx, j)
	if err != nil {
		return err
	}
	if err := w.PrepareWrites(ctx); err != nil { // the job may start before this process's consumer has
		return err
	}
	return w.RetryDeadLetters(ctx, letters)
}

// RunDiscard deletes the requested dead letters. It skips no event: their aggregates are reloaded from the write
// model, which includes what the events did.
func RunDiscard(ctx context.Context, j *job.Job) error {
	w, letters, err := listRequestedDeadLetters(ctx, j)
	if err != nil {
		return err
	}
	sources, err := j.OpenSources(ctx)
	if err != nil {
		return err
	}
	var aggregates []event.Aggregate
	var eventIDs []string
	for _, letter := range letters {
		if letter.AggregateID != nil {
			aggregates = append(aggregates, event.Aggregate{Type: letter.AggregateType, ID: *letter.AggregateID})
		}
		if letter.EventID != nil {
			eventIDs = append(eventIDs, *letter.EventID)
		}
	}
	if err := SaveRevertedStates(ctx, j, w.Generation, sources, aggregates); err != nil {
		return err
	}
	// A reload covers every other outbox row. The audit would take these for lost, and resend them.
	orphanIDs, err := writedb.FindOrphanRows(ctx, j.Env.WriteDB, eventIDs, aggregates)
	if err != nil {
		return err
	}
	if err := readdb.DiscardOutboxRows(ctx, j.Env.ReadDB, w.Generation.Projection, orphanIDs); err != nil {
		return err
	}
	if j.Result.Reloaded, err = w.ReloadAggregates(ctx, sources, aggregates); err != nil {
		return err
	}
	return readdb.DiscardDeadLetters(ctx, j.Env.ReadDB, w.Generation.Projection, letters)
}

func listRequestedDeadLetters(ctx context.Context, j *job.Job) (*apply.Writer, []readdb.DeadLetter, error) {
	w, err := j.OpenServingWriter(ctx)
	if err != nil || len(j.Request.DeadLetters) == 0 {
		return w, nil, err
	}
	letters, err := readdb.ListDeadLetters(ctx, j.Env.ReadDB, readdb.DeadLetterFilter{Generation: w.Generation.ID, IDs: j.Request.DeadLetters})
	j.Result.AggregateCount = int64(len(letters))
	return w, letters, err
}
