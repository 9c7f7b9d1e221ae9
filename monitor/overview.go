package monitor

import (
	"context"
	"slices"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/internal/readdb"
)

// Overview is a snapshot of a watcher's in-memory state.
type Overview struct {
	Status
	Now          time.Time
	Name         event.Deployment
	StartCommand provision.StartCommand
	Directory    provision.StackDirectory
	Types        []string
	// PartitionCount is the total over all aggregate types. Each partition receives one heartbeat record per second.
	PartitionCount int
	// IsUnused is true if no event has ever been written, and no table is captured.
	IsUnused bool
	Rates    Rates
	// History covers the last hour, or the time since the watcher started, oldest first.
	History []Sample
}

// GetOverview returns the current state without querying a server.
func (w *Watcher) GetOverview() Overview {
	overview := Overview{Status: w.GetStatus(), Now: time.Now(), Name: w.pipeline.Name, StartCommand: w.pipeline.startCommand, Directory: w.pipeline.directory}
	w.mu.Lock()
	defer w.mu.Unlock()
	write := w.latest.write
	for _, t := range write.types {
		overview.PartitionCount += t.Partitions
	}
	overview.Types, overview.IsUnused = w.latest.listAggregateTypes(), write.err == nil && write.PruneNumber == 0 && write.OldestRowAt == nil && len(write.definitions) == 0
	overview.Rates, overview.History = w.history.current.Rates, slices.Clone(w.history.samples)
	return overview
}

// ListOldestDeadLetters returns up to limit dead letters, each with the first previewBytes of its value.
func (w *Watcher) ListOldestDeadLetters(ctx context.Context, limit, previewBytes int) ([]readdb.DeadLetterPreview, error) {
	if err := w.lookupLimiter.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer w.lookupLimiter.Release(1)
	return readdb.ListDeadLetterPreviews(ctx, w.pipeline.Read, limit, previewBytes)
}
