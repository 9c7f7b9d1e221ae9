package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ResetPoolIfReadOnly closes the pool's connections if err means that their server is read-only. After a failover, the same
// address may resolve to the new primary.
func ResetPoolIfReadOnly(pool *pgxpool.Pool, err error) {
	if IsReadOnly(err) {
		pool.Reset()
	}
}

// CheckWritable fails if the pool's server is read-only.
func CheckWritable(ctx context.Context, pool *pgxpool.Pool) error {
	return RunBatch(ctx, pool, QueueCheckWritable)
}

// QueueCheckWritable fails the batch on a read-only server, which may lack the latest commits.
func QueueCheckWritable(batch *pgx.Batch) {
	queueAssertion(batch, `select current_setting('transaction_read_only')::boolean`, "the database is read-only")
}

// QueueCheckPrimary is [QueueCheckWritable] for a role that may itself be read-only.
func QueueCheckPrimary(batch *pgx.Batch) {
	queueAssertion(batch, `select pg_is_in_recovery()`, "the database is a standby")
}

func queueAssertion(batch *pgx.Batch, violationQuery, message string) {
	batch.Queue(violationQuery).QueryRow(func(row pgx.Row) error {
		var isViolated bool
		if err := row.Scan(&isViolated); err != nil || !isViolated {
			return err
		}
		return &pgconn.PgError{Severity: "ERROR", Code: readOnlyCode, Message: message}
	})
}
