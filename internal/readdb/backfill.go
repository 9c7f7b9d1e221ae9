package readdb

import (
	"cmp"
	"context"
	"time"

	"freshet.test/freshet/internal/postgres"
)

// BackfillPosition is the cursor of a generation's backfill.
type BackfillPosition struct {
	// ScanIndex is the number of completed id scans.
	ScanIndex   int     `json:"walk"`
	After       *string `json:"after"`
	LoadedCount int64   `json:"loaded"`
	// WriteStart is the write database's start time when the build began.
	WriteStart time.Time `json:"writeStart"`
	// Indexes are the statements that create the indexes which [DropSecondaryIndexes] dropped.
	Indexes []string `json:"indexes"`
}

// DropSecondaryIndexes drops g's indexes that enforce no constraint, and returns the statements that create them again, the
// slowest first. It fails with [ErrJobLeaseLost] if g already has a backfill position.
func DropSecondaryIndexes(ctx context.Context, tx postgres.DB, g Generation) ([]string, error) {
	locked, err := tx.Exec(ctx, `select from freshet.generations where id = $1 and load_position is null for no key update`, g.ID)
	if err != nil || locked.RowsAffected() == 0 {
		return nil, cmp.Or(err, ErrJobLeaseLost)
	}
	var dropSQL string
	var createStatements []string
	if err := tx.QueryRow(ctx, `
		select coalesce('drop index ' || string_agg(indexrelid::regclass::text, ', '), ''),
			array_agg(regexp_replace(pg_get_indexdef(indexrelid), '^CREATE INDEX', '\& IF NOT EXISTS') order by amname = 'btree')
		from pg_index join pg_class c on c.oid = indexrelid join pg_am on pg_am.oid = relam
		where relnamespace = quote_ident($1)::regnamespace and relkind = 'i' and not (indisunique or indisexclusion or relispartition)`,
		g.Schema).Scan(&dropSQL, &createStatements); err != nil {
		return nil, err
	}
	_, err = tx.Exec(ctx, dropSQL)
	return createStatements, err
}

// SaveBackfillPosition stores position and isBackfilled, unless g's backfill is already complete.
func SaveBackfillPosition(ctx context.Context, db postgres.DB, g Generation, position BackfillPosition, isBackfilled bool) error {
	_, err := db.Exec(ctx, `update freshet.generations set load_position = $2, loaded = $3 where id = $1 and not loaded`, g.ID, position, isBackfilled)
	return err
}

// AnalyzeTables gives the planner statistics on g's tables before the first query reads them.
func AnalyzeTables(ctx context.Context, db postgres.DB, g Generation) error {
	var statement string
	if err := db.QueryRow(ctx, `select 'analyze ' || string_agg(format('%I.%I', schemaname, tablename), ', ') from pg_tables where schemaname = $1`,
		g.Schema).Scan(&statement); err != nil {
		return err
	}
	_, err := db.Exec(ctx, statement)
	return err
}
