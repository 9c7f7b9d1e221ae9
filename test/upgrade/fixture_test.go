package upgrade

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/test/testutil"
)

// fixture is the state that the release has stored or issued, and that must survive an upgrade.
type fixture struct {
	*deployment
	receipts        []receipt
	keyedReceipt    receipt
	loadedLineCount int
	finishedJobs    []string
	deadLetter      deadLetter
	ordersTable     string // of the serving generation; it has the constraint that causes the dead letter
}

type deadLetter struct {
	ID, Version, Waiting, Partition, Offset int64
	AggregateID, EventID, Reason            string
	Key, Value                              []byte
}

type loadReport struct{ Placed, AlreadyThere int }

const (
	loadFileName      = "orders.ndjson"
	finishedJobsQuery = `select concat_ws(' ', id, projection, version, kind) from freshet.jobs where state = 'done'`
)

// createFixture uses only the released programs.
func createFixture(d *deployment) *fixture {
	f := &fixture{deployment: d}
	f.createLoadedOrders()
	f.createIdempotencyKeys()
	for _, id := range []string{"placed", "changed", "paid", "cancelled", "deleted", "blocked"} {
		f.receipts = append(f.receipts, f.placeOrder(id))
	}
	f.receipts = slices.DeleteFunc(f.receipts, func(r receipt) bool { return r.OrderID == "deleted" })
	f.receipts = append(f.receipts, f.changeLines("changed", orderLine{"pen", "Pen", 3, 120}), f.changeStatus("paid", "paid"), f.changeStatus("cancelled", "cancelled"))
	f.deleteOrder("deleted")
	f.waitUntilReadModelMatches()
	f.runCommand(f.release, "freshet rebuild orders; freshet verify")
	if f.finishedJobs = f.runSQL(f.ReadDB, finishedJobsQuery); len(f.finishedJobs) < 2 {
		f.t.Fatalf("expected a finished rebuild and a finished verification, got %q", f.finishedJobs)
	}
	f.createDeadLetter()
	return f
}

// createLoadedOrders loads a file whose lines have no orderId, and of which two are identical.
func (f *fixture) createLoadedOrders() {
	seeds := []int{1000, 1001, 1002, 1001}
	var content []byte
	for _, seed := range seeds {
		line, err := json.Marshal(newOrder("", seed))
		require.NoError(f.t, err)
		content = fmt.Appendf(content, "%s\n", line)
	}
	require.NoError(f.t, os.WriteFile(filepath.Join(f.homeDir, loadFileName), content, 0o600))
	f.runCommand(f.release, "freshet load "+loadFileName)
	for _, seed := range seeds {
		for _, id := range f.runSQL(f.WriteDB, `select id from orders where (lines -> 1 ->> 'unitPrice')::bigint = $1`, newOrder("", seed).Lines[1].UnitPrice) {
			f.recordEvent(newOrder(id, seed), "OrderPlaced", "placed")
		}
	}
	if f.loadedLineCount = len(seeds); len(f.expectedOrders) != f.loadedLineCount {
		f.t.Fatalf("expected %d loaded orders, got %d", f.loadedLineCount, len(f.expectedOrders))
	}
}

// newKeyedRequests returns a command that succeeds, and one that is rejected until the order "late" exists. The first
// has no orderId, so executing it again would create a second order.
func (f *fixture) newKeyedRequests() (accepted, rejected request) {
	return request{http.MethodPost, f.CommandURL + "/v1/orders", newOrder("", 2000), "accepted-key", http.StatusCreated},
		request{http.MethodDelete, f.CommandURL + "/v1/orders/late", nil, "rejected-key", http.StatusNotFound}
}

func (f *fixture) createIdempotencyKeys() {
	accepted, rejected := f.newKeyedRequests()
	_, err := accepted.sendAndDecode(&f.keyedReceipt)
	require.NoError(f.t, err)
	f.recordEvent(newOrder(f.keyedReceipt.OrderID, 2000), "OrderPlaced", "placed")
	_, err = rejected.sendAndDecode(&struct{}{})
	require.NoError(f.t, err)
	f.placeOrder("late")
}

func (f *fixture) findOrdersTable() string {
	return f.runSQL(f.ReadDB, `select schema_name || '.orders' from freshet.generations where state = 'serving'`)[0]
}

// createDeadLetter makes version 2 of an order violate a constraint, which parks versions 3 and 4.
func (f *fixture) createDeadLetter() {
	f.ordersTable = f.findOrdersTable()
	f.runSQL(f.ReadDB, "alter table "+f.ordersTable+" add constraint rejected_total check (total <> 424242)")
	f.receipts = append(f.receipts, f.changeLines("blocked", orderLine{"safe", "Safe", 1, 424242}), f.changeStatus("blocked", "paid"), f.changeStatus("blocked", "shipped"))
	testutil.WaitUntil(f.t, func() error {
		if letters := runJSONCommand[[]deadLetter](f.deployment, f.release, "freshet dlq list"); len(letters) != 1 || letters[0].Waiting != 2 {
			return fmt.Errorf("expected 1 dead letter with 2 parked events, got %+v", letters)
		}
		return nil
	})
	if f.deadLetter = runJSONCommand[deadLetter](f.deployment, f.release, "freshet dlq show --all"); len(f.deadLetter.Value) == 0 {
		f.t.Fatalf("the dead letter has no value: %+v", f.deadLetter)
	}
}

