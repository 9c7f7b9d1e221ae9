package audit_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/monitor/audit"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const (
	waitTimeout  = time.Minute
	isComplete   = `select (select prune_number from items_g1.freshness) >= (select number from freshet.prunes)`
	isFreshAfter = `select fresh_as_of > $1 from items_g1.freshness`
)

// fixture is one database that has both an outbox and a serving generation, items_g1.
type fixture struct {
	*testing.T
	db *pgxpool.Pool
}

func newFixture(t *testing.T) fixture {
	f := fixture{t, testdb.New(t, "item")}
	require.NoError(f, pgx.BeginFunc(t.Context(), f.db, func(tx pgx.Tx) error {
		_, err := readdb.CreateGeneration(t.Context(), tx, readdb.Generation{Projection: "items", AggregateTypes: []string{"item"}}, "")
		return err
	}))
	f.executeSQL(`update freshet.generations set state = 'serving'; update items_g1.freshness set prune_number = 1`)
	return f
}

func (f fixture) executeSQL(statements string) {
	f.Helper()
	_, err := f.db.Exec(f.Context(), statements)
	require.NoError(f, err)
}

func (f fixture) isTrue(query string, args ...any) (result bool) {
	f.Helper()
	require.NoError(f, f.db.QueryRow(f.Context(), `select coalesce((`+query+`), false)`, args...).Scan(&result))
	return result
}

func (f fixture) waitUntil(query string, args ...any) {
	f.Helper()
	for deadline := time.Now().Add(waitTimeout); !f.isTrue(query, args...); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("not true after %v: %s", waitTimeout, query)
		}
	}
}

// waitForRound returns once an audit round that started after the call has ended.
func (f fixture) waitForRound() {
	f.Helper()
	f.waitUntil(`select (findings ->> 'measuredAt')::timestamptz > $1 from freshet.audit`, time.Now())
}

// startAuditor runs auditor with the privileges of role until the test ends.
func (f fixture) startAuditor(auditor *audit.Auditor, role string) (stop func()) {
	config := f.db.Config()
	config.ConnConfig.RuntimeParams["role"] = role
	pool, err := pgxpool.NewWithConfig(f.Context(), config)
	require.NoError(f, err)
	auditor.Read, auditor.OnResend = pool, func(context.Context, int) {}
	if auditor.Write == nil {
		auditor.Write = pool
	}
	ctx, cancel := context.WithCancel(f.Context())
	var running sync.WaitGroup
	running.Go(func() { auditor.RunAudits(ctx) })
	stop = func() { cancel(); running.Wait(); pool.Close() }
	f.Cleanup(stop)
	return stop
}

func (f fixture) startMonitor() (stop func()) {
	return f.startAuditor(&audit.Auditor{StaleAfter: time.Second, InboxRetention: time.Hour}, "freshet_monitor")
}

// insertEvents adds the first event of the items 1 to itemCount, dated a minute ago.
func (f fixture) insertEvents(itemCount int) {
	f.executeSQL(fmt.Sprintf(`insert into outbox (id, aggregatetype, aggregateid, type, payload, version, occurred_at)
		select gen_random_uuid(), 'item', n, 'Created', '{}', 1, clock_timestamp() - interval '1 minute' from generate_series(1, %d) as n`, itemCount))
}

// applyEvents stores what a projector would for the outbox rows that meet condition.
func (f fixture) applyEvents(condition string) {
	f.executeSQL(`with inbox as (insert into items_g1.inbox_messages select id from outbox where ` + condition + `)
		insert into items_g1.aggregate_states select aggregatetype, aggregateid, version, occurred_at from outbox where ` + condition)
}

func TestRemovedOutboxRowsStopFreshness(t *testing.T) {
	for name, statements := range map[string]string{
		"delete":           `delete from outbox`,
		"truncate":         `truncate outbox`,
		"update":           `update outbox set version = 0`,
		"replica role":     `set local session_replication_role = replica; delete from outbox`,
		"disabled trigger": `alter table outbox disable trigger user; delete from outbox`,
		"enabled again":    `alter table outbox disable trigger user; delete from outbox; alter table outbox enable trigger user`,
		"recreated table": `alter table outbox rename to old_outbox; create table public.outbox (like old_outbox including all);
			grant all on outbox to freshet_monitor`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.insertEvents(1)
			insertedAt := time.Now()
			f.startMonitor()
			f.waitForRound()
			f.executeSQL(statements)
			f.waitForRound()
			if f.isTrue(isComplete) || f.isTrue(isFreshAfter, insertedAt) {
				t.Fatal("the generation is complete or fresh without the removed event")
			}

			// A rebuilt generation stays complete, and the next removal is detected without an auditor.
			f.executeSQL(`update items_g1.freshness set prune_number = (select number + 1 from freshet.prunes); delete from outbox where false`)
			f.waitForRound()
			if !f.isTrue(isComplete) {
				t.Fatal("the rebuilt generation is incomplete")
			}
			f.insertEvents(1)
			if f.executeSQL(`delete from outbox`); f.isTrue(isComplete) {
				t.Error("the second removal was not detected")
			}
		})
	}
}

