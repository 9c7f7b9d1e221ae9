package migrate

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/sql"
)

// Tables is one owner's part of a database: Migrations, which holds goose's SQL files at its root; VersionTable, which
// records those that have run; and optional SQL to run before (Prepare) and after (Grants).
type Tables = sql.Tables

// Grants returns the usual [Tables.Grants] for a write model: the command service writes the tables and uses the
// sequences of their serial columns, and the projector reads them. It skips the roles that do not exist. A table name
// may include a schema, on which those roles must have USAGE.
func Grants(tables ...string) string {
	quoted := make([]string, len(tables))
	for i, table := range tables {
		quoted[i] = pgx.Identifier(strings.Split(table, ".")).Sanitize()
	}
	return fmt.Sprintf(`do $grants$ declare serial regclass; begin
		if to_regrole('freshet_command') is not null then
			grant select, insert, update, delete on %[1]s to freshet_command;
			for serial in
				select objid from pg_depend join pg_sequence on seqrelid = objid and classid = 'pg_class'::regclass
				where refobjid = any (array[$name$%[2]s$name$]::regclass[])
			loop execute format('grant usage on sequence %%s to freshet_command', serial); end loop;
		end if;
		if to_regrole('freshet_projector') is not null then grant select on %[1]s to freshet_projector; end if;
	end $grants$`, strings.Join(quoted, ", "), strings.Join(quoted, "$name$, $name$"))
}

// Apply runs the pending migrations and the grants. It is idempotent, and safe to run from several processes at once.
func Apply(ctx context.Context, connString string, t Tables) error {
	config, err := postgres.ParseUnpreparedURL(connString)
	if err != nil {
		return err
	}
	// The lock covers all three steps, because concurrent grants fail too.
	releaseLock, err := postgres.AcquireAdvisoryLock(ctx, config, lock.DefaultLockID)
	if err != nil {
		return err
	}
	defer releaseLock()
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(removeFreshetFromSearchPath))
	defer db.Close()

	if _, err := db.ExecContext(ctx, t.Prepare); err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, db, t.Migrations, goose.WithTableName(t.VersionTable))
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return err
	}
	if t.Deployment == "" {
		err := db.QueryRowContext(ctx, `select name from freshet.deployment`).Scan(&t.Deployment)
		if err != nil && !postgres.IsUndefinedTable(err) && !postgres.IsPermissionDenied(err) {
			return err
		}
	}
	if err := event.Deployment(t.Deployment).Validate(); err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, sql.UseDeploymentRoles(t.Deployment, t.Grants)); err != nil {
		return fmt.Errorf("grants: %w", err)
	}
	return nil
}

// removeFreshetFromSearchPath keeps a role named freshet, whose search_path starts with Freshet's own schema, from
// creating its tables there.
func removeFreshetFromSearchPath(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, `
		select set_config('search_path', coalesce(string_agg(quote_ident(name), ', '), ''), false)
		from unnest(current_schemas(false)) as name where name <> 'freshet'
		having 'freshet' = any(current_schemas(false))`)
	return err
}
