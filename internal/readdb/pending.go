package readdb

import (
	"context"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/txid"
)

// PendingTransaction is a transaction that is stored until it can be applied.
type PendingTransaction struct {
	ID          txid.ID
	RecordCount int64
	// ExpectedCount is 0 while it is unknown.
	ExpectedCount int64
	// NeedsManifest is true if it may be applied only together with all that had committed at some time.
	NeedsManifest bool
}

// PendingRecord is a record of a [PendingTransaction].
type PendingRecord struct {
	Transaction txid.ID
	ID          int64
	Value       []byte
}

// QueueSavePending stores the records of transactions, which are distinct, except those that g has applied or stored already. It
// ignores their RecordCount. Without records, transactions is a manifest, whose counts replace those of END markers.
func QueueSavePending(batch *pgx.Batch, g Generation, transactions []PendingTransaction, records []PendingRecord) {
	ids, expectedCounts, manifestFlags := make([]txid.ID, len(transactions)), make([]int64, len(transactions)), make([]bool, len(transactions))
	for i, t := range transactions {
		ids[i], expectedCounts[i], manifestFlags[i] = t.ID, t.ExpectedCount, t.NeedsManifest
	}
	owners, recordIDs, values := make([]txid.ID, len(records)), make([]int64, len(records)), make([][]byte, len(records))
	for i, r := range records {
		owners[i], recordIDs[i], values[i] = r.Transaction, r.ID, r.Value
	}
	numbers, startTimes := txid.ToColumns(ids)
	ownerNumbers, ownerStartTimes := txid.ToColumns(owners)
	// The union groups the two sets without a join, which the planner would make a nested loop.
	batch.Queue(`
		with stored as (
			insert into `+g.QuoteTable(pendingRecordsTable)+`
			select t.* from (select unnest($5::xid8[]), unnest($6::timestamptz[]), unnest($7::bigint[]), unnest($8::bytea[]))
				as t (transaction_id, started_at, record_id, value), `+g.QuoteTable(stateTable)+`
			where singleton and (transaction_id = '0' or `+g.formatIsUnapplied()+`) on conflict do nothing returning transaction_id, started_at
		), t (transaction_id, started_at, record_count, expected_count, needs_manifest) as (
			select number, start, sum(record_count), nullif(max(expected_count), 0), bool_or(needs_manifest) from (
				select *, 0 from unnest($1::xid8[], $2::timestamptz[], $3::bigint[], $4::boolean[]) union all select *, 0, false, 1 from stored
			) as given (number, start, expected_count, needs_manifest, record_count) group by 1, 2
		)
		insert into `+g.QuoteTable(pendingTable)+` as p
		select t.* from t, `+g.QuoteTable(stateTable)+` where singleton and (transaction_id = '0' or `+g.formatIsUnapplied()+`)
		on conflict (transaction_id, started_at) do update set record_count = p.record_count + excluded.record_count,
			expected_count = coalesce(case when cardinality($5) > 0 then p.expected_count end, excluded.expected_count),
			needs_manifest = p.needs_manifest or excluded.needs_manifest`,
		numbers, startTimes, expectedCounts, manifestFlags, ownerNumbers, ownerStartTimes, recordIDs, values)
}

// QueueCheckPending sets hasPending once batch has run.
func QueueCheckPending(batch *pgx.Batch, g Generation, hasPending *bool) {
	batch.Queue(`select min(transaction_id) is not null from ` + g.QuoteTable(pendingTable)).QueryRow(func(row pgx.Row) error { return row.Scan(hasPending) })
}

// ListPendingTransactions returns all of g's.
func ListPendingTransactions(ctx context.Context, db postgres.DB, g Generation) (transactions []PendingTransaction, err error) {
	var t PendingTransaction
	rows, _ := db.Query(ctx, `select transaction_id, started_at, record_count, coalesce(expected_count, 0), needs_manifest from `+g.QuoteTable(pendingTable))
	err = forEachTransaction(rows, func(id txid.ID) {
		t.ID = id
		transactions = append(transactions, t)
	}, &t.RecordCount, &t.ExpectedCount, &t.NeedsManifest)
	return transactions, err
}

// ForEachPendingValue streams the values of the records of ids that have one, each transaction's by record id. A value is valid only
// during its call.
func ForEachPendingValue(ctx context.Context, db postgres.DB, g Generation, ids []txid.ID, visit func([]byte) error) error {
	numbers, startTimes := txid.ToColumns(ids)
	rows, _ := db.Query(ctx, `
		select value from `+givenTransactions+`, lateral (
			select value from `+g.QuoteTable(pendingRecordsTable)+` where `+isGivenTransaction+` and value <> '' order by record_id offset 0) as r`,
		pgx.QueryExecModeCacheDescribe, numbers, startTimes)
	_, err := pgx.ForEachRow(rows, []any{nil}, func() error { return visit(rows.RawValues()[0]) })
	return err
}

// QueueDeletePending deletes ids and their records. It fails the batch unless all were pending, as when another projector has
// applied one.
func QueueDeletePending(batch *pgx.Batch, g Generation, ids []txid.ID) {
	numbers, startTimes := txid.ToColumns(ids)
	batch.Queue(`
		with records as (delete from `+g.QuoteTable(pendingRecordsTable)+` using `+givenTransactions+` where `+isGivenTransaction+`),
		deleted as (delete from `+g.QuoteTable(pendingTable)+` using `+givenTransactions+` where `+isGivenTransaction+` returning 1)
		select freshet.raise_changed('a pending transaction') from deleted having count(*) < cardinality($1)`, numbers, startTimes)
}
