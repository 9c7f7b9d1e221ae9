package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
)

// eventStream reads server-sent events.
type eventStream struct {
	t     *testing.T
	lines *bufio.Scanner
}

// openEventStream watches the order id with the request headers of an EventSource.
func (f *fixture) openEventStream(id, query, lastEventID string) eventStream {
	f.t.Helper()
	request, err := http.NewRequestWithContext(f.t.Context(), http.MethodGet, f.QueryURL+formatOrderPath(id)+"/watch"+query, nil)
	require.NoError(f.t, err)
	request.Header.Set("Accept", "text/event-stream")
	request.Header.Set("Prefer", "wait=0")
	if lastEventID != "" {
		request.Header.Set("Last-Event-ID", lastEventID)
	}
	resp, err := httpClient.Do(request) //nolint:bodyclose // canceling the test's context closes it
	require.NoError(f.t, err)
	if resp.StatusCode != http.StatusOK || resp.Header.Get("Content-Type") != "text/event-stream" {
		f.t.Fatalf("got %s with %v", resp.Status, resp.Header)
	}
	stream := eventStream{f.t, bufio.NewScanner(resp.Body)}
	stream.expectEvent("retry: 1000\n")
	return stream
}

// readBlock returns the lines up to the next empty line, or "" at the end of the stream.
func (e eventStream) readBlock() string {
	var block strings.Builder
	for e.lines.Scan() && e.lines.Text() != "" {
		block.WriteString(e.lines.Text() + "\n")
	}
	require.NoError(e.t, e.lines.Err())
	return block.String()
}

const keepAlive = ": keep-alive\n"

func (e eventStream) readEvent() string {
	block := e.readBlock()
	for block == keepAlive {
		block = e.readBlock()
	}
	return block
}

func (e eventStream) expectEvent(expected string) {
	e.t.Helper()
	if actual := e.readEvent(); actual != expected {
		e.t.Fatalf("got %q\nexpected %q", actual, expected)
	}
}

// formatExpectedEvent formats the response to a query with r's token as a server-sent event.
func (f *fixture) formatExpectedEvent(r receipt) string {
	return fmt.Sprintf("id: %d\ndata: %s\n", r.Version, f.sendQuery(formatOrderPath(r.OrderID), tokenHeader, r.Token, "Prefer", longWait).body)
}

func TestWatchStreamsOrderFromCreationToDeletion(t *testing.T) {
	f := newFixture(t)
	id := f.formatID(`a/"b"`)
	stream := f.openEventStream(id, "", "")
	stream.expectEvent(f.formatExpectedEvent(f.placeOrder(`a/"b"`, orderLine{SKU: "mug", Name: "two\n\nlines", Quantity: 1})))
	paid := f.formatExpectedEvent(f.changeStatus(id, "paid"))
	stream.expectEvent(paid)

	behind, current := f.openEventStream(id, "", "1"), f.openEventStream(id, "", "2")
	behind.expectEvent(paid)
	shipped := f.formatExpectedEvent(f.changeStatus(id, "shipped"))
	for _, each := range []eventStream{stream, behind, current} {
		each.expectEvent(shipped)
	}

	f.sendCommand(newDeleteCommand(id))
	quoted, _ := json.Marshal(id)
	deletion := fmt.Sprintf("event: deleted\nid: 4\ndata: {\"orderId\":%s,\"version\":4}\n", quoted)
	stream.expectEvent(deletion)
	stream.expectEvent("")
	f.openEventStream(id, "", "3").expectEvent(deletion)
	if resp := f.sendQuery(formatOrderPath(id)+"/watch", "Last-Event-ID", "4"); resp.status != http.StatusNoContent {
		t.Errorf("after the deletion: got %v", resp)
	}
}

func TestWatchSendsKeepAliveWhenIdle(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	stream := f.openEventStream(f.formatID("a"), "", "")
	if actual := stream.readBlock(); actual != keepAlive {
		t.Errorf("got %q", actual)
	}
	stream.expectEvent(f.formatExpectedEvent(f.placeOrder("a")))
}

