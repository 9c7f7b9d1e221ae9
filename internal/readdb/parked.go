package readdb

import (
	"context"
	"regexp"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// ParkReason is why a record is parked. All but [Gap] make it a dead letter.
type ParkReason string

// The reasons for parking.
const (
	Gap        ParkReason = "gap"        // it waits for an earlier version
	Unreadable ParkReason = "unreadable" // it is not a valid envelope
	Failed     ParkReason = "failed"     // the projection or its tables reject it
	Conflict   ParkReason = "conflict"   // another event with its version was applied
)

// Record is a Kafka record, byte for byte.
type Record struct {
	AggregateType           string
	Partition               int32
	Offset                  int64
	Key, Value, Traceparent []byte
}

// ParkedRecord is a record that cannot be applied yet. Fields that could not be decoded are zero.
type ParkedRecord struct {
	Record
	// Identity is the same for every copy of the record, so that a redelivery parks nothing new.
	Identity    event.ID
	Reason      ParkReason
	Error       string
	AggregateID string
	EventID     event.ID
	Version     int64
}

// QueueFindParked calls visit with each of ids that has parked records, and whether one of them is a conflict.
func QueueFindParked(batch *pgx.Batch, g Generation, aggregateType string, ids []string, visit func(id string, hasConflict bool)) {
	batch.Queue(`
		select id, exists (
			select from freshet.parked where generation = $1 and aggregate_type = $2 and aggregate_id = a.id and reason = 'conflict')
		from unnest($3::text[]) as a (id)
		where exists (select from freshet.parked where generation = $1)
			and exists (select from freshet.parked where generation = $1 and aggregate_type = $2 and aggregate_id = a.id offset 0)`,
		g.ID, aggregateType, ids,
	).Query(func(rows pgx.Rows) error {
		var id string
		var hasConflict bool
		_, err := pgx.ForEachRow(rows, []any{&id, &hasConflict}, func() error {
			visit(id, hasConflict)
			return nil
		})
		return err
	})
}

// QueueExpectNoneParked fails the batch if one of ids has a parked record. Queue it once their rows are locked.
func QueueExpectNoneParked(batch *pgx.Batch, g Generation, aggregateType string, ids []string) {
	batch.Queue(`
		select freshet.raise_changed('an aggregate') from unnest($3::text[]) as a (id)
		where exists (select from freshet.parked where generation = $1 and aggregate_type = $2 and aggregate_id = a.id offset 0)`,
		g.ID, aggregateType, ids)
}

// eventIDPattern finds the id in an envelope that was truncated, or quoted by a converter.
var eventIDPattern = regexp.MustCompile(`eventId\W+([0-9a-f]{8}-[0-9a-f-]{27})`)

// QueueParkRecord stores a record, or replaces the copy that is parked already. It skips a record that was discarded, and an
// unreadable one that is parked from another offset.
func QueueParkRecord(batch *pgx.Batch, g Generation, p ParkedRecord) {
	if p.EventID == (event.ID{}) {
		if match := eventIDPattern.FindSubmatch(p.Value); match != nil {
			_ = p.EventID.UnmarshalText(match[1]) // it stays zero if that is no UUID
		}
	}
	batch.Queue(`
		insert into freshet.parked (generation, identity, reason, error, aggregate_type, aggregate_id, event_id, version,
			partition, kafka_offset, key, value, traceparent)
		select $1::int, uuid_send($2) || int4send($1), $3::text, $4::text, $5::text, nullif($6::text, ''),
			nullif($7::uuid, '00000000-0000-0000-0000-000000000000'), nullif($8::bigint, 0), $9::int, $10::bigint, $11::bytea, $12::bytea, $13::bytea
		where exists (select from freshet.parked where identity = uuid_send($2) || int4send($1))
			or not exists (
				select from (values ('outbox_row', $7), (case $3 when 'unreadable' then $3 else 'event' end, $7), ('unreadable', $2)) as given (kind, id),
					lateral (select from freshet.discarded where projection = $14 and kind = given.kind and id = given.id offset 0) as found)
			and not exists (
				select from freshet.parked
				where $3 = 'unreadable' and event_id = $7 and generation + 0 = $1 and (key, value) is not distinct from ($11, $12))
		on conflict (identity) do update set
			(reason, error, aggregate_id, version, partition, kafka_offset, key, value) = (
				excluded.reason, excluded.error, excluded.aggregate_id, excluded.version,
				excluded.partition, excluded.kafka_offset, excluded.key, excluded.value)`,
		g.ID, [16]byte(p.Identity), string(p.Reason), p.Error, p.AggregateType, p.AggregateID, [16]byte(p.EventID), p.Version,
		p.Partition, p.Offset, p.Key, p.Value, p.Traceparent, g.Projection)
}

// In this package, "generation + 0" prevents the planner from using parked_by_aggregate, whose estimated cost equals that of
// parked_by_event while the table is empty.

// QueueUnparkEvents deletes the parked copies of the applied events ids.
func QueueUnparkEvents(batch *pgx.Batch, g Generation, ids []event.ID) {
	if len(ids) > 0 {
		batch.Queue(`delete from freshet.parked where generation + 0 = $1 and event_id = any($2)`, g.ID, toUUIDArray(ids))
	}
}

// ListParkedAggregates returns g's aggregates that have a parked event.
func ListParkedAggregates(ctx context.Context, db postgres.DB, g Generation) ([]event.Aggregate, error) {
	rows, _ := db.Query(ctx, `select distinct aggregate_type, aggregate_id from freshet.parked where generation = $1 and version is not null`, g.ID)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[event.Aggregate])
}

