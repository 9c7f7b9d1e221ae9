package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// RunWithConnection calls work with a connection from pool. The first batch of work starts with [BeginBatch] and its last ends with
// [CommitBatch]; a transaction that work leaves open is rolled back.
func RunWithConnection(ctx context.Context, pool *pgxpool.Pool, work func(*pgxpool.Conn) error) error {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	err = work(conn)
	if conn.Conn().PgConn().TxStatus() != 'I' {
		_, _ = conn.Exec(ctx, "rollback") // if this fails, Release closes the connection
	}
	ResetPoolIfReadOnly(pool, err)
	return err
}

// BeginBatch returns a batch that opens a transaction whose statements all find their rows by key. It restricts the planner to
// index lookups, because a plan that was prepared while a table was empty would keep its sequential scan. The commit is durable,
// and row-level security that would hide a row is an error.
func BeginBatch() *pgx.Batch { return BeginBatchAt(pgx.ReadCommitted) }

// BeginBatchAt is [BeginBatch] at another isolation level.
func BeginBatchAt(level pgx.TxIsoLevel) *pgx.Batch { return beginWithSettings(level, lookupSettings) }

// BeginCommand is [BeginBatch] for a writer to whom row-level security may apply.
func BeginCommand() *pgx.Batch { return beginWithSettings(pgx.ReadCommitted, commandSettings) }

func beginWithSettings(level pgx.TxIsoLevel, settings string) *pgx.Batch {
	batch := &pgx.Batch{}
	batch.Queue("begin isolation level " + string(level))
	batch.Queue(settings)
	return batch
}

// RunBatch runs the statements that queue adds as one transaction from [BeginBatch], in one round trip.
func RunBatch(ctx context.Context, pool *pgxpool.Pool, queue func(*pgx.Batch)) error {
	batch := BeginBatch()
	queue(batch)
	return RunWithConnection(ctx, pool, func(conn *pgxpool.Conn) error { return CommitBatch(ctx, conn, batch) })
}

// CommitBatch sends batch and commits in the same round trip.
func CommitBatch(ctx context.Context, conn *pgxpool.Conn, batch *pgx.Batch) error {
	batch.Queue("commit")
	return conn.SendBatch(ctx, batch).Close()
}

// RunInTransaction runs work in a READ COMMITTED transaction with the settings of [BeginBatch], but the normal planner.
func RunInTransaction(ctx context.Context, pool *pgxpool.Pool, work func(pgx.Tx) error) error {
	return runWithSettings(ctx, pool, scanSettings, work)
}

// RunAsReader is [RunInTransaction] for queries to which row-level security applies.
func RunAsReader(ctx context.Context, pool *pgxpool.Pool, work func(pgx.Tx) error) error {
	return runWithSettings(ctx, pool, querySettings, work)
}

func runWithSettings(ctx context.Context, pool *pgxpool.Pool, settings string, work func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{BeginQuery: "begin isolation level read committed; " + settings}, work)
}
