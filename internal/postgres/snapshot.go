package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// RunInSnapshot is [RunInTransaction] at REPEATABLE READ, on a primary. It first locks relations, which may be nil, against
// TRUNCATE and rewrites, which a snapshot does not hide.
func RunInSnapshot(ctx context.Context, pool *pgxpool.Pool, relations []string, work func(pgx.Tx) error) error {
	return RunAfterLocking(ctx, pool, relations, func(tx pgx.Tx) error {
		if err := TakeSnapshot(ctx, tx); err != nil {
			return err
		}
		return work(tx)
	})
}

// RunAfterLocking is [RunInSnapshot] for work that calls [TakeSnapshot] itself.
func RunAfterLocking(ctx context.Context, pool *pgxpool.Pool, relations []string, work func(pgx.Tx) error) error {
	begin := "begin isolation level repeatable read"
	if len(relations) > 0 {
		begin += "; lock table " + strings.Join(relations, ", ") + " in access share mode"
	}
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{BeginQuery: begin}, work)
}

// TakeSnapshot runs tx's first query.
func TakeSnapshot(ctx context.Context, tx pgx.Tx) error {
	batch := &pgx.Batch{}
	batch.Queue(scanSettings)
	QueueCheckPrimary(batch)
	return tx.SendBatch(ctx, batch).Close()
}