// checkPreservedData checks everything in the fixture with the checkout's programs, and then that the pipeline is healthy.
func (f *fixture) checkPreservedData() {
	jobs := f.runSQL(f.ReadDB, finishedJobsQuery)
	if slices.ContainsFunc(f.finishedJobs, func(job string) bool { return !slices.Contains(jobs, job) }) {
		f.t.Errorf("expected the finished jobs to include %q, got %q", f.finishedJobs, jobs)
	}
	f.checkDeadLetterRetry()
	for _, r := range f.receipts {
		require.NoError(f.t, f.readWithToken(r))
	}
	f.checkIdempotentReplay()
	f.checkRepeatedLoad(0)
	// Once the keys have expired, load cannot attribute the stored orders to this file. It places none, and exits with 1.
	f.runSQL(f.WriteDB, `delete from idempotency_keys`)
	f.checkRepeatedLoad(1)
	f.checkRepeatedLoad(0, "--skip-duplicates")

	// These subtract from the sums what states that the release stored have contributed.
	f.changeStatus("paid", "cancelled")
	f.deleteOrder("changed")
	require.NoError(f.t, f.readWithToken(f.changeLines("placed", orderLine{"pot", "Teapot", 2, 1900})))
	f.checkHealthy()
	if table := f.findOrdersTable(); table != f.ordersTable {
		f.t.Errorf("the upgrade caused a rebuild: %s serves in place of %s", table, f.ordersTable)
	}
	f.runCommand(f.checkout, "freshet rebuild orders")
	f.checkHealthy()
}

func (f *fixture) checkDeadLetterRetry() {
	if letters := runJSONCommand[[]deadLetter](f.deployment, f.checkout, "freshet dlq list"); len(letters) != 1 {
		f.t.Fatalf("expected only dead letter %d, got %+v", f.deadLetter.ID, letters)
	}
	actual := runJSONCommand[deadLetter](f.deployment, f.checkout, fmt.Sprint("freshet dlq show ", f.deadLetter.ID))
	if diff := cmp.Diff(f.deadLetter, actual); diff != "" {
		f.t.Errorf("dead letter (-expected +actual):\n%s", diff)
	}
	f.runSQL(f.ReadDB, "alter table "+f.ordersTable+" drop constraint rejected_total")
	f.runCommand(f.checkout, fmt.Sprint("freshet dlq retry ", f.deadLetter.ID))
}

func (f *fixture) checkIdempotentReplay() {
	accepted, rejected := f.newKeyedRequests()
	var replayed receipt
	for r, target := range map[*request]any{&accepted: &replayed, &rejected: &struct{}{}} {
		header, err := r.sendAndDecode(target)
		require.NoError(f.t, err)
		if header.Get("Idempotent-Replayed") != "true" {
			f.t.Errorf("the response for the key %s lacks Idempotent-Replayed", r.idempotencyKey)
		}
	}
	// Tokens are compared by the event that they name, since their encoding may differ.
	expectedEvent, expectedErr := event.ParseToken(f.keyedReceipt.Token)
	actualEvent, actualErr := event.ParseToken(replayed.Token)
	require.NoError(f.t, errors.Join(expectedErr, actualErr))
	if replayed.OrderID != f.keyedReceipt.OrderID || replayed.Version != f.keyedReceipt.Version || !cmp.Equal(expectedEvent, actualEvent) {
		f.t.Errorf("expected a replay of %+v, got %+v", f.keyedReceipt, replayed)
	}
}

// checkRepeatedLoad loads the release's file again with flags, and expects no order to be placed.
func (f *fixture) checkRepeatedLoad(expectedExitCode int, flags ...string) {
	f.t.Helper()
	commandLine := "freshet load --json " + loadFileName + " " + strings.Join(flags, " ")
	output, err := runScript(f.homeDir, commandLine, f.checkout.formatPathVariable(), "TMPDIR="+f.homeDir)
	exitCode := 0
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok {
		exitCode = exitErr.ExitCode()
	}
	require.Equal(f.t, expectedExitCode, exitCode, "exit code of %s: %v", commandLine, err)
	var actual loadReport
	require.NoError(f.t, decodeJSON([]byte(output), &actual))
	if expected := (loadReport{AlreadyThere: f.loadedLineCount}); actual != expected {
		f.t.Errorf("%s: expected %+v, got %+v", commandLine, expected, actual)
	}
}

func (f *fixture) waitUntilReadModelMatches() {
	f.t.Helper()
	testutil.WaitUntil(f.t, func() error { return errors.Join(f.compareOrders(), f.compareSums()) })
}

func (f *fixture) checkHealthy() {
	f.t.Helper()
	f.waitUntilReadModelMatches()
	testutil.WaitUntil(f.t, func() error {
		_, err := runScript(f.homeDir, "freshet status", f.checkout.formatPathVariable()) // exits with 0 only in the state ok
		if rowIDs := f.runSQL(f.WriteDB, `select id::text from outbox`); len(rowIDs) > 0 {
			return errors.Join(err, fmt.Errorf("expected an empty outbox, got the rows %q", rowIDs))
		}
		return err
	})
	f.runCommand(f.checkout, "freshet verify; freshet doctor")
}
