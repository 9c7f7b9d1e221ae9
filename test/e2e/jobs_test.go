package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/test/testutil"
)

func TestVerifyComparesInFlightAggregates(t *testing.T) {
	f := newFixture(t)
	f.placeOrder("changed")
	f.waitForConvergence()
	resume := f.pauseConnector(t)
	f.changeStatus(f.formatID("changed"), "paid")
	f.placeOrder("new")
	if v := runJSONCommand[[]struct{ Drift, NotCompared int }](t, f.pipeline, 1, "verify")[0]; v.Drift != 0 || v.NotCompared != 2 {
		t.Fatalf("expected 2 objects not compared and no drift, got %+v", v)
	}

	// The difference exists only once the events are applied, after the verification has taken its snapshot.
	restoreRows := execWithUndo(t, f.writeDB, `update orders set customer_id = 'ada' where currency = '`+f.currency+`'`,
		`update orders set customer_id = null where currency = '`+f.currency+`'`)
	verify, output := f.startCLI(t, "verify")
	waitUntilTrue(t, f.readDB, `select exists (select from freshet.jobs where state = 'running' and progress->>'step' like 'waiting for%')`)
	resume()
	if err := verify.Wait(); err == nil || strings.Contains(output.String(), "not compared") ||
		!strings.Contains(output.String(), f.formatID("changed")) || !strings.Contains(output.String(), f.formatID("new")) {
		t.Errorf("expected a difference in both orders, got %v\n%s", err, output)
	}
	restoreRows()
	f.mustRunCLI(t, "verify")
}

func TestRebuildDoesNotRecordVerification(t *testing.T) {
	f := newFixture(t)
	getProjection := func() monitor.Projection {
		return runJSONCommand[[]monitor.Projection](t, f.pipeline, 0, "projection", "list")[0]
	}
	f.waitForSoleGeneration(f.startRebuild()().Generation)
	time.Sleep(2 * time.Second) // a projector would have requested a verification by now
	if p := getProjection(); p.VerifiedAt != nil || p.Drift != nil || p.Verifying != nil {
		t.Errorf("expected no verification after a rebuild, got %+v", p)
	}
	f.mustRunCLI(t, "verify")
	if p := getProjection(); p.VerifiedAt == nil || *p.Drift != 0 {
		t.Errorf("expected a verification without drift, got %+v", p)
	}
}

func TestExplainReportsParkedRecordAtEqualVersions(t *testing.T) {
	f := newFixture(t)
	f.discardDeadLettersOnCleanup()
	f.placeOrder("good")
	f.waitForConvergence()
	f.produceRecords(t, f.newInvalidRecords()[0])
	fix := fmt.Sprint("freshet dlq discard ", f.waitForDeadLetters(1)[0].ID)
	e, err := f.newCLIStatusClient(t).explainOrder(f.formatID("good"))
	require.NoError(t, err)
	if e.Verdict != monitor.Parked || trimDirFlag(formatNullable(e.Fix)) != fix {
		t.Fatalf("expected parked with the fix %q, got %+v", fix, e)
	}
}

func TestExplainReportsDriftAfterValuesExpire(t *testing.T) {
	f := newFixture(t)
	f.placeOrder("drifted")
	f.placeOrder("intact")
	f.waitForConvergence()
	const value = "a private address"
	execSQL(t, f.writeDB, `update orders set country = '`+value+`' where id = '`+f.formatID("drifted")+`'`)
	t.Cleanup(func() { f.mustRunCLI(t, "verify", "--repair") })
	f.expectCLIFailure(t, value, "verify")
	execSQL(t, f.readDB, `update freshet.jobs set renewed_at = renewed_at - interval '2 minutes' where state in ('done', 'failed')`)

	t.Run("values expire", func(t *testing.T) {
		waitUntilTrue(t, f.readDB, `select not exists (select from freshet.jobs where strpos(jobs::text, $1) > 0)`, value)
	})
	cli := f.newCLIStatusClient(t)
	e, err := cli.explainOrder(f.formatID("drifted"))
	require.NoError(t, err)
	if e.Verdict != monitor.Drifted {
		t.Fatalf("expected drifted, got %+v", e)
	}
	cli.waitForVerdict(t, f.formatID("intact"), "fresh at null, 1/1: null")
	if output, err := runShell(t, *e.Fix); err != nil {
		t.Fatalf("%s: %v\n%s", *e.Fix, err, output)
	}
	cli.waitForVerdict(t, f.formatID("drifted"), "fresh at null, 1/1: null")
}

