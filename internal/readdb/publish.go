package readdb

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/sql"
)

// ErrDependentObjects means that a generation's views cannot replace the serving ones, because other objects depend on those.
var ErrDependentObjects = errors.New("the new version drops, reorders or retypes columns of a view on which other objects depend")

// CheckDependents returns [ErrDependentObjects] with the names of the objects that would block [PublishGeneration], if any. It
// locks no view.
func CheckDependents(ctx context.Context, tx postgres.DB, g Generation) error {
	if _, err := tx.Exec(ctx, `select set_config('freshet.projection', $1, true), set_config('freshet.generation', $2, true)`, g.Projection, g.Schema); err != nil {
		return err
	}
	rows, _ := tx.Query(ctx, `
		select distinct format('%s (on %I.%I)', coalesce(dependent.type || ' ' || dependent.identity, pg_describe_object(classid, objid, 0)),
			current_setting('freshet.projection'), plan.name)
		from (`+sql.ViewPlan+`) as plan join pg_class v on v.oid = old_view
		join pg_depend on deptype = 'n' and (refclassid, refobjid) in (('pg_class'::regclass, v.oid), ('pg_type'::regclass, v.reltype))
		left join pg_rewrite r on (classid, objid) = ('pg_rewrite'::regclass, r.oid)
		left join pg_identify_object('pg_class'::regclass, ev_class, 0) as dependent on true
		where must_drop and ev_class is distinct from v.oid order by 1`)
	dependents, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err == nil && len(dependents) == 0 && g.ReadsRows() { // each generation has its own copy of an enum
		dependents, err = listForeignDependents(ctx, tx, g.Projection, true)
	}
	if err == nil && len(dependents) > 0 {
		return fmt.Errorf("%w: %s; drop them, and create them again once it serves", ErrDependentObjects, strings.Join(dependents, ", "))
	}
	return err
}

// PublishGeneration makes the views in the projection's schema select from g's tables and views, and keeps their grants. It fails
// with a lock timeout if a long query reads them.
func PublishGeneration(ctx context.Context, tx postgres.DB, g Generation) error {
	if err := CheckDependents(ctx, tx, g); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, `select set_config('freshet.view_plan', $1, true), set_config('lock_timeout', '50ms', true)`, sql.ViewPlan); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, sql.UseDeploymentRoles(g.Deployment, sql.Publish)); err != nil {
		return err
	}
	if err := CreateStampFunction(ctx, tx, g); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `update freshet.generations set state = 'serving' where id = $1`, g.ID)
	return err
}

// CreateStampFunction creates the function through which readers check consistency tokens.
func CreateStampFunction(ctx context.Context, tx postgres.DB, g Generation) error {
	script := sql.ReadStamps
	if g.ReadsRows() {
		script = sql.ReadRowStamps
	}
	schemas := strings.NewReplacer("PROJECTION", pgx.Identifier{g.Projection}.Sanitize(), "GENERATION", pgx.Identifier{g.Schema}.Sanitize())
	_, err := tx.Exec(ctx, schemas.Replace(script))
	return err
}

// ExposesEngineTables reports whether a projection's views are those of format version 1, which show readers the
// aggregates' states and ignore policies. [PublishGeneration] replaces them.
func ExposesEngineTables(ctx context.Context, db postgres.DB, projection string) (exposes bool, err error) {
	err = db.QueryRow(ctx, `select exists (select from pg_views where schemaname = $1 and viewname = 'inbox_messages')`, projection).Scan(&exposes)
	return exposes, err
}

// EnablePolicies makes the policies in g's schema apply to readers, and not to the projector, which owns the tables.
func EnablePolicies(ctx context.Context, tx postgres.DB, g Generation) error {
	var statements string
	if err := tx.QueryRow(ctx, `
		select coalesce(string_agg(format('alter table %s enable row level security, no force row level security;', oid::regclass), ''), '')
		from pg_class c where relnamespace = quote_ident($1)::regnamespace and (relrowsecurity or exists (select from pg_policy where polrelid = c.oid))`,
		g.Schema).Scan(&statements); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, statements)
	return err
}

// HasMissingViews reports whether projection's schema lacks the view of one of tables, an engine view or the function read_stamps.
func HasMissingViews(ctx context.Context, db postgres.DB, projection string, tables []string) (isMissing bool, err error) {
	err = db.QueryRow(ctx, `
		select count(*) < cardinality($2::name[])
			or not exists (select from pg_proc where pronamespace = to_regnamespace(quote_ident($1)) and proname = 'read_stamps')
		from pg_class join pg_namespace n on n.oid = relnamespace
		where nspname = $1 and relname = any($2)`, projection, append(tables, "aggregate_states", "freshness")).Scan(&isMissing)
	return isMissing, err
}

// ListViewReaders returns the process ids of the backends that hold a lock on projection's views.
func ListViewReaders(ctx context.Context, db postgres.DB, projection string) ([]int32, error) {
	rows, _ := db.Query(ctx, `
		select distinct pid from pg_locks join pg_class c on c.oid = relation
		where database = (select oid from pg_database where datname = current_database()) and relnamespace = to_regnamespace(quote_ident($1))`, projection)
	return pgx.CollectRows(rows, pgx.RowTo[int32])
}
