package build

import (
	"context"
	"fmt"
	"slices"
	"time"

	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

const (
	maxOffsetAge        = time.Second
	catchUpPollInterval = 20 * time.Millisecond
	maxBadRecords       = 1000
)

// waitForCatchUp waits until the consumers have read what Kafka held at most [maxOffsetAge] ago.
func (b *builder) waitForCatchUp(ctx context.Context) error {
	const step = "catching up"
	for {
		topics, err := b.kafka.ReadOffsets(ctx, b.writer.Generation.AggregateTypes)
		if err != nil {
			return err
		}
		for readAt := time.Now(); time.Since(readAt) < maxOffsetAge; {
			checkpoints, err := b.listCheckpoints(ctx, b.env.ReadDB)
			if err != nil {
				return err
			}
			lag := b.writer.Generation.ComputeLag(checkpoints, topics)
			if lag == 0 {
				return nil
			}
			if progress := b.job.GetProgress(); progress.Step != step || lag > progress.Total {
				b.job.StartStep(step, 0, lag)
			} else {
				b.job.SetDoneCount(progress.Total - lag)
			}
			if err := ctxtime.SleepForDuration(ctx, catchUpPollInterval); err != nil {
				return err
			}
		}
	}
}

// listCheckpoints fails if the generation has been dropped, or lost in a restore.
func (b *builder) listCheckpoints(ctx context.Context, db postgres.DB) ([]readdb.Checkpoint, error) {
	checkpoints, err := readdb.ListCheckpoints(ctx, db, b.writer.Generation)
	if err == nil && len(checkpoints) == 0 {
		err = fmt.Errorf("%w: %s has no checkpoints", readdb.ErrJobLeaseLost, b.writer.Generation.Schema)
	}
	return checkpoints, err
}

// collectBadRecords adds the generation's dead letters to the job's result.
func (b *builder) collectBadRecords(ctx context.Context) error {
	letters, err := readdb.ListDeadLetters(ctx, b.env.ReadDB, readdb.DeadLetterFilter{Generation: b.writer.Generation.ID, Limit: maxBadRecords})
	for _, l := range letters {
		description := fmt.Sprintf("%s, partition %d, offset %d: %s", l.AggregateType, l.Partition, l.Offset, l.Error)
		if result := &b.job.Result; len(result.BadRecords) < maxBadRecords && !slices.Contains(result.BadRecords, description) {
			result.BadRecords = append(result.BadRecords, description)
		}
	}
	return err
}
