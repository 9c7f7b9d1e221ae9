package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/monitor"
)

func TestStatusReportsRowSecurityAndFixClearsIt(t *testing.T) {
	f := newFixture(t)
	for _, database := range []struct {
		component stack.Component
		table     string
	}{{stack.WriteDB, "outbox"}, {stack.ReadDB, "freshet.audit"}} {
		alter := "alter table " + database.table
		execWithUndo(t, f.getPool(database.component), alter+" enable row level security; create policy appends on "+database.table+
			" for insert with check (true)", alter+" disable row level security; drop policy appends on "+database.table)
		stopEventLoss := f.filterPublication(t, "type = 'freshet.Mark'")
		f.placeOrder(database.component)
		placedAt := time.Now()
		stopEventLoss()

		reason := f.waitForReason(t, "row-security")
		if reason.Stage != monitor.Stage(database.component) || !strings.Contains(reason.Message, database.table) {
			t.Errorf("expected the table %s at %s, got %+v", database.table, database.component, reason)
		}
		newHTTPStatusClient(f.MonitorURL).waitForStatus(t, fmt.Sprint("down: row-security at ", database.component))
		if asOf := f.sendQuery("/v1/orders").getFreshAsOf(); asOf.After(placedAt) {
			t.Errorf("Fresh-As-Of is %v, but an order placed at %v is missing", asOf, placedAt)
		}
		f.runPrintedFix(t, reason)
		f.waitForConvergence()
		f.waitUntilHealthy()
	}
}

func TestRemovedOutboxRowsTriggerRebuild(t *testing.T) {
	f := newFixture(t)
	stopEventLoss := f.filterPublication(t, "type = 'freshet.Mark'")
	f.placeOrder("removed")
	placedAt := time.Now()
	startProjectors := f.stopComponents(t, f.StopComponent, bothProjectors...) // otherwise they rebuild before the test reads the status
	execSQL(t, f.writeDB, `truncate outbox`)
	stopEventLoss()

	reason := f.waitForReason(t, "outbox-rows-removed")
	if output, _ := f.runCLI(t, "status"); strings.Contains(output, "restored") {
		t.Errorf("the status wrongly reports a restore:\n%s", output)
	}
	if asOf := f.sendQuery("/v1/orders").getFreshAsOf(); asOf.After(placedAt) {
		t.Errorf("Fresh-As-Of is %v, but an order placed at %v is missing", asOf, placedAt)
	}
	startProjectors()
	f.waitForConvergence()
	f.runPrintedFix(t, reason)
	f.waitUntilHealthy()
}

func TestProjectorsRunAuditWithoutMonitor(t *testing.T) {
	f := newFixture(t)
	startMonitor := f.stopComponents(t, f.KillComponent, stack.Monitor)
	stopEventLoss := f.filterPublication(t, "type = 'freshet.Mark'")
	f.placeOrder("lost")
	stopEventLoss()
	f.waitUntilFreshAfter(t, "/v1/orders", time.Now())
	require.NoError(t, f.compareWithModel())
	waitUntilTrue(t, f.writeDB, `select not exists (table outbox)`)

	reason := f.waitForReason(t, "monitor-down")
	if !strings.Contains(reason.Message, "A projector audits") {
		t.Errorf("got %+v", reason)
	}
	f.runPrintedFix(t, reason)
	startMonitor()
	f.waitUntilHealthy()
}

func TestRedeliverySkipsDiscardedDeadLetters(t *testing.T) {
	f := newFixture(t)
	f.discardDeadLettersOnCleanup()
	execSQL(t, f.writeDB, fmt.Sprintf(`insert into outbox (id, aggregatetype, aggregateid, type, payload, version, occurred_at)
		select id, 'order', key, 'Bogus', case when is_envelope then freshet.envelope(id, key, 1, now(), 'Bogus', 1, '{}') else '{}' end, 1, now()
		from (values (gen_random_uuid(), '%s', false), (gen_random_uuid(), '%s', true)) as invalid (id, key, is_envelope)`, f.formatID("a"), f.formatID("b")))
	f.waitForParked("a unreadable, b 1 failed")
	rows := f.listOutboxRows()
	f.mustRunCLI(t, "dlq", "discard", "--all")
	waitUntilTrue(t, f.writeDB, `select not exists (table outbox)`)
	f.produceRecords(t, rows...)
	f.checkAfterDrain()
	f.waitUntilHealthy()
}

func TestResendReplacesCorruptedRecords(t *testing.T) {
	f := newFixture(t)
	f.discardDeadLettersOnCleanup()
	stopEventLoss := f.filterPublication(t, "type = 'freshet.Mark'")
	for _, name := range []string{"a", "b", "c", "d"} {
		f.placeOrder(name)
	}
	rows := f.listOutboxRows()
	rows[0].Value = rows[0].Value[:20]
	rows[1].Value = []byte(strings.Replace(string(rows[1].Value), "OrderPlaced", "OrderCorrupted", 1))
	rows[2] = outboxRow{Value: fmt.Appendf(nil, "%q", rows[2].Value)} // a JSON converter's output, without key or headers
	rows[3].Value = []byte(strings.Replace(string(rows[3].Value), `"version":1`, `"version":7`, 1))
	f.produceRecords(t, append(rows, outboxRow{Key: "freshet.Mark", Value: []byte("corrupted")})...)
	f.waitForParked("a unreadable, b 1 failed, d 7 gap")
	stopEventLoss()
	f.waitForConvergence()
	f.waitForParked("")
	f.waitForDeadLetters(0)
	f.waitUntilHealthy()
}
