package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// getServingGeneration returns the schema name of the serving generation of the orders projection.
func (p *pipeline) getServingGeneration(t *testing.T) string {
	t.Helper()
	return queryScalar[string](t, p.readDB, `select schema_name from freshet.generations where state = 'serving' and projection = 'orders'`)
}

func (f *fixture) getBuildingGeneration() string {
	return queryScalar[string](f.t, f.readDB, `select schema_name from freshet.generations where state = 'building'`)
}

// waitForSoleGeneration waits until generation is serving and every other generation of orders is dropped.
func (f *fixture) waitForSoleGeneration(generation string) {
	f.t.Helper()
	waitUntilTrue(f.t, f.readDB, fmt.Sprintf(`
		select array(select schema_name || ' ' || state from freshet.generations where projection = 'orders') = '{%[1]s serving}'
			and array(select nspname from pg_namespace where nspname ~ '^orders_g') = '{%[1]s}'`, generation))
}

type rebuildResult struct {
	Generation string
	BadRecords []string
}

// startRebuild starts "freshet rebuild orders". waitForRebuild returns its report, and fails the test if it has failed.
func (f *fixture) startRebuild() (waitForRebuild func() rebuildResult) {
	f.t.Helper()
	cmd, output := f.startCLI(f.t, "rebuild", "orders", "--json")
	return func() rebuildResult {
		f.t.Helper()
		err := cmd.Wait()
		require.NoError(f.t, err, "freshet rebuild orders:\n%s", output)
		return decodeReport[rebuildResult](f.t, output.String())
	}
}

// blockCutover starts a rebuild and blocks its cutover with a table lock, as a long-running query would.
func (f *fixture) blockCutover() (release func()) {
	f.t.Helper()
	release = holdLocks(f.t, f.readDB, `lock table orders.orders in access share mode`)
	execSQL(f.t, f.readDB, `insert into freshet.jobs (projection, version, kind, request) values ('orders', 1, 'rebuild', '{}')`)
	waitUntilTrue(f.t, f.readDB, `select exists (select from freshet.jobs where state = 'running' and progress->>'step' like 'switching%')`)
	return release
}

// failIndexCreation makes each rebuild fail with a PL/pgSQL condition once it has loaded the write model.
func failIndexCreation(t *testing.T, f *fixture, condition string) (removeFault func()) {
	return execWithUndo(t, f.readDB, `
		create function public.fail_index_creation() returns event_trigger language plpgsql as $$ begin
			if current_query() like 'CREATE INDEX%' then raise `+condition+` using message = 'injected failure'; end if;
		end $$;
		create event trigger fail_index_creation on ddl_command_start execute function public.fail_index_creation()`,
		`drop function public.fail_index_creation cascade`)
}
