package readdb

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

// CheckDropIsSafe fails with the names of the objects that dropping projection would take with it, or that are in its schema.
func CheckDropIsSafe(ctx context.Context, db postgres.DB, projection string) error {
	dependents, err := listForeignDependents(ctx, db, projection, false)
	if err == nil && len(dependents) > 0 {
		return fmt.Errorf("nothing was dropped, because other objects depend on %s: %s; drop or move them first", projection, strings.Join(dependents, ", "))
	}
	return err
}

// listForeignDependents names the users' relations, policies, functions and types that depend on projection's schemas or on anything in
// them. With typesOnly it considers only the types that a generation defines, which are dropped with it.
func listForeignDependents(ctx context.Context, db postgres.DB, projection string, typesOnly bool) ([]string, error) {
	rows, _ := db.Query(ctx, `
		with generations as (
			select oid from pg_namespace where nspname ~ ('^' || $1 || '_g[0-9]+$')
		), own_relations as (
			select oid, relname, reltype from pg_class where relnamespace in (table generations)
		), published as (
			select oid, reltype from pg_class
			where relnamespace = to_regnamespace(quote_ident($1)) and relkind = 'v' and relname in (select relname from own_relations)
		), referenced (class, id) as (
			select 'pg_type'::regclass, oid from pg_type where typnamespace in (table generations) and (not $2 or oid not in (select reltype from own_relations))
			union all select * from (
				select 'pg_class'::regclass, oid from own_relations
				union all select 'pg_class', oid from published
				union all select 'pg_type', reltype from published
				union all select 'pg_proc', oid from pg_proc where pronamespace in (table generations)
				union all select 'pg_namespace', to_regnamespace(quote_ident($1))
			) as others where not $2
		)
		select distinct dependent.type || ' ' || dependent.identity
		from referenced join pg_depend d on (refclassid, refobjid, deptype) = (class, id, 'n')
		left join pg_rewrite r on (classid, objid) = (r.tableoid, r.oid) left join pg_policy p on (classid, objid) = (p.tableoid, p.oid),
			lateral (select case when coalesce(ev_class, polrelid) is null then classid else 'pg_class'::regclass end, coalesce(ev_class, polrelid, objid)) as owner (class, id),
			pg_identify_object(owner.class, owner.id, 0) as dependent
		where to_regnamespace(dependent.schema) not in (table generations) and dependent.schema is not null
			and (owner.class, owner.id) not in (select 'pg_class'::regclass, oid from published)
			and not (dependent.schema = quote_ident($1) and dependent.identity like '%.read_stamps(%')
		order by 1`, projection, typesOnly)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