func TestNonRemovingStatementsKeepGenerationsComplete(t *testing.T) {
	f := newFixture(t)
	f.executeSQL(`truncate outbox`)
	f.insertEvents(3)
	for _, statement := range []string{
		`delete from outbox where false`, `update outbox set payload = '{"corrected": true}'`, `select freshet.mark()`,
		`begin; delete from outbox; rollback`, `vacuum (full, freeze) outbox, pg_trigger`, `select freshet.register_aggregate_type('other', 1)`,
	} {
		f.executeSQL(statement)
	}
	page, err := writedb.ReadPage(t.Context(), f.db, writedb.PageRequest{Limit: 2, MayWrite: true})
	require.NoError(t, err)
	require.NoError(t, writedb.ResendRows(t.Context(), f.db, page.Rows[:1]))
	require.NoError(t, writedb.PruneRows(t.Context(), f.db, page.Rows[1:], 1))
	payloads, err := writedb.DrainOutbox(t.Context(), f.db)
	require.NoError(t, err)
	if len(payloads) != 2 || !f.isTrue(isComplete) {
		t.Errorf("expected 2 rows and a complete generation, actual %d rows", len(payloads))
	}
}

func TestConcurrentPruneDoesNotHideRemoval(t *testing.T) {
	f := newFixture(t)
	f.insertEvents(2)
	page, err := writedb.ReadPage(t.Context(), f.db, writedb.PageRequest{Limit: 1})
	require.NoError(t, err)
	f.executeSQL(`delete from outbox where aggregateid = '2'`)

	// The auditor takes its number from a generation that joined after the removal.
	server, err := writedb.DescribeServer(t.Context(), f.db)
	require.NoError(t, err)
	batch := &pgx.Batch{}
	readdb.QueueRaisePruneNumber(batch, readdb.Generation{Schema: "items_g1"}, server.PruneNumber+2)
	require.NoError(t, f.db.SendBatch(t.Context(), batch).Close())
	require.NoError(t, writedb.PruneRows(t.Context(), f.db, page.Rows, server.PruneNumber+2))
	if f.isTrue(isComplete) {
		t.Error("the generation is complete without the removed event")
	}
}

func TestFutureTimestampsAreReplaced(t *testing.T) {
	for name, fault := range map[string]string{
		"working audit":           `select`,
		"failing audit":           `revoke select on outbox from freshet_monitor`,
		"incomplete generation":   `update freshet.prunes set number = 100`,
		"lease of a dead monitor": `insert into freshet.audit (auditor, renewed_at) values (gen_random_uuid(), now() + interval '1 hour')`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.insertEvents(1)
			f.executeSQL(fault + `; update items_g1.freshness set fresh_as_of = now() + interval '1 hour', others_as_of = now() + interval '1 hour'`)
			if asOf, err := readdb.ReadFreshAsOf(t.Context(), f.db, readdb.Generation{Schema: "items_g1"}); asOf != nil || err != nil {
				t.Errorf("expected unknown freshness, actual %v (error: %v)", asOf, err)
			}
			f.startMonitor()
			f.waitUntil(`select greatest(fresh_as_of, others_as_of) <= (select occurred_at + interval '1 second' from outbox) from items_g1.freshness`)
		})
	}
}

func TestLostEventIsResentAfterClockStep(t *testing.T) {
	f := newFixture(t)
	f.executeSQL(`insert into outbox (id, aggregatetype, aggregateid, type, payload, version, occurred_at)
			values (gen_random_uuid(), 'item', '1', 'Created', '{}', 1, now() + interval '1 hour');
		insert into freshet.checkpoints (generation, aggregate_type, partition, topic_id) values (1, 'item', 0, 'topic')`)
	f.startMonitor()
	f.waitForRound()
	f.executeSQL(`update freshet.checkpoints set marked_at = clock_timestamp()`)
	f.waitUntil(`select findings ->> 'lost' = '1' from freshet.audit`)
}

