package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/test/testutil"
)

// TestPrintedFixesClearReasons causes the reasons that are destructive or slow, and runs each fix as printed.
// Where the monitor would repair the fault automatically, the case stops it, so that only the fix can clear the reason.
func TestPrintedFixesClearReasons(t *testing.T) {
	t.Parallel()
	p := startIsolatedPipeline(t)
	for _, c := range []struct {
		name string
		test func(*testing.T, *fixture)
	}{
		{"connector-missing", testConnectorMissingFix},
		{"connector-failed", testConnectorFailedFix},
		{"connector-behind", testConnectorBehindFix},
		{"topic-missing", testTopicMissingFix},
		{"slot-lost", testSlotLostFix},
		{"wal-retained", testWALRetainedFix},
		{"audit-failing", testAuditFailingFix},
		{"gaps", testGapsFix},
		{"drift", testDriftFix},
		{"projector-behind", testProjectorBehindFix},
		{"projector-failing", testProjectorFailingFix},
		{"rebuild-failed", testRebuildFailedFix},
		{"rebuild-stuck", testRebuildStuckFix},
		{"rebuild-abandoned", testRebuildAbandonedFix},
		{"verify-failed", testVerifyFailedFix},
		{"read-model-restored", testReadModelRestoredFix},
		{"not-migrated and no-projection", testEmptyReadDatabaseFixes},
		{"connector-stalled", testConnectorStalledFix},
	} {
		p.runStep(t, c.name, func(t *testing.T, f *fixture) {
			f.placeOrder("before")
			f.waitForConvergence()
			if t.Run("fix", func(t *testing.T) { f.t = t; c.test(t, f) }) { // its cleanups run before the checks below
				f.t = t
				f.placeOrder("after")
				f.waitForConvergence()
				f.waitUntilHealthy()
			}
		})
	}
	p.runStep(t, "type-unread", testTypeUnreadFix) // last, since the reason never clears
}

func testConnectorMissingFix(t *testing.T, f *fixture) {
	if resp := sendRequest(http.MethodDelete, f.ConnectURL+"/connectors/"+f.Name.Connector(), nil); resp.status != http.StatusNoContent {
		t.Fatalf("deleting the connector: got %v", resp)
	}
	f.placeOrder("pending")
	f.runPrintedFix(t, f.waitForReason(t, "connector-missing"))
}

func testConnectorFailedFix(t *testing.T, f *fixture) {
	f.stopComponents(t, f.StopComponent, stack.Monitor)
	f.configureTopic(t, "max.message.bytes", "10000")
	f.placeOrder("large", slices.Repeat([]orderLine{{SKU: "mug", Name: "Blue mug", Quantity: 1}}, 500)...)
	reason := f.waitForReason(t, "connector-failed")
	f.configureTopic(t, "max.message.bytes", "1048588")
	f.runPrintedFix(t, reason)
	f.waitForConvergence()
}

// testConnectorStalledFix holds the heartbeat query in a proxy, which blocks the task on a connection that stays open.
func testConnectorStalledFix(t *testing.T, f *fixture) {
	f.stopComponents(t, f.StopComponent, stack.Monitor)
	proxy := startPostgresProxy(t, f.getServerAddress(stack.WriteDB))
	f.routeThroughProxy(t, stack.WriteDB, proxy.address, stack.Connect)
	t.Cleanup(func() { f.routeThroughProxy(t, stack.WriteDB, f.getServerAddress(stack.WriteDB), stack.Connect) })
	require.NoError(t, f.WaitForHeartbeat(t.Context()))
	proxy.delayRequest(t, "freshet.mark(")
	proxy.waitForInterception(t)
	f.placeOrder("pending")
	f.runPrintedFix(t, f.waitForReason(t, "connector-stalled"))
	f.waitForConvergence()
}

