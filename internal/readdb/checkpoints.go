package readdb

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/topic"
)

// ErrCheckpointConflict means that a checkpoint differs from the value that its consumer expects: the partition was reassigned to
// another projector, a commit succeeded without an acknowledgement, or the database was restored.
var ErrCheckpointConflict = errors.New("checkpoint conflict: the stored topic_id or next_offset differs from the expected one")

// Checkpoint is the offset at which a generation resumes consuming one partition.
type Checkpoint struct {
	AggregateType string
	Partition     int32
	TopicID       string
	NextOffset    int64
	MovedAt       time.Time
	// Watermark is the time of the latest heartbeat record before NextOffset, on the write database's clock, or 1970 if there is
	// none.
	Watermark time.Time
}

// TrackTopic gives g one checkpoint for each partition of a topic. Those of an earlier topic of the same name
// are replaced. A new checkpoint starts at its partition's element of startOffsets.
func TrackTopic(ctx context.Context, db postgres.DB, g Generation, t topic.Metadata, startOffsets []int64) error {
	if _, err := db.Exec(ctx, `delete from freshet.checkpoints where generation = $1 and aggregate_type = $2 and topic_id <> $3`,
		g.ID, t.AggregateType, t.ID); err != nil {
		return err
	}
	// The query excludes existing rows, since ON CONFLICT would wait for a transaction that updates them.
	_, err := db.Exec(ctx, `
		insert into freshet.checkpoints (generation, aggregate_type, partition, topic_id, next_offset)
		select $1, $2, n - 1, $3, start from unnest($4::bigint[]) with ordinality as p (start, n)
		where not exists (select from freshet.checkpoints where generation = $1 and aggregate_type = $2 and partition = n - 1)
			and exists (select from freshet.generations where id = $1 and state <> 'retired')
		on conflict do nothing`,
		g.ID, t.AggregateType, t.ID, startOffsets)
	return err
}

// ListCheckpoints returns g's checkpoints.
func ListCheckpoints(ctx context.Context, db postgres.DB, g Generation) ([]Checkpoint, error) {
	return queryCheckpoints(ctx, db, g, "")
}

// LockCheckpoints returns g's checkpoints, and blocks g's writers until tx ends.
func LockCheckpoints(ctx context.Context, tx postgres.DB, g Generation) ([]Checkpoint, error) {
	return queryCheckpoints(ctx, tx, g, "for update")
}

func queryCheckpoints(ctx context.Context, db postgres.DB, g Generation, lockingClause string) ([]Checkpoint, error) {
	rows, _ := db.Query(ctx, `
		select aggregate_type, partition, topic_id, next_offset, moved_at, coalesce(marked_at, 'epoch') from freshet.checkpoints
		where generation = $1 order by aggregate_type, partition `+lockingClause, g.ID)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Checkpoint])
}

// QueueMoveCheckpoint locks a checkpoint and sets it to nextOffset, or fails the batch with [ErrCheckpointConflict] if it differs
// from expected. watermark is the time of the latest heartbeat record between the two offsets, or nil.
func QueueMoveCheckpoint(batch *pgx.Batch, g Generation, expected Checkpoint, nextOffset int64, watermark *time.Time) {
	batch.Queue(`
		with moved as (
			update freshet.checkpoints set next_offset = $6, moved_at = now(), marked_at = coalesce($7, marked_at)
			where generation = $1 and aggregate_type = $2 and partition = $3 and topic_id = $4 and next_offset = $5 returning 1
		) select freshet.raise_changed('a checkpoint') where not exists (select from moved)`,
		g.ID, expected.AggregateType, expected.Partition, expected.TopicID, expected.NextOffset, nextOffset, watermark,
	).Fn = func(results pgx.BatchResults) error {
		_, err := results.Exec()
		if postgres.IsSerializationFailure(err) {
			return ErrCheckpointConflict
		}
		return err
	}
}

// HasWatermarkAfter reports whether every partition of every serving generation has passed a heartbeat record from after t, which
// is on the write database's clock.
func HasWatermarkAfter(ctx context.Context, db postgres.DB, t time.Time) (hasPassed bool, err error) {
	err = db.QueryRow(ctx, `
		select coalesce(bool_and(coalesce(c.marked_at > $1, false)), false)
		from freshet.generations g left join freshet.checkpoints c on c.generation = g.id
		where g.state = 'serving'`, t).Scan(&hasPassed)
	return hasPassed, err
}

// ComputeWatermarks returns, for each aggregate type, the time of the latest heartbeat record that all its partitions have passed.
func ComputeWatermarks(checkpoints []Checkpoint) map[string]time.Time {
	watermarks := map[string]time.Time{}
	for _, c := range checkpoints {
		if earliest, seen := watermarks[c.AggregateType]; !seen || c.Watermark.Before(earliest) {
			watermarks[c.AggregateType] = c.Watermark
		}
	}
	return watermarks
}

// FindCheckpoint returns a partition's checkpoint, or the zero value.
func FindCheckpoint(checkpoints []Checkpoint, aggregateType string, partition int32) Checkpoint {
	if i := slices.IndexFunc(checkpoints, func(c Checkpoint) bool { return c.AggregateType == aggregateType && c.Partition == partition }); i >= 0 {
		return checkpoints[i]
	}
	return Checkpoint{}
}

// CountUnread returns the number of records after c in a partition whose offset range is [first, end).
func (c Checkpoint) CountUnread(topicID string, first, end int64) int64 {
	if topicID == c.TopicID {
		first = max(first, c.NextOffset)
	}
	return max(0, end-first)
}

// ComputeLag counts the records in g's topics that come after its checkpoints.
func (g Generation) ComputeLag(checkpoints []Checkpoint, topics []topic.Offsets) (recordCount int64) {
	for _, t := range topics {
		if slices.Contains(g.AggregateTypes, t.AggregateType) {
			for partition := range int32(t.PartitionCount) {
				recordCount += FindCheckpoint(checkpoints, t.AggregateType, partition).CountUnread(t.ID, t.First[partition], t.End[partition])
			}
		}
	}
	return recordCount
}
