package testdb

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// StatementCounts counts the batches of a pool, and the statements in them.
type StatementCounts struct{ Batches, Statements atomic.Int64 }

// NewCountingPool returns a pool of at most maxConns connections to db's database. It is closed when the test ends.
func NewCountingPool(t testing.TB, db *pgxpool.Pool, maxConns int32) (*pgxpool.Pool, *StatementCounts) {
	t.Helper()
	config, counts := db.Config(), &StatementCounts{}
	config.MaxConns, config.ConnConfig.Tracer = maxConns, countingTracer{counts}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool, counts
}

type countingTracer struct{ *StatementCounts }

func (countingTracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}
func (countingTracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
func (countingTracer) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData) {}

func (c countingTracer) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {
	c.Statements.Add(1)
}

func (c countingTracer) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	c.Batches.Add(1)
	return ctx
}