func testConnectorBehindFix(t *testing.T, f *fixture) {
	execWithUndo(t, f.writeDB, `revoke execute on function freshet.mark() from freshet_debezium`, `grant execute on function freshet.mark() to freshet_debezium`)
	f.startTraffic()
	var reason monitor.Reason
	testutil.WaitUntil(t, func() error {
		if reason = f.waitForReason(t, "connector-behind"); !strings.Contains(reason.Message, "heartbeat query") {
			return fmt.Errorf("expected the message to name the heartbeat query, got %q", reason.Message)
		}
		return nil
	})
	checkFixOutput(t, reason, "grant execute on function freshet.mark()")
}

func testTopicMissingFix(t *testing.T, f *fixture) {
	f.stopComponents(t, f.StopComponent, stack.Monitor)
	f.deleteTopic(t, orderTopic)
	f.runPrintedFix(t, f.waitForReason(t, "topic-missing"))
}

func testSlotLostFix(t *testing.T, f *fixture) {
	f.stopComponents(t, f.StopComponent, stack.Monitor)
	resumeConnect := f.suspendComponent(t, stack.Connect)
	f.placeOrder("pending")
	f.invalidateSlot(t)
	resumeConnect()
	f.runPrintedFix(t, f.waitForReason(t, "slot-lost"))
	f.waitForConvergence()
}

func testWALRetainedFix(t *testing.T, f *fixture) {
	resumeConnector := f.pauseConnector(t)
	for !queryScalar[bool](t, f.writeDB, `select pg_current_wal_lsn() - restart_lsn > 2 ^ 30 from pg_replication_slots`) {
		execSQL(t, f.writeDB, `select pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()`)
	}
	checkFixOutput(t, f.waitForReason(t, "wal-retained"), "PAUSED")
	resumeConnector()
}

func testAuditFailingFix(t *testing.T, f *fixture) {
	execWithUndo(t, f.writeDB, `revoke update on freshet.prunes from freshet_monitor`, `grant update on freshet.prunes to freshet_monitor`)
	f.placeOrder("unpruned")
	checkFixOutput(t, f.waitForReason(t, "audit-failing"), "grant update on freshet.prunes")
}

// testGapsFix loses version 2 at every resend, so only a reload from the write model can close the gap.
func testGapsFix(t *testing.T, f *fixture) {
	f.filterPublication(t, "aggregateid <> '"+f.formatID("before")+"' or type <> 'OrderLinesChanged'")
	f.changeLines(f.formatID("before"), []orderLine{{"pen", "Pen", 1, 100}})
	f.changeStatus(f.formatID("before"), "paid")
	f.runPrintedFix(t, f.waitForReason(t, "gaps"))
	require.NoError(t, f.compareWithModel())
}

func testDriftFix(t *testing.T, f *fixture) {
	execSQL(t, f.readDB, fmt.Sprintf(`update %s.orders set total = 1 where order_id = '%s'`, f.getServingGeneration(t), f.formatID("before")))
	f.runVerify(1)
	f.runPrintedFix(t, f.waitForReason(t, "drift"))
	require.NoError(t, f.compareWithModel())
}

// createInsertTrigger runs a PL/pgSQL statement before each insert into the serving generation's table of orders.
func createInsertTrigger(t *testing.T, f *fixture, statement string) {
	execWithUndo(t, f.readDB, fmt.Sprintf(`
		create function public.injected_fault() returns trigger language plpgsql as $$ begin %s; return null; end $$;
		create trigger injected_fault before insert on %s.orders execute function public.injected_fault()`, statement, f.getServingGeneration(t)),
		`drop function public.injected_fault cascade`)
}

func testProjectorBehindFix(t *testing.T, f *fixture) {
	// The trigger polls for the lock and does not wait for it, which would be reported as a blocking session.
	createInsertTrigger(t, f, `while exists (select from pg_locks where locktype = 'advisory' and objid = 42) loop perform pg_sleep(0.1); end loop`)
	holdLocks(t, f.readDB, `select pg_advisory_xact_lock(42)`)
	f.placeOrder("delayed")
	reason := f.waitForReason(t, "projector-behind")
	f.waitForReasonCodes("window-broken")
	checkFixOutput(t, reason, f.formatID("delayed"))
}

