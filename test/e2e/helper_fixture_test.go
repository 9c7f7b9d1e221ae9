package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/testutil"
)

// fixture is one test's client and its model of the expected orders. currency and country are unique to the fixture.
type fixture struct {
	*pipeline
	t                 *testing.T
	currency, country string
	lifecycleCount    atomic.Uint64

	mu     sync.Mutex
	orders map[string]*order
}

var fixtureCount atomic.Int32

func newFixture(t *testing.T) *fixture { return getSharedPipeline(t).newFixture(t) }

func (p *pipeline) newFixture(t *testing.T) *fixture {
	n := fixtureCount.Add(1)
	currency := fmt.Sprintf("%c%c%c", 'X'+n/676, 'A'+n/26%26, 'A'+n%26)
	return &fixture{pipeline: p, t: t, currency: currency, country: "land-" + currency, orders: map[string]*order{}}
}

// waitForConvergence waits until the query API's responses equal the model.
func (f *fixture) waitForConvergence() {
	f.t.Helper()
	testutil.WaitUntil(f.t, f.compareWithModel)
}

// command is an HTTP request, its expected status, and its effect on the model if it is accepted.
type command struct {
	orderID, method, path string
	body                  any
	headers               []string
	expectedStatus        int
	applyToModel          func(*order)
}

// trySendCommand sends c and updates the model. It retries with the same idempotency key after a transport error or a
// 503 response. Unlike sendCommand, it may be called from any goroutine.
func (f *fixture) trySendCommand(c command) (r receipt, _ error) {
	headers := append([]string{"Idempotency-Key", rand.Text()}, c.headers...)
	resp := sendRequest(c.method, f.CommandURL+c.path, c.body, headers...)
	for deadline := time.Now().Add(testutil.Timeout); (resp.status == 0 || resp.status == http.StatusServiceUnavailable) && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
		resp = sendRequest(c.method, f.CommandURL+c.path, c.body, headers...)
	}
	if resp.status != c.expectedStatus {
		return r, fmt.Errorf("%s %s: got %v, expected %d", c.method, c.path, resp, c.expectedStatus)
	}
	if resp.status/100 != 2 {
		return r, nil
	}
	if err := resp.decodeJSON(&r); err != nil {
		return r, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.orders[c.orderID] == nil {
		f.orders[c.orderID] = &order{}
	}
	o := f.orders[c.orderID]
	c.applyToModel(o)
	if r.OrderID != c.orderID || r.Version != o.Version || resp.header.Get("ETag") != fmt.Sprintf(`"%d"`, o.Version) {
		return r, fmt.Errorf("%s %s: got %v, expected version %d", c.method, c.path, resp, o.Version)
	}
	return r, nil
}

func (f *fixture) sendCommand(c command) receipt {
	f.t.Helper()
	r, err := f.trySendCommand(c)
	require.NoError(f.t, err)
	return r
}

func (f *fixture) placeOrder(name any, lines ...orderLine) receipt {
	f.t.Helper()
	return f.sendCommand(newPlaceCommand(f.newOrder(name, lines...)))
}

func (f *fixture) changeLines(id string, lines []orderLine) receipt {
	f.t.Helper()
	return f.sendCommand(newLinesCommand(id, lines))
}

func (f *fixture) changeStatus(id, status string) receipt {
	f.t.Helper()
	return f.sendCommand(newStatusCommand(id, status))
}

// formatID returns the id of the fixture's order called name.
func (f *fixture) formatID(name any) string { return fmt.Sprint(f.currency, "-", name) }

func (f *fixture) newOrder(name any, lines ...orderLine) orderRequest {
	if lines == nil {
		lines = []orderLine{{SKU: "mug", Name: "Blue mug", Quantity: 2, UnitPrice: 850}}
	}
	return orderRequest{OrderID: f.formatID(name), Currency: f.currency, Country: f.country, PlacedAt: time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC), Lines: lines}
}

func newPlaceCommand(body orderRequest) command {
	return command{orderID: body.OrderID, method: http.MethodPost, path: "/v1/orders", body: body, expectedStatus: http.StatusCreated, applyToModel: func(o *order) {
		o.orderRequest = body
		o.recordEvent("OrderPlaced", "placed")
	}}
}

func newLinesCommand(id string, lines []orderLine) command {
	body := map[string]any{"lines": lines}
	return command{orderID: id, method: http.MethodPut, path: formatOrderPath(id) + "/lines", body: body, expectedStatus: http.StatusOK, applyToModel: func(o *order) {
		o.Lines = lines
		o.recordEvent("OrderLinesChanged", o.Status)
	}}
}

func newStatusCommand(id, status string) command {
	body := map[string]any{"status": status}
	return command{orderID: id, method: http.MethodPost, path: formatOrderPath(id) + "/status", body: body, expectedStatus: http.StatusOK, applyToModel: func(o *order) {
		o.recordEvent("OrderStatusChanged", status)
	}}
}

func newDeleteCommand(id string) command {
	return command{orderID: id, method: http.MethodDelete, path: formatOrderPath(id), expectedStatus: http.StatusOK, applyToModel: func(o *order) {
		o.recordEvent("OrderDeleted", deletedStatus)
	}}
}

// checkAfterDrain waits until the projectors have consumed every produced record, including duplicates. It then
// compares with the model once, without retries.
func (f *fixture) checkAfterDrain() {
	f.t.Helper()
	require.NoError(f.t, f.WaitForHeartbeat(f.t.Context()))
	require.NoError(f.t, f.compareWithModel())
	f.waitForParked("")
}

// waitUntilFresh waits until the reports' Fresh-As-Of covers every acknowledged command.
func (f *fixture) waitUntilFresh() {
	f.t.Helper()
	now := time.Now()
	testutil.WaitUntil(f.t, func() error { return f.checkFreshAfter(now) })
}

func (f *fixture) checkFreshAfter(commitTime time.Time) error {
	if resp := f.sendQuery("/v1/reports/daily-sales?currency=" + f.currency); resp.status != http.StatusOK || !resp.isFreshAfter(commitTime) {
		return fmt.Errorf("the report has Fresh-As-Of %s and HTTP status %d; monitor status: %v", resp.header.Get("Fresh-As-Of"), resp.status, f.getStatusSummary())
	}
	return nil
}
