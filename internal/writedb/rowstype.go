package writedb

import (
	"context"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// HasSQLProjections reports whether the definition of any SQL projection is stored.
func HasSQLProjections(ctx context.Context, db postgres.DB) (exists bool, err error) {
	err = db.QueryRow(ctx, `select exists (select from freshet.sql_projections)`).Scan(&exists)
	return exists, err
}

// UnregisterRowsType stops the heartbeat records of [event.RowsType]. The outbox's constraint keeps the name, since a
// change would block every Append.
func UnregisterRowsType(ctx context.Context, db postgres.DB) error {
	_, err := db.Exec(ctx, `delete from freshet.aggregate_types where name = $1`, event.RowsType)
	return err
}

// PruneUnusedCapturedRows deletes all captured rows if no SQL projection is stored. As in [PruneRows], the update of
// freshet.prunes identifies the delete as a prune.
func PruneUnusedCapturedRows(ctx context.Context, db postgres.DB) error {
	_, err := db.Exec(ctx, `
		update freshet.prunes set number = number where singleton = true;
		delete from freshet.captured_rows where not exists (select from freshet.sql_projections)`)
	return err
}
