// Package postgres has the code that clients of both databases share: connection strings, transactions whose BEGIN and COMMIT
// share their round trips with other statements, error classification, and queries that diagnose a stalled server.
package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// DB is a pool, a connection or a transaction.
type DB interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
}

// ReadClock returns the server's current time.
func ReadClock(ctx context.Context, db DB) (now time.Time, err error) {
	err = db.QueryRow(ctx, `select clock_timestamp()`).Scan(&now)
	return now, err
}
