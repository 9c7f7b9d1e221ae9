package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

var errRowSecurityActive = errors.New("row-level security applies")

// selectRowSecurityTables lists Freshet's tables that have row-level security enabled, in either database. It uses only indexes,
// since the audit runs it five times a second.
const selectRowSecurityTables = `
	select format('%I.%I', nspname, relname) from pg_class c join pg_namespace n on n.oid = relnamespace
	where relrowsecurity and c.oid = any(
			array(select objid from pg_depend where refclassid = 'pg_namespace'::regclass and refobjid = to_regnamespace('freshet'))
			|| array(select oid from pg_class where relname in ('outbox', 'aggregate_states', 'inbox_messages', 'freshness')))
		and (nspname = 'freshet' or case relname when 'outbox' then nspname = 'public' else nspname ~ '_g[0-9]+$' end)`

// QueueCheckRowSecurity fails the batch if row-level security applies to the current role on any of Freshet's tables.
func QueueCheckRowSecurity(batch *pgx.Batch) {
	batch.Queue(selectRowSecurityTables + ` and row_security_active(c.oid)`).Query(func(rows pgx.Rows) error {
		tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil || len(tables) == 0 {
			return err
		}
		return fmt.Errorf("%w to %s", errRowSecurityActive, strings.Join(tables, ", "))
	})
}

// IsRowSecurityError reports whether err comes from [QueueCheckRowSecurity], or from a statement that PostgreSQL rejected under
// row_security = off.
func IsRowSecurityError(err error) bool {
	// The SQLSTATE is that of any missing privilege, and the message depends on lc_messages.
	pgErr, isPgErr := errors.AsType[*pgconn.PgError](err)
	return isPgErr && pgErr.Routine == "check_enable_rls" || errors.Is(err, errRowSecurityActive)
}

// DisableRowSecurity turns row-level security off on Freshet's tables, and returns those that had it. It keeps their policies.
func DisableRowSecurity(ctx context.Context, pool *pgxpool.Pool) (tables []string, err error) {
	err = RunInTransaction(ctx, pool, func(tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, selectRowSecurityTables)
		if tables, err = pgx.CollectRows(rows, pgx.RowTo[string]); err != nil {
			return err
		}
		statements := []string{`set local lock_timeout = '2s'`} // commands queue behind a wait for the outbox's lock
		for _, table := range tables {
			statements = append(statements, `alter table `+table+` disable row level security`)
		}
		_, err = tx.Exec(ctx, strings.Join(statements, "; "))
		return err
	})
	return tables, err
}