// QueueReadUnblocked calls visit with the next parked events of each of aggregates whose gap has closed, in version order and up
// to about maxBytes.
func QueueReadUnblocked(batch *pgx.Batch, g Generation, aggregates []event.Aggregate, maxBytes int, visit func(Record)) {
	types, ids := toAggregateColumns(aggregates)
	const parkedOfAggregate = `freshet.parked where generation = $1 and aggregate_type = a.aggregate_type and aggregate_id = a.aggregate_id`
	batch.Queue(`
		select aggregate_type, partition, kafka_offset, key, value, traceparent from (
			select p.*, sum(length(p.value)) over (rows between unbounded preceding and 1 preceding) as bytes_before
			from unnest($2::text[], $3::text[]) as given (type, id)
			join `+g.QuoteTable("aggregate_states")+` a on a.aggregate_type = given.type and a.aggregate_id = given.id
			cross join lateral (select * from `+parkedOfAggregate+` and reason = 'gap' order by version limit 1000) as p
			where exists (select from `+parkedOfAggregate+` and reason = 'gap' and version <= a.version + 1 offset 0)
				and not exists (select from `+parkedOfAggregate+` and reason = 'conflict' offset 0)
		) as due where coalesce(bytes_before, 0) < $4`,
		g.ID, types, ids, maxBytes,
	).Query(func(rows pgx.Rows) error {
		return forEachRecord(rows, visit)
	})
}

func forEachRecord(rows pgx.Rows, visit func(Record)) error {
	var r Record
	_, err := pgx.ForEachRow(rows, []any{&r.AggregateType, &r.Partition, &r.Offset, &r.Key, &r.Value, &r.Traceparent}, func() error {
		visit(r)
		return nil
	})
	return err
}

// QueueUnparkAggregates deletes all parked events of aggregates that are being reloaded. It keeps unreadable records, which may
// belong to other aggregates.
func QueueUnparkAggregates(batch *pgx.Batch, g Generation, aggregateType string, ids []string) {
	if len(ids) > 0 {
		batch.Queue(`
			delete from freshet.parked using unnest($3::text[]) as given (id)
			where generation = $1 and aggregate_type = $2 and aggregate_id = given.id and version is not null`,
			g.ID, aggregateType, ids)
	}
}

// QueueReadParkedEvents returns two subsets of ids that are filled once batch has run: the events that g has parked, and the
// events whose outbox row was discarded.
func QueueReadParkedEvents(batch *pgx.Batch, g Generation, ids []event.ID) (parked, discarded map[event.ID]bool) {
	parked, discarded = map[event.ID]bool{}, map[event.ID]bool{}
	batch.Queue(`
		select event_id, false from freshet.parked where generation + 0 = $1 and event_id = any($2)
			and exists (select from freshet.parked where generation = $1)
		union all select id, true from freshet.discarded where projection = $3 and kind = 'outbox_row' and id = any($2)
			and exists (select from freshet.discarded where projection = $3 and kind = 'outbox_row')`, g.ID, toUUIDArray(ids), g.Projection,
	).Query(func(rows pgx.Rows) error {
		var id pgtype.UUID
		var isDiscarded bool
		_, err := pgx.ForEachRow(rows, []any{&id, &isDiscarded}, func() error {
			if isDiscarded {
				discarded[id.Bytes] = true
			} else {
				parked[id.Bytes] = true
			}
			return nil
		})
		return err
	})
	return parked, discarded
}

// ParkedSummary counts what the serving generations have parked. A time is nil when its count is 0.
type ParkedSummary struct {
	DeadLetters, Conflicts int64
	OldestDeadLetter       *time.Time
	// Gaps is the number of aggregates that wait for a missing event and have no dead letter.
	Gaps      int64
	OldestGap *time.Time
}

// SummarizeParkedRecords counts what the serving generations have parked.
func SummarizeParkedRecords(ctx context.Context, db postgres.DB) (s ParkedSummary, err error) {
	err = db.QueryRow(ctx, `
		select coalesce(sum(dead), 0)::bigint, coalesce(sum(conflicts), 0)::bigint, min(since) filter (where dead > 0),
			count(*) filter (where dead = 0), min(since) filter (where dead = 0)
		from (
			select count(*) filter (where reason <> 'gap') as dead, count(*) filter (where reason = 'conflict') as conflicts, min(parked_at) as since
			from freshet.parked where generation in (select id from freshet.generations where state = 'serving')
			group by generation, aggregate_type, aggregate_id
		) as aggregates`).Scan(&s.DeadLetters, &s.Conflicts, &s.OldestDeadLetter, &s.Gaps, &s.OldestGap)
	return s, err
}

// QueueReadGapVersions returns a map that, once batch has run, has the highest version parked as a gap for each of ids.
func QueueReadGapVersions(batch *pgx.Batch, g Generation, aggregateType string, ids []string) map[string]int64 {
	versions := map[string]int64{}
	batch.Queue(`
		select given.id, gap.version from unnest($3::text[]) as given (id), lateral (
			select version from freshet.parked where generation = $1 and aggregate_type = $2 and aggregate_id = given.id and reason = 'gap'
			order by version desc limit 1) as gap
		where exists (select from freshet.parked where generation = $1)`, g.ID, aggregateType, ids,
	).Query(func(rows pgx.Rows) error {
		var id string
		var version int64
		_, err := pgx.ForEachRow(rows, []any{&id, &version}, func() error {
			versions[id] = version
			return nil
		})
		return err
	})
	return versions
}
