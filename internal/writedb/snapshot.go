package writedb

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// SnapshotQuery reads the current state of one aggregate type from the user's tables. Each read is one short statement.
type SnapshotQuery struct {
	IDType IDType
	// Columns are the names of the query's columns.
	Columns []string

	pool          *pgxpool.Pool
	aggregateType string
	subquery      string // the user's query as a subquery named s
}

// NewSnapshotQuery takes a query that has one row for each aggregate, with its id in the column id.
func NewSnapshotQuery(ctx context.Context, pool *pgxpool.Pool, aggregateType, query string) (*SnapshotQuery, error) {
	q := &SnapshotQuery{pool: pool, aggregateType: aggregateType, subquery: "(" + strings.TrimRight(query, "; \t\r\n") + "\n) as s"}
	err := postgres.RunBatch(ctx, pool, func(batch *pgx.Batch) {
		// With a type modifier of -1, a cast to char(n) does not truncate the id.
		batch.Queue(`
			select format_type(coalesce(nullif(typbasetype, 0), t.oid), -1), array(select json_object_keys(to_json(nulls.*)))
			from (select s.* from (select) as one left join (select * from ` + q.subquery + ` limit 0) as s on true) as nulls
			join pg_type t on t.oid = pg_typeof(nulls.id)`).
			QueryRow(func(row pgx.Row) error { return row.Scan(&q.IDType, &q.Columns) })
	})
	if postgres.IsPermissionDenied(err) {
		err = fmt.Errorf("%w; the projector must see every row: grant select on the table to freshet_projector, "+
			"and bypass row-level security with BYPASSRLS or a view of the table's owner", err)
	}
	return q, err
}

// CountRows counts the aggregates that have a row.
func (q *SnapshotQuery) CountRows(ctx context.Context) (rowCount int64, err error) {
	err = q.pool.QueryRow(ctx, `select count(*) from `+q.subquery).Scan(&rowCount)
	return rowCount, err
}

// IDScan returns a page of ids, and the cursor of the next page, which is nil after the last. after is nil for the first page.
type IDScan func(ctx context.Context, after *string, limit int) (ids []string, next *string, err error)

// ListScans returns scans that together list every aggregate: first those that have a row, then those that have events and no row.
func (q *SnapshotQuery) ListScans() []IDScan { return []IDScan{q.scanRows, q.scanDeletedIDs} }

func (q *SnapshotQuery) scanRows(ctx context.Context, after *string, limit int) ([]string, *string, error) {
	from := "$1::text is null"
	if after != nil {
		from = "s.id > $1::text::" + string(q.IDType)
	}
	return q.queryIDs(ctx, `select s.id::text, true from `+q.subquery+` where `+from+` order by s.id limit $2`, after, limit)
}

func (q *SnapshotQuery) scanDeletedIDs(ctx context.Context, after *string, limit int) ([]string, *string, error) {
	const page = ` from freshet.aggregate_versions v where aggregatetype = $3 and aggregateid > coalesce($1, '') order by aggregateid limit $2`
	ids, next, err := q.queryIDs(ctx, `select aggregateid, not exists (select from `+q.subquery+` where `+q.formatIDCondition("v.aggregateid")+` offset 0)`+page,
		after, limit, q.aggregateType)
	if postgres.IsDataError(err) {
		// An id in this page is no value of the id column's type. Listing an aggregate in both scans is harmless.
		return q.queryIDs(ctx, `select aggregateid, true`+page, after, limit, q.aggregateType)
	}
	return ids, next, err
}

// formatIDCondition compares under the collation of the user's column, which its index has. It also compares the text, so that a
// row matches only one aggregate id: 7, and not 007.
func (q *SnapshotQuery) formatIDCondition(idExpression string) string {
	return fmt.Sprintf(`s.id = (select %[1]s collate "default")::%[2]s and s.id::text collate "C" = %[1]s`, idExpression, q.IDType)
}

func (q *SnapshotQuery) queryIDs(ctx context.Context, sql string, args ...any) (ids []string, next *string, err error) {
	err = postgres.RunBatch(ctx, q.pool, func(batch *pgx.Batch) {
		postgres.QueueCheckPrimary(batch)
		batch.Queue(sql, args...).Query(func(rows pgx.Rows) error {
			var id string
			var isIncluded bool
			_, err := pgx.ForEachRow(rows, []any{&id, &isIncluded}, func() error {
				if next = &id; isIncluded {
					ids = append(ids, id)
				}
				return nil
			})
			return err
		})
	})
	return ids, next, err
}

// Snapshot is an aggregate's row in the write model, and the stamp of the last event that the row includes.
type Snapshot struct {
	ID string
	event.Stamp
	// Row is its row as JSON, or nil if it has none. It is valid only during the call that receives it.
	Row []byte
}

// LoadSnapshots calls visit with the snapshot of each of ids, in order. One statement reads both rows and versions, so they are
// consistent.
func (q *SnapshotQuery) LoadSnapshots(ctx context.Context, ids []string, visit func(Snapshot) error) error {
	// A NULL key matches no row, and avoids a cast that may fail.
	keys := make([]pgtype.Text, len(ids))
	for i, id := range ids {
		keys[i] = pgtype.Text{String: id, Valid: q.IDType.CanonicalizeID(id) == id}
	}
	return postgres.RunBatch(ctx, q.pool, func(batch *pgx.Batch) {
		postgres.QueueCheckPrimary(batch)
		batch.Queue(`
			select given.id, coalesce(v.version, 0), v.occurred_at, (select to_json(s.*)::text from `+q.subquery+` where `+q.formatIDCondition("given.key")+`)
			from unnest($2::text[], $3::text[]) as given (id, key)
			left join freshet.aggregate_versions v on v.aggregatetype = $1 and v.aggregateid = given.id`,
			q.aggregateType, ids, keys,
		).Query(func(rows pgx.Rows) error {
			for rows.Next() {
				var s Snapshot
				var occurredAt *time.Time
				if err := rows.Scan(&s.ID, &s.Version, &occurredAt, nil); err != nil {
					return err
				}
				if s.Row = rows.RawValues()[3]; occurredAt != nil {
					s.OccurredAt = *occurredAt
				}
				if err := visit(s); err != nil {
					return err
				}
			}
			return rows.Err()
		})
	})
}

// IsValidID reports whether id is a value of the id column's type. An id from a corrupted record may not be.
func (q *SnapshotQuery) IsValidID(ctx context.Context, id string) bool {
	_, err := q.pool.Exec(ctx, `select $1::text::`+string(q.IDType), id)
	return !postgres.IsDataError(err)
}
