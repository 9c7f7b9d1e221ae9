package readdb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// AggregateState is an aggregate's folded state in a generation, and the stamp of its last event. State is nil if the aggregate
// does not exist.
type AggregateState struct {
	ID string
	event.Stamp
	State  []byte
	Digest Digest
}

// MaxStateBytes bounds the states that one transaction holds in memory, unless it has only one.
const MaxStateBytes = 6 << 20

// ErrStatesTooLarge means that the caller must retry with fewer aggregates.
var ErrStatesTooLarge = errors.New("the aggregates' states are too large for one transaction")

// fitsStateLimit is true for a row if the preceding rows' states total less than MaxStateBytes.
var fitsStateLimit = fmt.Sprint(`coalesce(sum(octet_length(state)) over (rows between unbounded preceding and 1 preceding), 0) < `, MaxStateBytes)

// formatAggregateLookup returns a FROM item that looks up each of the ids $2 of the type $1 by key. Given "= any($2)" on an
// index's second column, the planner may scan the whole type and compare each row with the array.
func (g Generation) formatAggregateLookup(lockingClause string) string {
	return `unnest($2::text[]) as given (id), lateral (
		select * from ` + g.QuoteTable("aggregate_states") + ` where aggregate_type = $1 and aggregate_id = given.id offset 0 ` + lockingClause + `) as a`
}

// QueueLockAggregates locks the states of ids that exist in g, in the order of ids, and calls visit with each. The batch may fail
// with [ErrStatesTooLarge].
func QueueLockAggregates(batch *pgx.Batch, g Generation, aggregateType string, ids []string, visit func(AggregateState)) {
	batch.Queue(`
		select aggregate_id, version, occurred_at, case when fits then state end, fits from (
			select *, `+fitsStateLimit+` as fits from `+g.formatAggregateLookup("for no key update")+`
		) as measured`,
		aggregateType, ids,
	).Query(func(rows pgx.Rows) error {
		var a AggregateState
		var column []byte
		var fits bool
		_, err := pgx.ForEachRow(rows, []any{&a.ID, &a.Version, &a.OccurredAt, &column, &fits}, func() error {
			if !fits {
				return ErrStatesTooLarge
			}
			a.decodeStateColumn(column)
			visit(a)
			return nil
		})
		return err
	})
}

// ListAggregatesAfter returns a page of g's aggregates in key order, which is empty at the end.
func ListAggregatesAfter(ctx context.Context, db postgres.DB, g Generation, aggregateType, after string, limit int) ([]AggregateState, error) {
	return queryAggregates(ctx, db, `
		select * from `+g.QuoteTable("aggregate_states")+` where aggregate_type = $1 and aggregate_id > $2 order by aggregate_id limit $3`,
		aggregateType, after, limit)
}

// queryAggregates returns the first rows of a query on aggregate_states, up to about [MaxStateBytes].
func queryAggregates(ctx context.Context, db postgres.DB, query string, args ...any) ([]AggregateState, error) {
	rows, _ := db.Query(ctx, `
		select aggregate_id, version, occurred_at, state from (select *, `+fitsStateLimit+` as fits from (`+query+`) as page) as measured where fits`,
		args...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (a AggregateState, err error) {
		var column []byte
		err = row.Scan(&a.ID, &a.Version, &a.OccurredAt, &column)
		a.decodeStateColumn(column)
		return a, err
	})
}

// QueueReadStamps returns a map that, once batch has run, has the stamp of each of ids that exists in g.
func QueueReadStamps(batch *pgx.Batch, g Generation, aggregateType string, ids []string) map[string]event.Stamp {
	return queueStampQuery(batch, g.formatAggregateLookup(""), aggregateType, ids)
}

