package readdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// DeadLetter describes a parked record that no earlier event will release. Fields that could not be decoded are nil.
type DeadLetter struct {
	ID            int64      `json:"id"`
	Projection    string     `json:"projection"`
	Reason        ParkReason `json:"reason"`
	Error         string     `json:"error"`
	AggregateType string     `json:"aggregateType"`
	AggregateID   *string    `json:"aggregateId"`
	EventID       *string    `json:"eventId"`
	Version       *int64     `json:"version"`
	Partition     int32      `json:"partition"`
	Offset        int64      `json:"offset"`
	ParkedAt      time.Time  `json:"parkedAt"`
	Traceparent   []byte     `json:"-"`
	// Waiting is the number of its aggregate's later events that are parked as gaps.
	Waiting int64 `json:"waiting"`
}

// DeadLetterFilter restricts a list by each nonzero field.
type DeadLetterFilter struct {
	// Generation is a generation's id, or 0 for every serving generation.
	Generation int32
	IDs        []int64
	Aggregate  event.Aggregate
	Limit      int
}

// ListDeadLetters returns the dead letters that match filter, oldest first.
func ListDeadLetters(ctx context.Context, db postgres.DB, filter DeadLetterFilter) ([]DeadLetter, error) {
	rows, _ := db.Query(ctx, `
		select p.id, g.projection, reason, error, aggregate_type, aggregate_id, event_id::text, p.version, partition, kafka_offset,
			parked_at, traceparent, (
				select count(*) from freshet.parked w
				where (w.generation, w.aggregate_type, w.aggregate_id, w.reason) = (p.generation, p.aggregate_type, p.aggregate_id, 'gap')
					and w.version > coalesce(p.version, 0))
		from freshet.parked p join freshet.generations g on g.id = p.generation
		where reason <> 'gap' and (g.id = $1 or $1 = 0 and g.state = 'serving') and ($2::bigint[] is null or p.id = any($2))
			and ($3 = '' or aggregate_type = $3 and aggregate_id = $4)
		order by p.id limit nullif($5, 0)`,
		pgx.QueryExecModeCacheDescribe, filter.Generation, filter.IDs, filter.Aggregate.Type, filter.Aggregate.ID, filter.Limit)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[DeadLetter])
}

// DeadLetterPreview is a dead letter with a prefix of its record's value.
type DeadLetterPreview struct {
	DeadLetter
	Head []byte
	// Size is the length of the full value in bytes.
	Size int64
}

// ListDeadLetterPreviews returns the oldest dead letters, up to limit, with up to maxBytes of each value.
func ListDeadLetterPreviews(ctx context.Context, db postgres.DB, limit, maxBytes int) ([]DeadLetterPreview, error) {
	letters, err := ListDeadLetters(ctx, db, DeadLetterFilter{Limit: limit})
	if err != nil {
		return nil, err
	}
	previews, ids := make([]DeadLetterPreview, len(letters)), make([]int64, len(letters))
	for i, letter := range letters {
		previews[i].DeadLetter, ids[i] = letter, letter.ID
	}
	rows, _ := db.Query(ctx, `
		select n - 1, substring(value for $2), coalesce(length(value), 0)
		from unnest($1::bigint[]) with ordinality as given (id, n) join freshet.parked using (id)`, ids, maxBytes)
	var i, size int64
	var prefix []byte
	_, err = pgx.ForEachRow(rows, []any{&i, &prefix, &size}, func() error {
		previews[i].Head, previews[i].Size = prefix, size
		return nil
	})
	return previews, err
}

// ReadParkedRecords returns the records of the freshet.parked rows ids, oldest first.
func ReadParkedRecords(ctx context.Context, db postgres.DB, ids []int64) (records []Record, err error) {
	rows, _ := db.Query(ctx, `
		select aggregate_type, partition, kafka_offset, key, value, traceparent from freshet.parked where id = any($1) order by id`, ids)
	err = forEachRecord(rows, func(r Record) { records = append(records, r) })
	return records, err
}

// FindCorruptedEvents takes the SHA-256 of each event's payload. It returns the events that g has parked, but
// never with that digest.
func FindCorruptedEvents(ctx context.Context, pool *pgxpool.Pool, g Generation, digests map[event.ID][]byte) (corrupted []event.ID, err error) {
	var ids []event.ID
	var orderedDigests [][]byte
	for id, digest := range digests {
		ids, orderedDigests = append(ids, id), append(orderedDigests, digest)
	}
	err = postgres.RunBatch(ctx, pool, func(batch *pgx.Batch) {
		batch.Queue(`
			select id from unnest($2::uuid[], $3::bytea[]) as given (id, digest) where (
				select bool_and(sha256(value) is distinct from digest)
				from freshet.parked where generation + 0 = $1 and event_id = given.id)`, g.ID, toUUIDArray(ids), orderedDigests,
		).Query(func(rows pgx.Rows) error {
			return forEachID(rows, func(id event.ID) { corrupted = append(corrupted, id) })
		})
	})
	return corrupted, err
}

// QueueDeleteObsoleteDeadLetters deletes the corrupted copies of events that g has applied, and corrupted heartbeat records, which
// carry no data. Those stay for 5 s, so that the status shows a persistent fault.
func QueueDeleteObsoleteDeadLetters(batch *pgx.Batch, g Generation) {
	batch.Queue(`
		delete from freshet.parked as p where generation = $1 and reason in ('unreadable', 'failed') and (
			exists (select from `+g.QuoteTable("inbox_messages")+` where event_id = p.event_id offset 0)
			or (key = $2 or position('"' || $2 || '"' in key) > 0) and parked_at not between now() - interval '5 s' and clock_timestamp())`,
		g.ID, []byte(event.MarkType))
}
