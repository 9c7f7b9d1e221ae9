package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
)

func TestPipelineRecoversFromReadDatabaseLoss(t *testing.T) {
	t.Parallel()
	p := startIsolatedPipeline(t)
	const allSchemas = "^(orders|freshet)"
	newSQLFault := func(statement string) func(*testing.T, *consistencyChecker) {
		return func(t *testing.T, checker *consistencyChecker) {
			checker.pauseReadsDuring(func() { p.execWithRetry(t, statement) })
		}
	}
	restoreOldBackup := func(t *testing.T, checker *consistencyChecker) {
		backup := p.createBackup(t, stack.ReadDB)
		checker.fixture.runLifecycles(50)
		checker.fixture.waitUntilFresh()
		checker.allowsRegression.Store(true)
		p.restoreBackup(t, stack.ReadDB, backup)
	}
	for _, c := range []struct {
		name       string
		injectLoss func(*testing.T, *consistencyChecker)
	}{
		{"restored", restoreOldBackup},
		{"read tables truncated", newSQLFault(formatTruncateSQL("^orders"))},
		{"all tables truncated", newSQLFault(formatTruncateSQL(allSchemas))},
		{"views dropped", newSQLFault(formatDropSchemasSQL("^orders$"))},
		{"one table dropped", func(t *testing.T, checker *consistencyChecker) {
			newSQLFault("drop table "+p.getServingGeneration(t)+".product_sales cascade")(t, checker)
		}},
		{"read schemas dropped", newSQLFault(formatDropSchemasSQL("^orders"))},
		{"all schemas dropped", newSQLFault(formatDropSchemasSQL(allSchemas))},
		{"database recreated", func(t *testing.T, checker *consistencyChecker) {
			config := p.readDB.Config()
			config.ConnConfig.Database = "postgres"
			server, err := pgxpool.NewWithConfig(t.Context(), config)
			require.NoError(t, err)
			defer server.Close()
			checker.allowsRegression.Store(true)
			execSQL(t, server, `drop database freshet with (force)`)
			execSQL(t, server, `create database freshet`)
			p.readDB.Reset()
			checker.fixture.waitForReasonCodes("not-migrated")
			p.mustRunCLI(t, "migrate")
		}},
	} {
		for _, history := range []string{"kept", "gone"} {
			p.runStep(t, c.name+", history "+history, func(t *testing.T, f *fixture) {
				waitForHealing, checker := f.expectHealing(t, "rebuild", "job requested.*rebuild"), f.startConsistencyChecker(40)
				f.runLifecycles(50)
				f.waitUntilFresh()
				if history == "gone" {
					f.deleteAllRecords(t, orderTopic)
				}
				c.injectLoss(t, checker)
				waitForHealing()
				f.waitUntilHealthy()
				waitUntilTrue(t, f.readDB, `select not exists (select from freshet.jobs where state in ('queued', 'running'))`)
				checker.stopAndVerify()
				f.waitForSoleGeneration(f.getServingGeneration(t))
				f.mustRunCLI(t, "migrate")
			})
		}
	}
	p.mustRunCLI(t, "verify")
	p.expectNoDeadLetterLogged(t)
}

func TestRepairRevertsReadModelAfterWriteDatabaseRestore(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	f.placeOrderBatch()
	backup, ordersAtBackup := f.createBackup(t, stack.WriteDB), map[string]*order{}
	for id, o := range f.orders {
		ordersAtBackup[id] = new(*o)
		ordersAtBackup[id].History = slices.Clone(o.History)
	}
	f.changeBatchStatus("paid")
	f.changeStatus(f.formatID(0), "shipped")
	f.placeOrder("forgotten")
	f.placeOrder("again")
	f.waitUntilFresh()

	// The repair saves states before it reverts them, so this lock postpones it.
	allowRepair := holdLocks(t, f.readDB, `lock table freshet.reverted_states in share mode`)
	f.restoreBackup(t, stack.WriteDB, backup)
	f.orders = ordersAtBackup
	pens := []orderLine{{"pen", "Pen", 1, 100}}
	reused := []receipt{
		f.changeStatus(f.formatID(0), "cancelled"), // below the read model's version
		f.changeLines(f.formatID(1), pens),         // equal to it
		f.changeLines(f.formatID(2), pens),         // equal to it
		f.changeStatus(f.formatID(2), "paid"),      // above it
		f.placeOrder("again", pens...),
	}
	ackedAt := time.Now()
	unaffected := f.placeOrder("new")
	f.waitForReasonCodes("dead-letters")
	f.waitForParked("0 2 conflict, 1 2 conflict, 2 2 conflict, 2 3 gap, again 1 conflict")
	readWithToken := func(r receipt, waitSeconds string) response {
		return f.sendQuery(formatOrderPath(r.OrderID), "Consistency-Token", r.Token, "Prefer", "wait="+waitSeconds)
	}
	if resp := readWithToken(unaffected, "30"); resp.status != http.StatusOK {
		t.Errorf("an order without a conflict: got %v", resp)
	}
	for _, r := range reused {
		if resp := readWithToken(r, "0"); resp.status != http.StatusServiceUnavailable || resp.isFreshAfter(ackedAt) {
			t.Errorf("version %d of %s: got %v as of %s", r.Version, r.OrderID, resp, resp.header.Get("Fresh-As-Of"))
		}
	}

	unverified := f.waitForReason(t, "restart-unverified")
	allowRepair()
	f.waitForConvergence()
	f.runPrintedFix(t, unverified)
	for _, r := range reused {
		if resp := readWithToken(r, "0"); resp.status != http.StatusOK {
			t.Errorf("after the repair, version %d of %s: got %v", r.Version, r.OrderID, resp)
		}
	}
	f.changeStatus(f.formatID(1), "paid")
	f.checkAfterDrain()

	// Kafka still has the events that the restore reverted.
	for _, replay := range []func(){
		func() {
			defer f.stopComponents(t, f.StopComponent, bothProjectors...)()
			execSQL(t, f.readDB, `update freshet.checkpoints set next_offset = 0`)
		},
		func() { f.mustRunCLI(t, "rebuild", "orders", "--from", "kafka") },
	} {
		replay()
		f.checkAfterDrain()
	}

	states := f.exportRevertedStates()
	if len(states) != 42 || states[f.formatID(0)] != "3 shipped" || states[f.formatID(2)] != "2 paid" || states[f.formatID("forgotten")] != "1 placed" {
		t.Errorf("expected the 42 states from before the restore, got %v", states)
	}
	if queryScalar[bool](t, f.readDB, `select has_table_privilege('freshet_query', 'freshet.reverted_states', 'select')`) {
		t.Error("readers may select the reverted states")
	}
	f.runPrintedFix(t, f.waitForReason(t, "states-reverted"))
	f.waitUntilHealthy()
}

