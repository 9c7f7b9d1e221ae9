package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/monitor"
	"freshet.test/freshet/test/testutil"
)

// checkReadAfterWrite places and then changes an order with a unique customer and day. After each command it queries
// one endpoint, and increments staleCount if the response lacks the change.
func (f *fixture) checkReadAfterWrite(n int, withToken bool, staleCount *atomic.Int64) error {
	o := f.newOrder(n, orderLine{SKU: "mug", Quantity: 1, UnitPrice: 100})
	o.CustomerID, o.PlacedAt = &o.OrderID, o.PlacedAt.AddDate(0, 0, n)
	days := fmt.Sprintf("from=%s&to=%s", o.PlacedAt.Format(time.DateOnly), o.PlacedAt.AddDate(0, 0, 1).Format(time.DateOnly))
	views := []struct{ path, amount string }{
		{formatOrderPath(o.OrderID) + "?", "total"},
		{"/v1/orders?customerId=" + o.OrderID, "total"},
		{"/v1/customers/" + o.OrderID + "?", "revenue"},
		{"/v1/reports/daily-sales?currency=" + f.currency + "&" + days, "revenue"},
	}
	for i, c := range []command{newPlaceCommand(o), newLinesCommand(o.OrderID, []orderLine{{SKU: "mug", Quantity: 2, UnitPrice: 100}})} {
		r, err := f.trySendCommand(c)
		if err != nil {
			return err
		}
		view, headers := views[(n+i)%len(views)], []string{"Prefer", longWait}
		if withToken && n%3 == 0 {
			view.path += "&token=" + r.Token
		} else if withToken {
			headers = append(headers, tokenHeader, r.Token)
		}
		resp := f.sendQuery(view.path, headers...)
		if resp.status != http.StatusOK && resp.status != http.StatusNotFound {
			return fmt.Errorf("%s: got %v", view.path, resp)
		}
		if !strings.Contains(string(resp.body), fmt.Sprintf(`"%s":%d`, view.amount, 100*r.Version)) {
			staleCount.Add(1)
		}
	}
	return nil
}

func TestTokenReadsNeverReturnStaleData(t *testing.T) {
	t.Parallel()
	countStaleReads := func(readCount int, withToken bool) int64 {
		var stale atomic.Int64
		f := newFixture(t)
		runConcurrently(t, readCount/2, func(n int) error { return f.checkReadAfterWrite(n, withToken, &stale) })
		return stale.Load()
	}
	before := getSharedPipeline(t).getAppliedCounts()
	if stale := countStaleReads(10_000, true); stale != 0 {
		t.Errorf("%d of 10,000 reads with a token were stale", stale)
	}
	if after := getSharedPipeline(t).getAppliedCounts(); after[0] == before[0] || after[1] == before[1] {
		t.Errorf("a projector applied nothing: %q, then %q", before, after)
	}
	t.Logf("without tokens, %d of 2,000 reads were stale", countStaleReads(2000, false))
}

func TestQueryHonorsPreferWaitHeader(t *testing.T) {
	f := newFixture(t)
	arrived := f.placeOrder("arrived")
	f.waitForConvergence()
	resume := f.pauseConnector(t)
	missing := f.placeOrder("missing")
	placedAt, bothTokens := time.Now(), arrived.Token+", "+missing.Token

	for _, path := range []string{
		formatOrderPath(arrived.OrderID), formatOrderPath(missing.OrderID) + "/watch", "/v1/orders", "/v1/customers/c",
		"/v1/reports/daily-sales", "/v1/reports/top-products", "/v1/reports/top-customers",
	} {
		resp := f.sendQuery(path, tokenHeader, bothTokens, "Prefer", "wait=0")
		if resp.expectProblem(t, 503, "not-yet-visible", ""); resp.header.Get("Retry-After") != "1" || resp.getFreshAsOf().IsZero() {
			t.Errorf("%s: got the headers %v", path, resp.header)
		}
	}
	startedAt := time.Now()
	f.sendQuery("/v1/orders?token="+missing.Token, "Prefer", "return=minimal, wait=1").expectProblem(t, 503, "not-yet-visible", "")
	if elapsed := time.Since(startedAt); elapsed < time.Second || elapsed >= 5*time.Second {
		t.Errorf("wait=1 took %v", elapsed)
	}
	f.sendQuery("/v1/orders", "Max-Staleness", "1").expectProblem(t, 503, "too-stale", "Max-Staleness")
	if resp := f.sendQuery("/v1/orders", "Max-Staleness", "3600", tokenHeader, arrived.Token, "Prefer", "wait=0"); resp.status != http.StatusOK || resp.getFreshAsOf().After(placedAt) {
		t.Errorf("got %v as of %v, but an order placed at %v is missing", resp, resp.getFreshAsOf(), placedAt)
	}

	responses := make(chan response)
	go func() {
		responses <- f.sendQuery(formatOrderPath(missing.OrderID), tokenHeader, bothTokens, "Prefer", longWait)
	}()
	resume()
	require.NoError(t, (<-responses).decodeJSON(&order{}))
	testutil.WaitUntil(t, func() error { return f.sendQuery("/v1/orders", "Max-Staleness", "1").decodeJSON(new(any)) })
}

