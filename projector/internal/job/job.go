// Package job has the state of a rebuild, verification, retry or discard while it runs.
package job

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/model"
)

// Job is a claimed job. It may run again from the start, or in two processes at once after one was suspended, so each
// of its steps is idempotent.
type Job struct {
	Env     *apply.Environment
	ID      int64
	Request readdb.JobRequest
	Result  readdb.JobResult
	// WakeRunner makes this process's runner reconcile at once.
	WakeRunner func()

	mu               sync.Mutex
	progress         readdb.Progress
	stepStartedAt    time.Time
	initialDoneCount int64
}

// StartStep resets the progress. total is 0 for a step that cannot be measured.
func (j *Job) StartStep(name string, done, total int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.progress, j.stepStartedAt, j.initialDoneCount = readdb.Progress{Step: name, Done: done, Total: total}, time.Now(), done
}

// SetDoneCount advances the current step.
func (j *Job) SetDoneCount(done int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.progress.Done = done
}

// GetProgress returns the current step with an estimate of its remaining time.
func (j *Job) GetProgress() readdb.Progress {
	j.mu.Lock()
	defer j.mu.Unlock()
	p := j.progress
	if advance := p.Done - j.initialDoneCount; advance > 0 && p.Total > 0 {
		p.Total = max(p.Total, p.Done)
		p.SecondsLeft = new(time.Since(j.stepStartedAt).Seconds() * float64(p.Total-p.Done) / float64(advance))
	}
	return p
}

// OpenSources opens the projection's write model. A projection of rows has no aggregates to load, and so no source.
func (j *Job) OpenSources(ctx context.Context) ([]model.SnapshotSource, error) {
	if j.Env.Rows != nil {
		return nil, nil
	}
	return j.Env.Events.OpenSources(ctx, j.Env.WriteDB)
}

// PreferDefect returns err, or the defect of a SQL projection's capture if that is why a source cannot be read.
func (j *Job) PreferDefect(ctx context.Context, err error) error {
	cause := err
	if postgres.IsSchemaMismatch(err) {
		cause = j.Env.Projection.CheckWriteModel(ctx, j.Env.WriteDB)
	}
	if defect, isDefect := errors.AsType[*capture.DefectError](cause); isDefect {
		return fmt.Errorf("%w; apply the projection's file again", defect)
	}
	return err
}

// OpenServingWriter opens the serving generation, which must be of the projection's version.
func (j *Job) OpenServingWriter(ctx context.Context) (*apply.Writer, error) {
	definition := j.Env.Definition
	generations, err := readdb.ListGenerations(ctx, j.Env.ReadDB, definition.Name)
	if err != nil {
		return nil, err
	}
	g := readdb.FindServingGeneration(generations)
	if g == nil || !definition.MatchesGeneration(*g) {
		return nil, fmt.Errorf("no generation of version %d serves", definition.Version)
	}
	j.Result.Generation = g.Schema
	w, err := j.Env.OpenWriter(ctx, j.Env.ReadDB, *g)
	if errors.Is(err, model.ErrDefinition) { // not wrapped, which would stop the process
		return nil, fmt.Errorf("%s is damaged, and freshet rebuild %s replaces it: %s", g.Schema, definition.Name, err.Error())
	}
	return w, err
}
