package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/test/testutil"
)

func TestStatusReportsSessionBlockingProjector(t *testing.T) {
	f := newFixture(t)
	table := f.getServingGeneration(t) + ".orders"
	pid := openTransaction(t, f.ReadDB, "create index on "+table+" (status) where status <> 'confidential'")
	f.placeOrder("blocked")

	// The monitor's role cannot read the session's state in pg_stat_activity.
	reason := newHTTPStatusClient(f.MonitorURL).waitForStatus(t, "down: session-blocking at read-db").Reasons[0]
	if checkMessage(t, reason, fmt.Sprint("session ", pid), table); strings.Contains(reason.Message, "confidential") {
		t.Errorf("the message has the session's query: %s", reason.Message)
	}
	f.expectCLIOutput(1, []string{"doctor"}, fmt.Sprint("fix: freshet terminate read-db ", pid))
	f.runPrintedFix(t, f.waitForReason(t, "session-blocking"))
	f.waitForConvergence()
	f.waitUntilHealthy()
}

func TestConnectorResetFailsDuringOpenWriteTransaction(t *testing.T) {
	f := newFixture(t)
	pid := openTransaction(t, f.WriteDB, "select pg_current_xact_id()")
	f.expectCLIFailure(t, fmt.Sprint("freshet terminate write-db ", pid), "connector", "reset")
	f.placeOrder("after")
	f.waitForConvergence()
}

func TestStatusReportsPublishedDeletes(t *testing.T) {
	f := newFixture(t)
	const restore = `alter publication freshet_outbox set (publish = 'insert')`
	execWithUndo(t, f.writeDB, `
		alter publication freshet_outbox set table outbox (id, aggregatetype, aggregateid, type, payload, traceparent, kafka_partition);
		alter publication freshet_outbox set (publish = 'insert, delete')`, restore)
	f.placeOrder("a")
	reason := f.waitForReason(t, "publication-broken")
	checkMessage(t, reason, "publishes deletes")
	f.expectCLIOutput(1, []string{"doctor"}, "publishes deletes", restore)
	newHTTPStatusClient(f.MonitorURL).waitForStatus(t, "degraded: publication-broken at write-db")
	f.runPrintedFix(t, reason)
	f.waitForConvergence()
	f.waitUntilHealthy()
}

func TestStatusReportsStoppedAPIAsDegraded(t *testing.T) {
	for _, component := range []stack.Component{stack.Commandsvc, stack.Queryapi} {
		t.Run(string(component), func(t *testing.T) {
			f := newFixture(t)
			f.waitUntilHealthy()
			f.stopComponents(t, f.StopComponent, component)
			newHTTPStatusClient(f.MonitorURL).waitForStatus(t, fmt.Sprint("degraded: api-down at ", component))
			waitForMetrics(t, f.MonitorURL, map[string]float64{`freshet_reason{freshet_code="api-down"}`: 1})
			f.runPrintedFix(t, f.waitForReason(t, "api-down"))
			f.waitUntilHealthy()
		})
	}
}

