package writedb

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"freshet.test/freshet/connect/event"
)

// Entry is an event to append to the outbox.
type Entry struct {
	ID            event.ID
	Aggregate     event.Aggregate
	Type          string
	SchemaVersion int
	Data          []byte
	Traceparent   string
}

const appendCall = `freshet.append_events($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`

// FormatStampJoin returns a join that adds the columns version and occurred_at of an event from its aggregate's latest append. Its
// arguments are SQL expressions. laterEventCount counts the aggregate's later events; if it is null, so are both columns.
func FormatStampJoin(aggregateType, id, laterEventCount string) string {
	return fmt.Sprintf(` left join lateral (
		select version - %[3]s as version, occurred_at - %[3]s * interval '1 microsecond' as occurred_at
		from freshet.aggregate_versions where aggregatetype = %[1]s and aggregateid = %[2]s offset 0) as stamp on true`,
		aggregateType, id, laterEventCount)
}

// Append is one statement that assigns versions to entries and inserts them. It locks their aggregates in key order.
type Append struct {
	SQL  string
	Args []any

	// For each entry: the 1-based index of its aggregate in the result arrays, and the number of that aggregate's later entries.
	aggregateIndexes, laterEventCounts []int32
}

// NewAppend returns the statement for entries.
func NewAppend(entries []Entry) Append {
	entryCount := len(entries)
	byAggregate := make([]int, entryCount)
	for i := range byAggregate {
		byAggregate[i] = i
	}
	slices.SortFunc(byAggregate, func(i, j int) int {
		a, b := entries[i].Aggregate, entries[j].Aggregate
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.ID, b.ID), cmp.Compare(j, i)) // the last event first
	})

	var counterTypes, counterIDs []string
	var eventCounts []int32
	aggregateIndexes, laterEventCounts := make([]int32, entryCount), make([]int32, entryCount)
	for k, i := range byAggregate {
		if a := entries[i].Aggregate; k == 0 || a != entries[byAggregate[k-1]].Aggregate {
			counterTypes, counterIDs, eventCounts = append(counterTypes, a.Type), append(counterIDs, a.ID), append(eventCounts, 0)
		}
		aggregateIndexes[i], laterEventCounts[i] = int32(len(eventCounts)), eventCounts[len(eventCounts)-1]
		eventCounts[len(eventCounts)-1]++
	}

	ids, schemaVersions, data := make([][16]byte, entryCount), make([]int32, entryCount), make([][]byte, entryCount)
	aggregateTypes, aggregateIDs, types, traceparents := make([]string, entryCount), make([]string, entryCount), make([]string, entryCount), make([]string, entryCount)
	for i, e := range entries {
		ids[i], schemaVersions[i], data[i] = e.ID, int32(e.SchemaVersion), e.Data
		aggregateTypes[i], aggregateIDs[i], types[i], traceparents[i] = e.Aggregate.Type, e.Aggregate.ID, e.Type, e.Traceparent
	}

	return Append{SQL: `select versions, times from ` + appendCall, aggregateIndexes: aggregateIndexes, laterEventCounts: laterEventCounts, Args: []any{
		counterTypes, counterIDs, eventCounts, ids, aggregateTypes, aggregateIDs, types, schemaVersions, data, traceparents, aggregateIndexes, laterEventCounts,
	}}
}

// ScanStamps returns a stamp for each entry from the statement's result row.
func (a Append) ScanStamps(row pgx.Row) ([]event.Stamp, error) {
	var versions []int64
	var times []time.Time
	if err := row.Scan(&versions, &times); err != nil {
		return nil, err
	}
	return a.buildStamps(versions, times), nil
}

// QueryStamps runs the statement through database/sql. Arrays travel as text, since drivers differ in the slices that they take.
func (a Append) QueryStamps(ctx context.Context, tx *sql.Tx) ([]event.Stamp, error) {
	types, args := typeMaps.Get().(*pgtype.Map), make([]any, len(a.Args))
	defer typeMaps.Put(types)
	for i, arg := range a.Args {
		oid := uint32(pgtype.TextArrayOID)
		switch arg.(type) {
		case []int32:
			oid = pgtype.Int4ArrayOID
		case [][16]byte:
			oid = pgtype.UUIDArrayOID
		}
		text, err := types.Encode(oid, pgtype.TextFormatCode, arg, nil)
		if err != nil {
			return nil, err
		}
		args[i] = string(text)
	}
	// The text of a time would depend on the session's DateStyle.
	var versions, micros []int64
	if err := tx.QueryRowContext(ctx, `select versions, array(select (extract(epoch from unnest(times)) * 1000000)::bigint) from `+appendCall, args...).
		Scan(types.SQLScanner(&versions), types.SQLScanner(&micros)); err != nil {
		return nil, err
	}
	times := make([]time.Time, len(micros))
	for i, value := range micros {
		times[i] = time.UnixMicro(value)
	}
	return a.buildStamps(versions, times), nil
}

// typeMaps exists because a map is not safe for concurrent use, and caches its plans.
var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

func (a Append) buildStamps(versions []int64, times []time.Time) []event.Stamp {
	stamps := make([]event.Stamp, len(a.aggregateIndexes))
	for i, index := range a.aggregateIndexes {
		stamps[i] = event.Stamp{
			Version:    versions[index-1] - int64(a.laterEventCounts[i]),
			OccurredAt: times[index-1].Add(-time.Duration(a.laterEventCounts[i]) * time.Microsecond).UTC(),
		}
	}
	return stamps
}