func testProjectorFailingFix(t *testing.T, f *fixture) {
	createInsertTrigger(t, f, `raise 'injected failure'`)
	f.placeOrder("rejected")
	f.runPrintedFix(t, f.waitForReason(t, "projector-failing"))
	f.waitForConvergence()
}

func testRebuildFailedFix(t *testing.T, f *fixture) {
	removeFault := failIndexCreation(t, f, "raise_exception")
	f.execWithRetry(t, `drop view orders.daily_sales`) // a projector then requests a rebuild
	reason := f.waitForReason(t, "rebuild-failed")
	removeFault()
	f.runPrintedFix(t, reason)
	require.NoError(t, f.compareWithModel())
}

func testRebuildStuckFix(t *testing.T, f *fixture) {
	serving := f.getServingGeneration(t)
	failIndexCreation(t, f, "disk_full")
	execSQL(t, f.readDB, `insert into freshet.jobs (projection, version, kind, request) values ('orders', 1, 'rebuild', '{}')`)
	f.runPrintedFix(t, f.waitForReason(t, "rebuild-stuck"))
	f.waitForSoleGeneration(serving)
}

func testRebuildAbandonedFix(t *testing.T, f *fixture) {
	serving, releaseLock := f.getServingGeneration(t), f.blockCutover()
	startProjectors := f.stopComponents(t, f.KillComponent, bothProjectors...)
	releaseLock()
	f.runPrintedFix(t, f.waitForReason(t, "rebuild-abandoned"))
	startProjectors()
	f.waitForSoleGeneration(serving)
}

func testVerifyFailedFix(t *testing.T, f *fixture) {
	restoreGrant := execWithUndo(t, f.writeDB, `revoke select on order_history from freshet_projector`, `grant select on order_history to freshet_projector`)
	execSQL(t, f.readDB, `update freshet.generations set verified_at = now() - interval '25 hours'`) // the daily verification is due
	reason := f.waitForReason(t, "verify-failed")
	restoreGrant()
	f.runPrintedFix(t, reason)
}

func testReadModelRestoredFix(t *testing.T, f *fixture) {
	releaseLock := holdLocks(t, f.writeDB, `lock table order_history`) // delays the rebuild that a projector requests
	f.execWithRetry(t, formatTruncateSQL("^orders"))
	reason := f.waitForReason(t, "read-model-restored")
	releaseLock()
	if output, err := runShell(t, reason.Fix); err != nil {
		t.Fatalf("%s: %v\n%s", reason.Fix, err, output)
	}
	require.NoError(t, f.compareWithModel()) // without waiting, which would let that rebuild finish whatever the fix did
}

func testEmptyReadDatabaseFixes(t *testing.T, f *fixture) {
	f.stopComponents(t, f.StopComponent, bothProjectors...)
	f.execWithRetry(t, formatDropSchemasSQL("^(orders|freshet)"))
	f.runPrintedFix(t, f.waitForReason(t, "not-migrated"))
	f.runPrintedFix(t, f.waitForReason(t, "no-projection"))
	f.waitForConvergence()
}

func testTypeUnreadFix(t *testing.T, f *fixture) {
	f.mustRunCLI(t, "migrate", "--aggregate", "invoice")
	require.NoError(t, pgx.BeginFunc(t.Context(), f.writeDB, func(tx pgx.Tx) error {
		_, err := outbox.Append(t.Context(), tx, outbox.Event{Aggregate: event.Aggregate{Type: "invoice", ID: "1"}, Type: "InvoiceIssued"})
		return err
	}))
	checkFixOutput(t, f.waitForReason(t, "type-unread"), "READS", " order\n")
}