func TestQueryRejectsMalformedFreshnessParameters(t *testing.T) {
	f := newFixture(t)
	token := f.placeOrder("a").Token
	maxTokenList := strings.Join(slices.Repeat([]string{token}, 100), ",")
	require.NoError(t, f.sendQuery("/v1/orders", tokenHeader, maxTokenList, "Prefer", longWait).decodeJSON(new(any)))

	f.sendQuery("/v1/orders", tokenHeader, maxTokenList+","+token).expectProblem(t, 400, "malformed-request", tokenHeader)
	f.sendQuery("/v1/orders?token="+token, tokenHeader, maxTokenList).expectProblem(t, 400, "malformed-request", "token")
	f.sendQuery("/v1/orders", tokenHeader, token+", "+token[:10]).expectProblem(t, 400, "malformed-request", tokenHeader)
	for _, text := range []string{"nonsense", "%zz", token + ";" + token} {
		f.sendQuery("/v1/orders?token="+text).expectProblem(t, 400, "malformed-request", "token")
	}
	f.sendQuery("/v1/orders", "Prefer", "wait=soon").expectProblem(t, 400, "malformed-request", "Prefer")
	for _, text := range []string{"-1", "5s", "NaN"} {
		f.sendQuery("/v1/orders", "Max-Staleness", text).expectProblem(t, 400, "malformed-request", "Max-Staleness")
	}
}

func TestParkedEventLimitsFreshnessOfItsOrderAndListsOnly(t *testing.T) {
	f := newFixture(t)
	parked, other := f.formatID("parked/é"), f.formatID("other")
	f.placeOrder("parked/é")
	f.placeOrder("other")
	f.waitForConvergence()
	table := queryScalar[string](t, f.readDB, `select schema_name || '.orders' from freshet.generations where state = 'serving'`)
	execSQL(t, f.readDB, fmt.Sprintf(`alter table %s add constraint unpaid check (order_id <> '%s' or status = 'placed') not valid`, table, parked))
	removeFault := func() {
		execSQL(t, f.readDB, `alter table `+table+` drop constraint if exists unpaid`)
		f.mustRunCLI(t, "dlq", "retry", "--all")
	}
	t.Cleanup(removeFault)
	paid := f.changeStatus(parked, "paid")
	paidAt := time.Now()
	f.changeStatus(parked, "shipped")

	monitorClient := newHTTPStatusClient(f.MonitorURL)
	f.waitForParked("parked/é 2 failed, parked/é 3 gap")
	fix := "freshet dlq retry " + queryScalar[string](t, f.readDB, `select id::text from freshet.parked where aggregate_id = $1 and version = 2`, parked)
	monitorClient.waitForVerdict(t, parked, "parked at projector, 3/1: "+fix)
	if status := monitorClient.waitForStatus(t, "degraded: dead-letters at projector"); formatNullable(status.DeadLetters) != "1" || formatNullable(status.Gaps) != "0" {
		t.Errorf("got %s dead letters and %s gaps", formatNullable(status.DeadLetters), formatNullable(status.Gaps))
	}
	checkFixOutput(t, f.waitForReason(t, "dead-letters"), parked, "unpaid")

	if resp := f.waitUntilFreshAfter(t, formatOrderPath(other), time.Now()); resp.header.Get("Held-Back") != "" {
		t.Errorf("another order has the headers %v", resp.header)
	}
	for _, path := range []string{formatOrderPath(parked), "/v1/orders", "/v1/customers/c", "/v1/reports/top-products"} {
		if resp := f.sendQuery(path); resp.status != http.StatusOK || resp.header.Get("Held-Back") != "1" || resp.getFreshAsOf().After(paidAt) {
			t.Errorf("%s: got %d with %v, but a command acknowledged at %v is parked", path, resp.status, resp.header, paidAt)
		}
	}
	f.sendQuery(formatOrderPath(parked), tokenHeader, paid.Token, "Prefer", "wait=0").expectProblem(t, 503, "not-yet-visible", "")
	require.NoError(t, f.sendQuery("/v1/orders", tokenHeader, f.changeStatus(other, "paid").Token, "Prefer", longWait).decodeJSON(new(any)))

	testutil.WaitUntil(t, func() error {
		var stale monitor.StaleList
		err := sendRequest(http.MethodGet, f.MonitorURL+"/v1/stale", nil).decodeJSON(&stale)
		if err == nil && (formatNullable(stale.Total) != "1" || stale.Items[0].ID != parked || stale.Items[0].Version != 2 || !stale.Items[0].Parked) {
			return fmt.Errorf("got the stale objects %+v", stale.Items)
		}
		return err
	})
	waitForMetrics(t, f.MonitorURL, map[string]float64{
		"freshet_dead_letters": 1, "freshet_stale_objects": 1, "freshet_pending_events": 2, `freshet_reason{freshet_code="dead-letters"}`: 1,
	})

	removeFault()
	f.waitForConvergence()
	if resp := f.waitUntilFreshAfter(t, "/v1/orders", time.Now()); resp.header.Get("Held-Back") != "" {
		t.Errorf("with nothing parked, got the headers %v", resp.header)
	}
	monitorClient.waitForStatus(t, "ok")
}
