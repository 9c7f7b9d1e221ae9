package readdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/txid"
)

// givenTransactions is a FROM item for the first two arguments, which [txid.ToColumns] returns.
const (
	givenTransactions  = `unnest($1::xid8[], $2::timestamptz[]) as given (number, start)`
	isGivenTransaction = `(transaction_id, started_at) = (given.number, given.start)`
)

// formatIsUnapplied returns a condition on a row named t, and on the row of stateTable. The horizon and the inbox are read in
// one snapshot, since the audit moves transactions from one to the other.
func (g Generation) formatIsUnapplied() string {
	return `not ` + isInHorizon + ` and not exists (
		select from ` + g.QuoteTable(inboxTable) + ` i where (i.transaction_id, i.started_at) = (t.transaction_id, t.started_at) offset 0)`
}

// forEachTransaction calls visit for each row, whose first columns are a transaction's and whose others are scanned into rest.
func forEachTransaction(rows pgx.Rows, visit func(txid.ID), rest ...any) error {
	var number uint64
	var startedAt time.Time
	_, err := pgx.ForEachRow(rows, append([]any{&number, &startedAt}, rest...), func() error {
		visit(txid.ID{Number: number, StartMicros: startedAt.UnixMicro()})
		return nil
	})
	return err
}

// QueueClaimTransactions adds those of transactions that g has not applied to its inbox, and calls visit with each.
func QueueClaimTransactions(batch *pgx.Batch, g Generation, transactions []PendingTransaction, visit func(txid.ID)) {
	ids, recordCounts := make([]txid.ID, len(transactions)), make([]int64, len(transactions))
	for i, t := range transactions {
		ids[i], recordCounts[i] = t.ID, t.RecordCount
	}
	numbers, startTimes := txid.ToColumns(ids)
	batch.Queue(`
		insert into `+g.QuoteTable(inboxTable)+` (transaction_id, started_at, record_count)
		select t.* from unnest($1::xid8[], $2::timestamptz[], $3::bigint[]) as t (transaction_id, started_at, record_count), `+g.QuoteTable(stateTable)+`
		where singleton and `+g.formatIsUnapplied()+` returning transaction_id, started_at`, numbers, startTimes, recordCounts,
	).Query(func(rows pgx.Rows) error { return forEachTransaction(rows, visit) })
}

// TransactionState is what a generation has of one transaction.
type TransactionState struct {
	IsApplied bool
	// RecordCount counts its pending records or, while it is in the inbox, its applied ones.
	RecordCount int64
	// IsComplete is true if all its records are pending.
	IsComplete bool
}

// QueueReadTransactionStates returns a slice that is parallel to ids, and filled once batch has run.
func QueueReadTransactionStates(batch *pgx.Batch, g Generation, ids []txid.ID) []TransactionState {
	numbers, startTimes := txid.ToColumns(ids)
	states := make([]TransactionState, len(ids))
	formatLookup := func(table string) string {
		return `left join lateral (select * from ` + g.QuoteTable(table) + ` x where (x.transaction_id, x.started_at) = (t.transaction_id, t.started_at) offset 0)`
	}
	batch.Queue(`
		select n - 1, is_in_horizon or inbox.record_count is not null, coalesce(inbox.record_count, pending.record_count, 0),
			coalesce(pending.record_count = expected_count, false)
		from (
			select t.*, `+isInHorizon+` as is_in_horizon
			from unnest($1::xid8[], $2::timestamptz[]) with ordinality as t (transaction_id, started_at, n), `+g.QuoteTable(stateTable)+` where singleton
		) as t `+formatLookup(inboxTable)+` as inbox on true `+formatLookup(pendingTable)+` as pending on true`, numbers, startTimes,
	).Query(func(rows pgx.Rows) error {
		var index int
		var state TransactionState
		_, err := pgx.ForEachRow(rows, []any{&index, &state.IsApplied, &state.RecordCount, &state.IsComplete}, func() error {
			states[index] = state
			return nil
		})
		return err
	})
	return states
}

// ListInboxTransactions returns the transactions that g has applied beyond its horizon.
func ListInboxTransactions(ctx context.Context, db postgres.DB, g Generation) (ids []txid.ID, err error) {
	rows, _ := db.Query(ctx, `select transaction_id, started_at from `+g.QuoteTable(inboxTable))
	err = forEachTransaction(rows, func(id txid.ID) { ids = append(ids, id) })
	return ids, err
}