func TestMonitorReportsAndRepairsSlotStalls(t *testing.T) {
	t.Parallel()
	p := startIsolatedPipeline(t)
	p.redeployComponents(t, func(command, env []string) ([]string, []string) {
		return command, append(env, "FRESHET_MAX_SLOT_LAG_MIB=16")
	}, stack.Monitor)
	writeWAL := func(t *testing.T) {
		execSQL(t, p.writeDB, `create table filler as select repeat('x', 1000) from generate_series(1, 40000); drop table filler`)
	}

	p.runStep(t, "publication dropped and created again", func(t *testing.T, f *fixture) {
		execSQL(t, f.writeDB, `drop publication freshet_outbox`)
		f.runLifecycles(10)
		newHTTPStatusClient(f.MonitorURL).waitForStatus(t, "down: publication-broken at write-db")
		execSQL(t, f.writeDB, `create publication freshet_outbox for table outbox`)
		f.waitForConvergence()
		f.waitUntilHealthy()
	})
	p.runStep(t, "new slot waits for a transaction", func(t *testing.T, f *fixture) {
		pid := openTransaction(t, f.WriteDB, "select pg_current_xact_id()")
		execSQL(t, f.writeDB, `select freshet.drop_connector_slot('freshet_outbox')`)
		f.runLifecycles(10)
		reason := newHTTPStatusClient(f.MonitorURL).waitForStatus(t, "down: session-blocking at write-db").Reasons[0]
		checkMessage(t, reason, fmt.Sprint("session ", pid), "slot")
		f.runPrintedFix(t, reason)
		f.waitForConvergence()
		f.waitUntilHealthy()
	})
	// A suspended WAL sender simulates the decoding of a large transaction: it sends nothing, and no counter advances.
	p.runStep(t, "slow decoding is not interrupted", func(t *testing.T, f *fixture) {
		senderPID := f.getWALSenderPID(t)
		if senderPID == 0 {
			t.Fatal("the slot has no WAL sender")
		}
		resume := wrapOnce(func() { require.NoError(t, syscall.Kill(senderPID, syscall.SIGCONT)) })
		t.Cleanup(resume)
		healingCount := f.countLogLines(t, "remediation succeeded|remediation failed", stack.Monitor)
		require.NoError(t, syscall.Kill(senderPID, syscall.SIGSTOP))
		restartDeadline := time.After(28 * time.Second)
		writeWAL(t)
		f.runLifecycles(10)
		checkMessage(t, f.waitForReason(t, "connector-behind"), fmt.Sprintf("(process %d)", senderPID))
		<-restartDeadline
		resume()
		f.waitForConvergence()
		if f.countLogLines(t, "remediation succeeded|remediation failed", stack.Monitor) != healingCount || f.getWALSenderPID(t) != senderPID {
			t.Error("the monitor has restarted the connector or dropped its slot")
		}
	})
	p.runStep(t, "slot of a paused connector is dropped past the limit", func(t *testing.T, f *fixture) {
		// As in a production deployment, the function's owner then lacks the privilege to terminate the WAL sender.
		execSQL(t, f.writeDB, `create role slot_owner replication; alter function freshet.drop_connector_slot owner to slot_owner`)
		waitForHealing := f.expectHealing(t, "drop-lagging-slot", "remediation succeeded.*drop-lagging-slot")
		resume := f.pauseConnector(t)
		f.runLifecycles(10)
		writeWAL(t)
		waitForHealing()
		waitUntilTrue(t, f.writeDB, `select not exists (select from pg_replication_slots)`)
		newHTTPStatusClient(f.MonitorURL).waitForStatus(t, "down: connector-paused at connect")
		f.runLifecycles(10)
		resume()
		f.waitForConvergence()
		f.waitUntilHealthy()
	})
	p.expectNoDeadLetterLogged(t)
}

func TestStatusKeepsStableFixDuringProjectorDelay(t *testing.T) {
	t.Parallel()
	p := startIsolatedPipeline(t)
	p.runStep(t, "stall without evidence", func(t *testing.T, f *fixture) {
		execSQL(t, f.readDB, `
			create table public.delay as select;
			create function public.wait_for_delay() returns trigger language plpgsql security definer as $$
			begin
				while exists (select from public.delay) loop perform pg_sleep(0.1); end loop;
				return null;
			end $$;
			create trigger delay before insert on `+f.getServingGeneration(t)+`.orders execute function public.wait_for_delay()`)
		f.placeOrder("delayed")
		reason := f.waitForReason(t, "projector-stalled")
		checkMessage(t, reason, "The cause is unknown")
		checkFixOutput(t, reason, f.formatID("delayed"))
		execSQL(t, f.readDB, `delete from public.delay`)
		f.waitForConvergence()
		f.waitUntilHealthy()
	})
	p.runStep(t, "backlog", func(t *testing.T, f *fixture) {
		const backlogSize = 150_000
		resume := f.pauseConnector(t)
		original := f.placeOrder("original").OrderID
		_, err := f.writeDB.Exec(t.Context(), copyOrderSQL, original, 1, backlogSize)
		require.NoError(t, err)
		f.waitForReasonCodes("window-broken")
		resume()
		var codes []monitor.Code
		var fixes []string
		for deadline := time.Now().Add(2 * testutil.Timeout); ; time.Sleep(250 * time.Millisecond) {
			status, err := newHTTPStatusClient(f.MonitorURL).getStatus()
			require.NoError(t, err)
			if status.State == monitor.OK {
				break
			} else if time.Now().After(deadline) {
				t.Fatalf("the backlog has not drained: %+v", status)
			}
			// Ignore the samples before the connector's first record and after the last one is applied but not yet audited.
			if reason := status.Reasons[0]; strings.HasSuffix(string(reason.Code), "-behind") || len(codes) > 0 && status.State == monitor.Down {
				codes, fixes = append(codes, reason.Code), append(fixes, reason.Fix)
			}
		}
		t.Logf("first reasons: %v", codes)
		if codes, fixes = slices.Compact(codes), slices.Compact(fixes); len(fixes) != 1 || len(codes) > 3 {
			t.Errorf("expected one fix and at most 3 successive codes, got %q and %q", fixes, codes)
		}
	})
}