func queueStampQuery(batch *pgx.Batch, fromClause, aggregateType string, ids []string) map[string]event.Stamp {
	stamps := make(map[string]event.Stamp, len(ids))
	batch.Queue(`select aggregate_id, version, occurred_at from `+fromClause, aggregateType, ids).Query(func(rows pgx.Rows) error {
		var id string
		var stamp event.Stamp
		_, err := pgx.ForEachRow(rows, []any{&id, &stamp.Version, &stamp.OccurredAt}, func() error {
			stamps[id] = stamp
			return nil
		})
		return err
	})
	return stamps
}

// CountAggregates returns the number of aggregates in g.
func CountAggregates(ctx context.Context, db postgres.DB, g Generation) (count int64, err error) {
	err = db.QueryRow(ctx, `select count(*) from `+g.QuoteTable("aggregate_states")).Scan(&count)
	return count, err
}

const (
	unnestStates   = `unnest($2::text[]), unnest($3::bigint[]), unnest($4::timestamptz[]), unnest($5::bytea[])`
	setStateClause = ` as s set version = a.version, occurred_at = a.occurred_at, state = a.state from (select ` + unnestStates
)

// toStateColumns returns the array arguments of unnestStates.
func toStateColumns(states []AggregateState) (ids []string, versions []int64, times []time.Time, columns [][]byte) {
	count := len(states)
	ids, versions, times, columns = make([]string, count), make([]int64, count), make([]time.Time, count), make([][]byte, count)
	for i, a := range states {
		ids[i], versions[i], times[i], columns[i] = a.ID, a.Version, a.OccurredAt, a.encodeStateColumn()
	}
	return ids, versions, times, columns
}

// QueueSaveAggregates inserts added and updates changed.
func QueueSaveAggregates(batch *pgx.Batch, g Generation, aggregateType string, added, changed []AggregateState) {
	queueStatement := func(states []AggregateState, sql string) {
		if len(states) > 0 {
			ids, versions, times, columns := toStateColumns(states)
			batch.Queue(sql, aggregateType, ids, versions, times, columns)
		}
	}
	queueStatement(added, `insert into `+g.QuoteTable("aggregate_states")+` (aggregate_type, aggregate_id, version, occurred_at, state) select $1, `+unnestStates)
	queueStatement(changed, `update `+g.QuoteTable("aggregate_states")+setStateClause+`) as a (id, version, occurred_at, state)
		where aggregate_type = $1 and aggregate_id = a.id`)
}

// QueueSwapAggregates is a compare-and-swap for aggregates that the transaction has not read. It fails the batch unless each
// stored state equals its element of from.
func QueueSwapAggregates(batch *pgx.Batch, g Generation, aggregateType string, from, to []AggregateState) {
	if len(from) == 0 {
		return
	}
	ids, versions, times, columns := toStateColumns(to)
	_, oldVersions, oldTimes, oldColumns := toStateColumns(from)
	batch.Queue(`
		with swapped as (
			update `+g.QuoteTable("aggregate_states")+setStateClause+`, unnest($6::bigint[]), unnest($7::timestamptz[]), unnest($8::bytea[]))
				as a (id, version, occurred_at, state, old_version, old_time, old_state)
			where aggregate_type = $1 and aggregate_id = a.id
				and (s.version, s.occurred_at, s.state) is not distinct from (old_version, old_time, old_state) returning 1
		) select freshet.raise_changed('an aggregate') from swapped having count(*) < cardinality($2)`,
		aggregateType, ids, versions, times, columns, oldVersions, oldTimes, oldColumns)
}

// IsInsertConflict reports whether err means that another writer inserted the same aggregate or event first. A new one has no row
// to lock, so only the unique index detects the conflict.
func IsInsertConflict(err error) bool {
	serverErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && postgres.IsUniqueViolation(err) && (serverErr.TableName == "aggregate_states" || serverErr.TableName == "inbox_messages")
}

// ReadAggregates returns the states of ids that exist in g, up to about [MaxStateBytes].
func ReadAggregates(ctx context.Context, db postgres.DB, g Generation, aggregateType string, ids []string) ([]AggregateState, error) {
	return queryAggregates(ctx, db, `select a.* from `+g.formatAggregateLookup(""), aggregateType, ids)
}