func TestRepeatedRepairJoinsRunningJob(t *testing.T) {
	f := newFixture(t)
	lastJobID := queryScalar[int64](t, f.readDB, `select max(id) from freshet.jobs`)
	release := holdLocks(t, f.writeDB, `lock table order_history`)
	for range 2 {
		startedAt := queryScalar[time.Time](t, f.readDB, `select now()`)
		repair, _ := f.startCLI(t, "verify", "--repair")
		waitUntilTrue(t, f.readDB, `select exists (select from pg_stat_activity where backend_start > $1 and usename = current_user and query like '%freshet.jobs%'
			and pid <> pg_backend_pid() and state = 'idle')`, startedAt)
		require.NoError(t, repair.Process.Signal(os.Interrupt))
		if err := repair.Wait(); err == nil {
			t.Fatal("the repair ended although the write model is locked")
		}
	}
	if count := queryScalar[int](t, f.readDB, `select count(*) from freshet.jobs where id > $1`, lastJobID); count != 1 {
		t.Errorf("expected 1 job, got %d", count)
	}
	release()
	waitUntilTrue(t, f.readDB, `select bool_and(state = 'done') from freshet.jobs where id > $1`, lastJobID)
}

func TestStatusReportsFailingSnapshot(t *testing.T) {
	f := newFixture(t)
	resume := f.pauseConnector(t)
	f.placeOrder("a")
	restoreColumn := execWithUndo(t, f.writeDB, `alter table orders rename country to region`, `alter table orders rename region to country`)
	reason := f.waitForReason(t, "snapshot-failing")
	if !strings.Contains(reason.Message, "country") {
		t.Errorf("expected the column's name, got %q", reason.Message)
	}
	resume()
	f.waitForConvergence()
	f.expectCLIFailure(t, "the Snapshot of order", "doctor")
	restoreColumn()
	f.runPrintedFix(t, reason)
}

func TestReadinessAndReasonsTrackProjectionVersion(t *testing.T) {
	t.Parallel()
	skipUnlessChaos(t)
	secondVersion := buildProjectorVariant(t, edit{"projector/internal/orders/orders.go", "Version: 1, Schema: sql.OrdersRead",
		`Version: 2, Schema: sql.OrdersRead + "alter table orders add constraint small_total check (total < 424242);"`})
	f := startIsolatedPipeline(t).newFixture(t)
	f.placeOrder("large", orderLine{"pen", "Pen", 1, 424242})
	f.waitForConvergence()
	getReadiness := func() response { return sendRequest(http.MethodGet, f.ProjectorURLs[1]+"/readyz", nil) }

	f.redeployComponents(t, secondVersion, secondProjector)
	reason := f.waitForReason(t, "rebuild-failed")
	if resp := getReadiness(); resp.status != http.StatusServiceUnavailable {
		t.Errorf("expected version 2 not to be ready while version 1 serves, got %v", resp)
	}
	if output, err := runShell(t, reason.Fix); err == nil || !strings.Contains(output, "small_total") {
		t.Errorf("expected %q to build version 2 and fail, got %v\n%s", reason.Fix, err, output)
	}

	// Neither a rebuild of version 1 nor elapsed time clears the reason.
	startProjector := f.stopComponents(t, f.StopComponent, secondProjector)
	f.mustRunCLI(t, "rebuild", "orders")
	execSQL(t, f.readDB, `update freshet.jobs set renewed_at = renewed_at - interval '30 days'`)
	f.mustRunCLI(t, "verify")
	if !f.hasReason(t, "rebuild-failed") {
		t.Fatal("the reason cleared although version 2 does not serve")
	}
	f.expectCLIFailure(t, "is serving", "projection", "drop", "orders", "--version", "1")
	f.expectCLIFailure(t, "no version 7", "rebuild", "orders", "--version", "7")
	f.mustRunCLI(t, "projection", "drop", "orders", "--version", "2")
	f.waitUntilHealthy()

	startProjector()
	reason = f.waitForReason(t, "rebuild-failed")
	f.changeLines(f.formatID("large"), []orderLine{{"pen", "Pen", 1, 100}})
	f.runPrintedFix(t, reason)
	waitUntilTrue(t, f.readDB, `select version = 2 from freshet.generations where state = 'serving'`)
	testutil.WaitUntil(t, func() error {
		if resp := getReadiness(); resp.status != http.StatusOK {
			return fmt.Errorf("expected version 2 to be ready, got %v", resp)
		}
		return nil
	})
	require.NoError(t, f.StopComponent(stack.Projector))
	f.changeStatus(f.formatID("large"), "paid")
	f.waitForConvergence()
}
