package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInvalidRecordsDoNotBlockOtherAggregates(t *testing.T) {
	f := newFixture(t)
	f.discardDeadLettersOnCleanup()
	invalid := f.newInvalidRecords()
	f.placeOrder("good")
	for i, record := range invalid {
		f.produceRecords(t, record)
		f.changeLines(f.formatID("good"), []orderLine{{"pen", "Pen", int64(i + 1), 100}})
		f.runLifecycles(8)
	}
	f.waitForConvergence()

	for _, listed := range f.waitForDeadLetters(len(invalid)) {
		details := runJSONCommand[deadLetter](t, f.pipeline, 0, "dlq", "show", fmt.Sprint(listed.ID))
		i := slices.IndexFunc(invalid, func(r outboxRow) bool { return r.Key == string(details.Key) && bytes.Equal(r.Value, details.Value) })
		if i < 0 || details.Error == "" {
			t.Fatalf("got the dead letter %+v", details)
		}
		invalid = slices.Delete(invalid, i, i+1)
	}
	if r := runJSONCommand[resolution](t, f.pipeline, 1, "dlq", "retry", "--all"); r.Resolved != 0 || len(r.Remaining) != 5 {
		t.Errorf("dlq retry returned %+v", r)
	}
	f.expectCLIFailure(t, "there is no dead letter 0", "dlq", "discard", "0")
	f.mustRunCLI(t, "dlq", "discard", "--all")
	f.waitForDeadLetters(0)
	f.checkAfterDrain()
	f.mustRunCLI(t, "verify")
}

func TestRetryAppliesFailedEventsAfterFix(t *testing.T) {
	f := newFixture(t)
	f.discardDeadLettersOnCleanup()
	const changesLines = "o.Lines = e.Data.Lines\n"
	deployFix := f.redeployComponents(t, buildProjectorVariant(t, edit{"projector/internal/orders/orders.go", changesLines,
		changesLines + `if o.Lines[0].SKU == "panics" { panic("a bug in the fold") }` + "\n"}), bothProjectors...)
	t.Cleanup(deployFix)
	dropConstraint := f.addCheckConstraint("total <> 424242")

	var last receipt
	for name, second := range map[string]orderLine{"fold": {"panics", "", 1, 1}, "table": {"pen", "", 1, 424242}} {
		f.placeOrder(name)
		f.changeLines(f.formatID(name), []orderLine{second})
		f.changeStatus(f.formatID(name), "paid")
		last = f.changeStatus(f.formatID(name), "shipped")
	}
	f.waitForParked("fold 2 failed, fold 3 gap, fold 4 gap, table 2 failed, table 3 gap, table 4 gap")
	f.runVerify(1)
	causes := map[string]string{f.formatID("fold"): "a bug in the fold", f.formatID("table"): "injected_check"}
	for _, l := range f.waitForDeadLetters(2) {
		if l.Waiting != 2 || !strings.Contains(l.Error, causes[l.AggregateID]) {
			t.Errorf("got the dead letter %+v", l)
		}
	}
	if resp := f.sendQuery(formatOrderPath(last.OrderID), "Consistency-Token", last.Token, "Prefer", "wait=0"); resp.status != http.StatusServiceUnavailable {
		t.Errorf("a token read of a parked event: got %v", resp)
	}
	others := f.newFixture(t)
	others.runLifecycles(40)
	others.waitForConvergence()

	dropConstraint()
	for _, expected := range []int{1, 0} {
		if r := runJSONCommand[resolution](t, f.pipeline, 1, "dlq", "retry", "--all"); r.Resolved != expected || len(r.Remaining) != 1 {
			t.Errorf("got %+v, expected %d resolved and 1 remaining", r, expected)
		}
	}
	f.waitForParked("fold 2 failed, fold 3 gap, fold 4 gap")
	deployFix() // a projector retries dead letters at startup
	f.waitForParked("")
	f.checkAfterDrain()
	f.waitUntilHealthy()
}

func TestDiscardResolvesThousandsOfDeadLetters(t *testing.T) {
	f := newFixture(t)
	f.discardDeadLettersOnCleanup()
	const orderCount, keylessCount = 1500, 500
	dropConstraint := f.addCheckConstraint("country <> '" + f.country + "'")
	runConcurrently(t, orderCount, func(i int) error {
		_, err := f.trySendCommand(newPlaceCommand(f.newOrder(i)))
		return err
	})
	f.changeBatchStatus("paid")
	f.produceRecords(t, slices.Repeat([]outboxRow{{Value: []byte("invalid")}}, keylessCount)...)
	require.NoError(t, f.WaitForHeartbeat(t.Context()))
	f.waitForDeadLetters(orderCount + keylessCount)

	f.expectCLIFailure(t, "injected_check", "dlq", "discard", "--all") // reloading from the write model violates the constraint too
	dropConstraint()
	if r := runJSONCommand[resolution](t, f.pipeline, 0, "dlq", "discard", "--all"); r.Resolved != orderCount+keylessCount || r.Reloaded != orderCount {
		t.Errorf("%d were resolved and %d orders reloaded", r.Resolved, r.Reloaded)
	}
	f.stopComponents(t, f.StopComponent, bothProjectors...)()
	f.checkAfterDrain()
	f.waitForDeadLetters(0)
	f.waitUntilHealthy()
}
