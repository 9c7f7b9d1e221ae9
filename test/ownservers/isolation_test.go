package ownservers

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// checkIsolation checks that no role of one deployment has a table privilege in the other deployment's databases.
func (e *environment) checkIsolation(t *testing.T) {
	for own, other := range map[string]string{"shop": "desk", "desk": "shop"} {
		for _, roleSuffix := range []string{"command", "debezium", "projector", "query", "monitor"} {
			for _, databaseSuffix := range []string{"write", "read"} {
				config, err := pgx.ParseConfig((&deployment{environment: e, name: own}).formatDirectURL(roleSuffix, databaseSuffix))
				require.NoError(t, err)
				delete(config.RuntimeParams, "pool_max_conns")
				config.Database = other + "_" + databaseSuffix
				db, err := pgx.ConnectConfig(t.Context(), config)
				require.NoError(t, err)
				var accessible []string
				require.NoError(t, db.QueryRow(t.Context(), `
					select array_agg(format('%I.%I', nspname, relname)) from pg_class c join pg_namespace n on n.oid = relnamespace
					where nspname !~ '^(pg_|information_schema)' and relkind in ('r', 'v') and has_table_privilege(c.oid, 'select, insert, update, delete')`,
				).Scan(&accessible))
				if len(accessible) > 0 {
					t.Errorf("%s_%s has privileges on %v in %s", own, roleSuffix, accessible, config.Database)
				}
				require.NoError(t, db.Close(t.Context()))
			}
		}
	}
}