func TestStaleCountIsExactAsOfScanStart(t *testing.T) {
	const itemCount = 12_000 // three pages
	f := newFixture(t)
	f.insertEvents(itemCount)
	f.applyEvents(`aggregateid = '1'`)
	f.executeSQL(`create table stale_counts (id serial, stale_count int);
		create function record_count() returns trigger language plpgsql security definer as $$
			begin insert into stale_counts (stale_count) values ((new.findings ->> 'staleObjects')::int); return null; end $$;
		create trigger record_count after update on freshet.audit for each row when (new.findings is not null) execute function record_count()`)

	// The first page's prune waits for this lock while the other events are applied.
	lock, err := f.db.Begin(t.Context())
	require.NoError(t, err)
	_, err = lock.Exec(t.Context(), `select from freshet.prunes for update`)
	require.NoError(t, err)
	f.startMonitor()
	f.waitUntil(`select count(*) > 0 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`)
	f.applyEvents(`aggregateid <> '1'`)
	require.NoError(t, lock.Rollback(t.Context()))

	f.waitUntil(`select bool_or(stale_count = 0) from stale_counts`)
	var counts []int
	require.NoError(t, f.db.QueryRow(t.Context(), `select array_agg(distinct stale_count order by stale_count) from stale_counts`).Scan(&counts))
	if len(counts) != 2 || counts[1] != itemCount-1 {
		t.Errorf("expected the counts 0 and %d, actual %v", itemCount-1, counts)
	}
}

func TestEstimateCountsAggregatesAndNotEvents(t *testing.T) {
	f := newFixture(t)
	f.insertEvents(60_000)
	f.applyEvents(`aggregateid::int <= 30000`)
	f.executeSQL(`insert into outbox (id, aggregatetype, aggregateid, type, payload, version, occurred_at)
		select gen_random_uuid(), aggregatetype, aggregateid, type, payload, 2, occurred_at + interval '1 s' from outbox where aggregateid::int > 20000`)
	generations, err := readdb.ListGenerations(t.Context(), f.db, "")
	require.NoError(t, err)
	databases := audit.Databases{Write: f.db, Read: f.db}

	estimate, err := databases.EstimateStaleObjects(t.Context(), generations, time.Second)
	require.NoError(t, err)
	require.InEpsilon(t, 40_000, estimate, 0.2) // over 6 standard deviations
	estimate, err = databases.EstimateStaleObjects(t.Context(), generations, time.Hour)
	require.NoError(t, err)
	require.Zero(t, estimate)
}

func TestRowSecurityStopsFreshnessAndIsStored(t *testing.T) {
	for _, table := range []string{"public.outbox", "freshet.prunes", "freshet.generations", "freshet.checkpoints", "items_g1.aggregate_states"} {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.executeSQL(`alter table ` + table + ` enable row level security`)
			enabledAt := time.Now()
			f.startMonitor()
			f.waitUntil(`select to_json(audit)::text like '%row-level security%' || $1 || '%' from freshet.audit`, table)
			if f.isTrue(isFreshAfter, enabledAt) {
				t.Error("freshness advanced")
			}
			f.executeSQL(`alter table ` + table + ` disable row level security`)
			f.waitUntil(isFreshAfter, enabledAt)
		})
	}
}

func TestProjectorAuditsOnlyWithoutMonitor(t *testing.T) {
	f := newFixture(t)
	stopMonitor := f.startMonitor()
	f.waitForRound()

	// A projector that cannot prune does not keep the lease from one that can.
	readOnly, err := pgxpool.New(t.Context(), f.db.Config().ConnString()+"&default_transaction_read_only=on")
	require.NoError(t, err)
	t.Cleanup(readOnly.Close)
	f.startAuditor(&audit.Auditor{Write: readOnly, InProjector: true}, "freshet_projector")
	if f.waitForRound(); f.isTrue(`select exists (table freshet.projector_audit)`) {
		t.Fatal("a projector acquired the lease while a monitor held it")
	}
	stopMonitor()
	f.waitUntil(`select failure ->> 'message' like '%read-only%' from freshet.projector_audit`)

	f.executeSQL(`grant usage on schema items_g1 to freshet_projector; grant all on all tables in schema items_g1 to freshet_projector`) // as their owner
	projector := &audit.Auditor{InProjector: true}
	f.startAuditor(projector, "freshet_projector")
	f.insertEvents(1)
	f.applyEvents(`true`)
	f.waitUntil(isFreshAfter, time.Now())
	f.waitUntil(`select not exists (table outbox) and findings is not null from freshet.projector_audit`)
	state, err := audit.ReadState(t.Context(), f.db)
	require.NoError(t, err)
	if !state.ByProjector || state.Findings.StaleAfter != time.Second {
		t.Errorf("expected a projector's findings with the monitor's window, actual %+v", state)
	}

	f.startMonitor()
	f.waitUntil(`select p.renewed_at < m.renewed_at - interval '1 second' from freshet.projector_audit p, freshet.audit m`)
	if state, err = audit.ReadState(t.Context(), f.db); err != nil || state.ByProjector || projector.IsLeader() {
		t.Errorf("the projector still holds the lease: %+v (error: %v)", state, err)
	}
}