// exportRevertedStates returns "VERSION STATUS" by order id.
func (f *fixture) exportRevertedStates() map[string]string {
	f.t.Helper()
	states := map[string]string{}
	for line := range strings.Lines(f.mustRunCLI(f.t, "projection", "reverted", "export")) {
		var reverted struct {
			AggregateID string
			Version     int
			State       struct{ Status string }
		}
		require.NoError(f.t, json.Unmarshal([]byte(line), &reverted))
		states[reverted.AggregateID] = fmt.Sprint(reverted.Version, " ", reverted.State.Status)
	}
	return states
}

// The server keeps running during the restore, as with pg_restore.
func TestRepairRevertsReadModelAfterLogicalRestore(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	f.placeOrder("kept")
	f.waitForConvergence()
	execSQL(t, f.writeDB, `create schema backup; create table backup.orders as table orders;
		create table backup.order_history as table order_history; create table backup.versions as table freshet.aggregate_versions`)
	placeLostOrder := func(name string) {
		f.placeOrder(name)
		f.waitForConvergence()
		waitUntilTrue(t, f.writeDB, `select not exists (table outbox)`)
		delete(f.orders, f.formatID(name))
	}
	restoreTables := func() {
		execSQL(t, f.writeDB, `truncate orders, order_history, freshet.aggregate_versions; insert into orders table backup.orders;
			insert into order_history table backup.order_history; insert into freshet.aggregate_versions table backup.versions`)
	}

	// The edited sum needs the repair's last step, a rebuild.
	placeLostOrder("repaired")
	waitUntilTrue(t, f.readDB, `select bool_and(source_storage_id is not null) from freshet.generations`)
	execSQL(t, f.readDB, `update `+f.getServingGeneration(t)+`.daily_sales set revenue = revenue + 1`)
	restoreTables()
	f.waitForConvergence()
	f.waitUntilReasonClears(t, "restart-unverified")

	// No repair starts without heartbeat records, so the rebuild runs first.
	placeLostOrder("rebuilt")
	resume := f.pauseConnector(t)
	restoreTables()
	f.mustRunCLI(t, "rebuild", "orders")
	require.NoError(t, f.compareWithModel())
	resume()

	if states := f.exportRevertedStates(); !maps.Equal(states, map[string]string{f.formatID("repaired"): "1 placed", f.formatID("rebuilt"): "1 placed"}) {
		t.Errorf("expected the states of both lost orders, got %v", states)
	}
	f.mustRunCLI(t, "projection", "reverted", "delete", "--all")
	f.waitUntilHealthy()
}

func TestPipelineRecoversFromDatabaseFailover(t *testing.T) {
	t.Parallel()
	for server, clients := range map[stack.Component][]stack.Component{
		stack.WriteDB: {stack.Connect, stack.Commandsvc, stack.Projector, secondProjector, stack.Monitor},
		stack.ReadDB:  {stack.Queryapi, stack.Projector, secondProjector, stack.Monitor},
	} {
		t.Run(string(server), func(t *testing.T) {
			t.Parallel()
			f := startIsolatedPipeline(t).newFixture(t)
			proxy := startPostgresProxy(t, f.getServerAddress(server))
			f.routeThroughProxy(t, server, proxy.address, clients...)
			checker := f.startConsistencyChecker(40)
			f.waitUntilFresh()

			setServerParameter(t, f.getPool(server), "default_transaction_read_only", "on")
			f.waitForReasonCodes(fmt.Sprint(server, "-down"))
			if server == stack.WriteDB {
				if resp := f.postCommand("/v1/orders", f.newOrder("refused")); resp.status != http.StatusServiceUnavailable || resp.header.Get("Retry-After") == "" {
					t.Errorf("on a read-only database, got %v", resp)
				}
				if resp := sendRequest(http.MethodGet, f.CommandURL+"/readyz", nil); resp.status != http.StatusServiceUnavailable {
					t.Errorf("/readyz on a read-only database: got %v", resp)
				}
			}
			promoted, err := stack.StartStack(t.Context(), stack.Options{Dir: f.createBackup(t, server), FreePorts: true, Only: []stack.Component{server}})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, promoted.StopAllComponents()) })
			proxy.upstream.Store(new(parseHost(promoted.WriteDB + promoted.ReadDB)))

			f.runLifecycles(20)
			checker.stopAndVerify()
			f.expectNoDeadLetterLogged(t)
		})
	}
}
