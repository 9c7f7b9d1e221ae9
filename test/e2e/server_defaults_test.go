package e2e

import (
	"testing"
	"time"

	"freshet.test/freshet/cmd/freshet/stack"
)

func TestPipelineOverridesServerDefaults(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	for _, component := range []stack.Component{stack.WriteDB, stack.ReadDB} {
		db := f.getPool(component)
		execSQL(t, db, `alter role freshet set statement_timeout = 0; alter role freshet set default_transaction_isolation = 'read committed';
			alter role freshet set client_encoding = utf8; alter role freshet set lock_timeout = 0`) // the test's own role
		for _, setting := range []string{
			"synchronous_commit = off", "wal_writer_delay = '10s'", "default_transaction_isolation = serializable", "statement_timeout = '300ms'",
			"lock_timeout = '1ms'", "idle_in_transaction_session_timeout = '100ms'", "client_encoding = latin1", "datestyle = 'SQL, DMY'",
			"intervalstyle = sql_standard", "timezone = 'Asia/Kathmandu'", "gin_fuzzy_search_limit = 1", "bytea_output = escape",
		} {
			execSQL(t, db, "alter system set "+setting)
		}
		f.stopComponents(t, f.StopComponent, component)()
		db.Reset()
	}

	f.runLifecycles(100)
	f.waitForConvergence()
	f.mustRunCLI(t, "rebuild", "orders")
	f.mustRunCLI(t, "verify")
	// Without a WAL flush at commit, heartbeat records would arrive only once per wal_writer_delay.
	for range 5 {
		startedAt := queryScalar[time.Time](t, f.writeDB, `select clock_timestamp()`)
		waitUntilTrue(t, f.readDB, `select min(marked_at) > $1 from freshet.checkpoints`, startedAt)
		if elapsed := time.Since(startedAt); elapsed > 7*time.Second {
			t.Errorf("a heartbeat record took %v", elapsed)
		}
	}

	for index := range 10 {
		f.placeOrder(index + 1000)
	}
	f.stopComponents(t, f.KillComponent, stack.WriteDB)()
	f.writeDB.Reset()
	if count := queryScalar[int](t, f.writeDB, `select count(*) from orders where id ~ '-100[0-9]$'`); count != 10 {
		t.Errorf("%d of 10 acknowledged orders survived the crash", count)
	}
	f.waitForConvergence()
}
