package writedb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/txid"
)

// Row is an event that the outbox still holds. One that was not written by Append has version 0.
//
// It may instead be the records of one transaction in a page of freshet.captured_rows. Version then counts them, and OccurredAt
// is that of the last.
type Row struct {
	ID        event.ID
	Aggregate event.Aggregate
	event.Stamp
	Transaction txid.ID

	ctid       pgtype.TID
	recordTIDs []pgtype.TID
}

// IsTransaction reports whether r is from freshet.captured_rows.
func (r *Row) IsTransaction() bool { return r.recordTIDs != nil }

// Page is a range of outbox rows, oldest first.
type Page struct {
	Rows []Row
	// Now is the write database's clock after the rows were read, and so after they had committed.
	Now         time.Time
	PruneNumber int64
	SourceID    string
}

// PageRequest selects up to Limit rows.
type PageRequest struct {
	// After is nil for the first page.
	After        *Row
	SkippedTypes []string
	Limit        int
	// MayWrite is true if the role is not read-only. A read-only server is then a former primary after a failover.
	MayWrite bool
}

// ReadPage fails on a server that may lack the latest commits, and under row-level security, since an empty page means that no
// event is missing. With MayWrite it also repairs the triggers that detect removed rows, which increases the prune number.
func ReadPage(ctx context.Context, pool *pgxpool.Pool, request PageRequest) (page Page, err error) {
	from, fromID := pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true}, [16]byte{}
	if request.After != nil {
		from, fromID = pgtype.Timestamptz{Time: request.After.OccurredAt, Valid: true}, request.After.ID
	}
	err = postgres.RunBatch(ctx, pool, func(batch *pgx.Batch) {
		queueAuditChecks(batch, request.MayWrite)
		batch.Queue(`
			select id, aggregatetype, aggregateid, coalesce(version, 0), occurred_at, ctid from public.outbox
			where (occurred_at, id) > ($1, $2) and aggregatetype <> all(coalesce($4::text[], '{}'))
			order by occurred_at, id limit $3`, from, fromID, request.Limit, request.SkippedTypes,
		).Query(func(rows pgx.Rows) error {
			var row Row
			page.Rows = make([]Row, 0, min(request.Limit, 1024))
			var id pgtype.UUID
			_, err := pgx.ForEachRow(rows, []any{&id, &row.Aggregate.Type, &row.Aggregate.ID, &row.Version, &row.OccurredAt, &row.ctid}, func() error {
				row.ID = id.Bytes
				page.Rows = append(page.Rows, row)
				return nil
			})
			return err
		})
		if request.MayWrite {
			batch.Queue(`select freshet.install_outbox_triggers()`)
		}
		queueReadPageFooter(batch, &page)
	})
	return page, err
}

func queueAuditChecks(batch *pgx.Batch, mayWrite bool) {
	if mayWrite {
		postgres.QueueCheckWritable(batch)
	} else {
		postgres.QueueCheckPrimary(batch)
	}
	postgres.QueueCheckRowSecurity(batch)
}

func queueReadPageFooter(batch *pgx.Batch, page *Page) {
	batch.Queue(`select clock_timestamp(), number, source_id from freshet.prunes join freshet.deployment using (singleton) where singleton = true`).
		QueryRow(func(row pgx.Row) error { return row.Scan(&page.Now, &page.PruneNumber, &page.SourceID) })
}

// deleteRows also compares the id, since a ctid may have been vacuumed and reused after the row was read.
const deleteRows = `delete from public.outbox o using unnest($1::tid[], $2::uuid[]) as given (tid, id) where o.ctid = given.tid and o.id = given.id`

func toRowLocations(rows []Row) (pgtype.FlatArray[pgtype.TID], pgtype.FlatArray[pgtype.UUID]) {
	tids, ids := make([]pgtype.TID, len(rows)), make([]pgtype.UUID, len(rows))
	for i, row := range rows {
		tids[i], ids[i] = row.ctid, pgtype.UUID{Bytes: row.ID, Valid: true}
	}
	return tids, ids
}

// queueMarkPrune identifies the transaction's deletes as a prune to the triggers that detect removed rows.
func queueMarkPrune(batch *pgx.Batch, number int64) {
	batch.Queue(`update freshet.prunes set number = greatest(number, $1) where singleton = true`, number)
}

// PruneRows deletes rows of one page that every read model has applied, under a number that the read database has stored already.
func PruneRows(ctx context.Context, pool *pgxpool.Pool, rows []Row, number int64) error {
	return postgres.RunBatch(ctx, pool, func(batch *pgx.Batch) {
		batch.Queue(`set local synchronous_commit = off`) // a prune that a crash rolls back is repeated
		if queueMarkPrune(batch, number); len(rows) > 0 && rows[0].IsTransaction() {
			queueDeleteTransactions(batch, rows)
			return
		}
		tids, ids := toRowLocations(rows)
		batch.Queue(deleteRows, tids, ids)
	})
}

// ResendRows deletes rows of one page and inserts them again, unchanged, so that Debezium sends them once more.
func ResendRows(ctx context.Context, pool *pgxpool.Pool, rows []Row) error {
	if len(rows) > 0 && rows[0].IsTransaction() {
		return resendTransactions(ctx, pool, rows)
	}
	tids, ids := toRowLocations(rows)
	return postgres.RunBatch(ctx, pool, func(batch *pgx.Batch) {
		batch.Queue(`with lost as (`+deleteRows+` returning o.*) insert into public.outbox table lost`, tids, ids)
	})
}

// ReadPayloadDigests returns the SHA-256 of the payload of each of rows that the outbox still holds.
func ReadPayloadDigests(ctx context.Context, pool *pgxpool.Pool, rows []Row) (map[event.ID][]byte, error) {
	tids, _ := toRowLocations(rows)
	digests := map[event.ID][]byte{}
	return digests, postgres.RunBatch(ctx, pool, func(batch *pgx.Batch) {
		batch.Queue(`select id, sha256(convert_to(payload, 'UTF8')) from public.outbox where ctid = any($1::tid[])`, tids).Query(func(rows pgx.Rows) error {
			var id pgtype.UUID
			var digest []byte
			_, err := pgx.ForEachRow(rows, []any{&id, &digest}, func() error {
				digests[id.Bytes] = digest
				return nil
			})
			return err
		})
	})
}

// FindOrphanRows returns the ids of the outbox rows that have one of eventIDs or aggregates, and that are not in their
// aggregate's history, as when they were inserted manually. No snapshot of the write model includes such a row.
func FindOrphanRows(ctx context.Context, pool *pgxpool.Pool, eventIDs []string, aggregates []event.Aggregate) (ids []event.ID, err error) {
	keys := make([]string, len(aggregates))
	for i, aggregate := range aggregates {
		keys[i] = aggregate.Type + "/" + aggregate.ID
	}
	err = postgres.RunInTransaction(ctx, pool, func(tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, `
			select id from public.outbox as o
			where (id in (select unnest($1::text[])::uuid) or aggregatetype || '/' || aggregateid in (select unnest($2::text[]))) and not exists (
				select from freshet.aggregate_versions as v
				where v.aggregatetype = o.aggregatetype and v.aggregateid = o.aggregateid and v.version >= o.version and v.occurred_at >= o.occurred_at)`,
			eventIDs, keys)
		ids, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (event.ID, error) {
			var id pgtype.UUID
			err := row.Scan(&id)
			return id.Bytes, err
		})
		return err
	})
	return ids, err
}
