package writedb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/postgres"
)

// SampleOutbox returns a random sample of the outbox rows older than minAge, without their ids, and the probability
// with which it includes each. It reads about 1,000 heap pages, and keeps an eighth of their rows.
func SampleOutbox(ctx context.Context, pool *pgxpool.Pool, minAge time.Duration) (sample []Row, probability float64, err error) {
	const pageCount, rowProbability = 1000, 0.125
	err = postgres.RunInTransaction(ctx, pool, func(tx pgx.Tx) (err error) {
		if err := tx.QueryRow(ctx, `select least(1, $1::float8 * current_setting('block_size')::int / (1 + pg_relation_size('public.outbox')))`,
			pageCount).Scan(&probability); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, `
			select aggregatetype, aggregateid, version, occurred_at from public.outbox tablesample system ($1)
			where random() < $2 and version is not null and occurred_at < now() - $3::interval`, 100*probability, rowProbability, minAge)
		sample, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (r Row, err error) {
			err = row.Scan(&r.Aggregate.Type, &r.Aggregate.ID, &r.Version, &r.OccurredAt)
			return r, err
		})
		return err
	})
	return sample, probability * rowProbability, err
}
