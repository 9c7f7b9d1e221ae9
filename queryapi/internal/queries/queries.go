// Package queries reads the order service's read model, through the views in the schema orders.
package queries

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/service/problem"
)

const queryTimeout = 10 * time.Second

var tracer = otel.Tracer("freshet.test/freshet/queryapi")

// Queries runs queries on the read database.
type Queries struct {
	pool *pgxpool.Pool
	// db is the pool, or a transaction on it.
	db interface {
		Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	}
}

// NewQueries returns queries that run on pool.
func NewQueries(pool *pgxpool.Pool) Queries { return Queries{pool: pool, db: pool} }

// queryRows scans each row into a T by position.
func queryRows[T any](ctx context.Context, q Queries, name, sql string, args ...any) ([]T, error) {
	ctx, span := tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindClient))
	defer span.End()
	if span.IsRecording() {
		span.SetAttributes(attribute.String("db.system.name", "postgresql"), attribute.String("db.query.text", sql))
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()

	rows, _ := q.db.Query(ctx, sql, args...)
	items, err := pgx.CollectRows(rows, pgx.RowToStructByPos[T])
	if postgres.IsUndefinedTable(err) {
		return nil, problem.Unavailable.New("the read model does not exist yet; the projector creates it")
	}
	return items, err
}
