// Package readdb owns all SQL on Freshet's tables in the read database.
package readdb

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/sql"
)

// ReinstallTables creates Freshet's tables if the schema freshet has none.
func ReinstallTables(ctx context.Context, pool *pgxpool.Pool, deployment string) error {
	return postgres.RunInTransaction(ctx, pool, func(tx pgx.Tx) error {
		var isMissing bool
		if err := lockProjection(ctx, tx, ""); err != nil {
			return err
		}
		if err := tx.QueryRow(ctx, `select not exists (select from pg_tables where schemaname = 'freshet')`).Scan(&isMissing); err != nil || !isMissing {
			return err
		}
		_, err := tx.Exec(ctx, sql.Engine.ForDeployment(deployment).Script())
		return err
	})
}

func lockProjection(ctx context.Context, tx postgres.DB, projection string) error {
	_, err := tx.Exec(ctx, `select pg_advisory_xact_lock(hashtextextended('freshet.generations ' || $1, 0))`, projection)
	return err
}

func forEachID(rows pgx.Rows, visit func(event.ID)) error {
	var id pgtype.UUID
	_, err := pgx.ForEachRow(rows, []any{&id}, func() error {
		visit(id.Bytes)
		return nil
	})
	return err
}

func toAggregateColumns(aggregates []event.Aggregate) (types, ids []string) {
	types, ids = make([]string, len(aggregates)), make([]string, len(aggregates))
	for i, a := range aggregates {
		types[i], ids[i] = a.Type, a.ID
	}
	return types, ids
}

func toUUIDArray(ids []event.ID) pgtype.FlatArray[pgtype.UUID] {
	array := make([]pgtype.UUID, len(ids))
	for i, id := range ids {
		array[i] = pgtype.UUID{Bytes: id, Valid: true}
	}
	return array
}
