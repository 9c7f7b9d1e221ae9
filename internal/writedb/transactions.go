package writedb

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/txid"
)

// freshet.captured_rows has no index, which would slow every writer. So the audit pages through it by ctid, and no row ever moves.
const (
	transactionPageRecords = 20_000
	transactionPageBlocks  = 16_384
)

var (
	errRowsMoved   = errors.New("freshet.captured_rows was rewritten during the scan")
	errForeignRows = errors.New("freshet.captured_rows has transaction ids of another server, as after pg_restore; the auditor deletes them, and all read models are rebuilt")
)

// TransactionScan reads freshet.captured_rows page by page. Its zero value is before the first page.
type TransactionScan struct {
	// Snapshot precedes the first page, so the scan returns each of its transactions that has not been pruned.
	Snapshot txid.Snapshot
	// ServerStart is when the write database started.
	ServerStart time.Time
	IsDone      bool

	after                pgtype.TID
	fileNode, blockCount uint32
}

// ReadPage returns a [Row] for each transaction with records in the next range of the table, oldest first. A transaction may span
// pages. mayWrite is as in [PageRequest].
func (s *TransactionScan) ReadPage(ctx context.Context, pool *pgxpool.Pool, mayWrite bool) (page Page, err error) {
	var foreignTIDs []pgtype.TID
	isFirst, recordCount := !s.after.Valid, 0
	s.after.Valid = true
	end := pgtype.TID{BlockNumber: s.after.BlockNumber + transactionPageBlocks, Valid: true}
	err = postgres.RunBatch(ctx, pool, func(batch *pgx.Batch) {
		queueAuditChecks(batch, mayWrite)
		if isFirst {
			s.queueStart(batch)
		}
		// Only a serial TID range scan returns rows in the order of their ctids.
		batch.Queue(`select set_config('enable_tidscan', 'on', true), set_config('max_parallel_workers_per_gather', '0', true)`)
		batch.Queue(`
			select ctid, transaction_id, started_at, occurred_at, transaction_id >= (select pg_snapshot_xmax(pg_current_snapshot()))
			from freshet.captured_rows where ctid > $1 and ctid < $2 limit $3`, s.after, end, transactionPageRecords,
		).Query(func(rows pgx.Rows) error {
			var number uint64
			var startedAt, occurredAt time.Time
			var isForeign bool
			indexes := map[txid.ID]int{}
			_, err := pgx.ForEachRow(rows, []any{&s.after, &number, &startedAt, &occurredAt, &isForeign}, func() error {
				if recordCount++; isForeign {
					foreignTIDs = append(foreignTIDs, s.after)
				}
				id := txid.ID{Number: number, StartMicros: startedAt.UnixMicro()}
				i, isKnown := indexes[id]
				if !isKnown {
					i, indexes[id], page.Rows = len(page.Rows), len(page.Rows), append(page.Rows, newTransactionRow(id))
				}
				page.Rows[i].addRecord(s.after, occurredAt)
				return nil
			})
			return err
		})
		batch.Queue(`select pg_relation_filenode('freshet.captured_rows')`).QueryRow(func(row pgx.Row) error {
			var fileNode uint32
			if err := row.Scan(&fileNode); err != nil || fileNode == s.fileNode {
				return err
			}
			return errRowsMoved
		})
		queueReadPageFooter(batch, &page)
	})
	if err == nil && len(foreignTIDs) > 0 {
		if mayWrite { // this is no prune, so it makes every generation incomplete
			err = postgres.RunBatch(ctx, pool, func(batch *pgx.Batch) {
				batch.Queue(`delete from freshet.captured_rows where ctid = any($1)`, foreignTIDs)
			})
		}
		return page, cmp.Or(err, errForeignRows)
	}
	if recordCount < transactionPageRecords {
		s.after = end
	}
	s.IsDone = s.after.BlockNumber >= s.blockCount
	slices.SortFunc(page.Rows, func(a, b Row) int { return a.OccurredAt.Compare(b.OccurredAt) })
	return page, err
}

func (s *TransactionScan) queueStart(batch *pgx.Batch) {
	batch.Queue(`
		select pg_current_snapshot()::text, clock_timestamp(), pg_postmaster_start_time(), pg_relation_filenode('freshet.captured_rows'),
			pg_relation_size('freshet.captured_rows') / current_setting('block_size')::int`,
	).QueryRow(func(row pgx.Row) (err error) {
		if err = row.Scan(&s.Snapshot.Text, &s.Snapshot.TakenAt, &s.ServerStart, &s.fileNode, &s.blockCount); err == nil {
			s.Snapshot, err = txid.ParseSnapshot(s.Snapshot.Text, s.Snapshot.TakenAt)
		}
		return err
	})
}

func newTransactionRow(id txid.ID) Row {
	row := Row{Transaction: id, Aggregate: event.Aggregate{Type: event.RowsType, ID: strconv.FormatUint(id.Number, 10)}}
	binary.BigEndian.PutUint64(row.ID[:], id.Number)
	binary.BigEndian.PutUint64(row.ID[8:], uint64(id.StartMicros))
	return row
}

func (r *Row) addRecord(tid pgtype.TID, occurredAt time.Time) {
	if r.recordTIDs, r.Version = append(r.recordTIDs, tid), r.Version+1; occurredAt.After(r.OccurredAt) {
		r.OccurredAt = occurredAt
	}
}

// givenRecords selects the rows of [toRecordLocations]. It also compares the transaction, since a ctid may have been vacuumed and
// reused after the row was read.
const givenRecords = ` unnest($1::tid[], $2::xid8[]) as given (tid, number) where r.ctid = given.tid and r.transaction_id = given.number`

func toRecordLocations(transactions []Row) (tids pgtype.FlatArray[pgtype.TID], numbers []uint64) {
	for _, row := range transactions {
		for _, tid := range row.recordTIDs {
			tids, numbers = append(tids, tid), append(numbers, row.Transaction.Number)
		}
	}
	return tids, numbers
}

func queueDeleteTransactions(batch *pgx.Batch, transactions []Row) {
	tids, numbers := toRecordLocations(transactions)
	batch.Queue(`delete from freshet.captured_rows as r using`+givenRecords, tids, numbers)
}

// resendTransactions inserts copies and deletes them again. The inserts travel, and the originals keep their ctids.
func resendTransactions(ctx context.Context, pool *pgxpool.Pool, transactions []Row) error {
	tids, numbers := toRecordLocations(transactions)
	return postgres.RunWithConnection(ctx, pool, func(conn *pgxpool.Conn) error {
		var copies pgtype.FlatArray[pgtype.TID]
		batch := postgres.BeginBatch()
		batch.Queue(`
			with copies as (insert into freshet.captured_rows select r.* from freshet.captured_rows as r,`+givenRecords+` returning ctid)
			select array_agg(ctid) from copies`, tids, numbers).QueryRow(func(row pgx.Row) error { return row.Scan(&copies) })
		if err := conn.SendBatch(ctx, batch).Close(); err != nil {
			return err
		}
		batch = &pgx.Batch{}
		queueMarkPrune(batch, 0)
		batch.Queue(`delete from freshet.captured_rows where ctid = any($1)`, copies)
		return postgres.CommitBatch(ctx, conn, batch)
	})
}