func TestShutdownClosesStreamsAndClientsResume(t *testing.T) {
	f := newFixture(t)
	placed := f.formatExpectedEvent(f.placeOrder("a"))
	stream := f.openEventStream(f.formatID("a"), "", "")
	stream.expectEvent(placed)

	startedAt := time.Now()
	start := f.stopComponents(t, f.StopComponent, stack.Queryapi)
	if elapsed := time.Since(startedAt); elapsed >= 7*time.Second {
		t.Errorf("the stream delayed the shutdown by %v", elapsed)
	}
	stream.expectEvent("") // a clean EOF; a truncated stream would be an error
	paid := f.changeStatus(f.formatID("a"), "paid")
	start()
	expected := f.formatExpectedEvent(paid)
	f.openEventStream(f.formatID("a"), "", "1").expectEvent(expected)
}

func TestWatchSendsUnavailableEvent(t *testing.T) {
	f := newFixture(t)
	expectUnavailable := func(stream eventStream, problem string) {
		t.Helper()
		if actual := stream.readEvent(); !strings.HasPrefix(actual, "event: unavailable\ndata: {") || !strings.Contains(actual, "urn:freshet:problem:"+problem) {
			t.Errorf("got %q, expected %s", actual, problem)
		}
		stream.expectEvent("")
	}
	start := f.stopComponents(t, f.StopComponent, stack.ReadDB)
	expectUnavailable(f.openEventStream(f.formatID("a"), "", "1"), "unavailable")
	start()
	f.readDB.Reset()
	f.waitForConvergence()

	resume := f.pauseConnector(t)
	expectUnavailable(f.openEventStream(f.formatID("a"), "?token="+f.placeOrder("a").Token, ""), "not-yet-visible")
	resume()
	f.waitForConvergence()
}

func TestCORSAllowsEveryHeaderForListedOrigins(t *testing.T) {
	f := newFixture(t)
	const origin, setting = "https://shop.example", "FRESHET_CORS_ORIGINS=http://localhost:3000, https://Shop.example/"
	commands, queries := f.startReplica(t, "commandsvc", setting).url+"/v1/orders", f.startReplica(t, "queryapi", setting).url+"/v1/orders"
	withOrigin := func(origin string, headers ...string) []string {
		return append(headers, "Origin", origin, "Sec-Fetch-Site", "cross-site")
	}

	for url, requested := range map[string][2]string{
		commands: {http.MethodDelete, "content-type,idempotency-key,if-match,traceparent"},
		queries:  {http.MethodGet, "consistency-token,last-event-id,max-staleness,prefer"},
	} {
		resp := sendRequest(http.MethodOptions, url, nil, withOrigin(origin, "Access-Control-Request-Method", requested[0], "Access-Control-Request-Headers", requested[1])...)
		if h := resp.header; resp.status != http.StatusNoContent || h.Get("Access-Control-Allow-Origin") != origin ||
			h.Get("Access-Control-Allow-Methods") != requested[0] || h.Get("Access-Control-Allow-Headers") != requested[1] {
			t.Errorf("preflight: got %d with %v", resp.status, h)
		}
	}
	placed := sendRequest(http.MethodPost, commands, f.newOrder("a"), withOrigin(origin)...)
	read := sendRequest(http.MethodGet, queries, nil, withOrigin(origin, tokenHeader, placed.requireReceipt(t).Token)...)
	for _, resp := range []response{placed, read} {
		for _, name := range []string{"etag", "retry-after", "fresh-as-of", "held-back"} {
			if resp.header.Get("Access-Control-Allow-Origin") != origin || !strings.Contains(strings.ToLower(resp.header.Get("Access-Control-Expose-Headers")), name) {
				t.Errorf("%s is hidden by %v", name, resp.header)
			}
		}
	}

	sendRequest(http.MethodPost, commands, f.newOrder("b"), withOrigin("https://other.example")...).expectProblem(t, 403, "cross-site", "")
	for _, resp := range []response{sendRequest(http.MethodGet, queries, nil, withOrigin("https://other.example")...), f.sendQuery("/v1/orders", withOrigin(origin)...)} {
		if allowed := resp.header.Get("Access-Control-Allow-Origin"); resp.status != http.StatusForbidden || allowed != "" {
			t.Errorf("an origin that is not listed: got %d, allowing %q", resp.status, allowed)
		}
	}
}
