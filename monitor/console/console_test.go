package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"freshet.test/freshet/monitor"
	"freshet.test/freshet/monitor/console"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/test/browsertest"
)

func TestEveryStateRendersInNarrowViewport(t *testing.T) {
	tab := browsertest.OpenTab(t)
	tab.RunActions(chromedp.EmulateViewport(320, 700))
	expected := map[string]map[string][]string{
		"empty": {
			"#todo": {"Send a first command"}, "#right": {"Unverified"}, "#charts": {"Nothing has been measured yet."},
			"#stage-kafka": {"not known received"},
		},
		"starting": {
			"h1": {"How far reports are behind is not known"}, "#stage-projector": {"Stuck here"}, "#projections": {"There is none yet."},
			"#todo .advice": {"your projector"},
		},
		"healthy": {
			"#summary": {"Healthy Reports are 0.3 s behind; the agreed window is 5 s."}, "#answers": {"fresh? Yes", "right? Yes Verified 2 h 5 min ago", "do? Nothing"},
			"#stage-connect": {"Flowing 1,241/s sent 2.29 MiB of WAL held"}, "#stale": {"None."}, "#letters": {"None."},
			"#freshness-chart": {"Behind", "Agreed window", "5 s"}, "#explanation": {"Fresh"},
		},
		"degraded": {
			"#right": {"No The last verification found 2 differences."}, "#stage-projector": {"Needs attention", "3 parked"}, "#stage-kafka": {"Flowing"},
			"#charts":      {"Past the window for about 13 s; at worst 18 s behind."},
			"#projections": {"Building reading the write model: 620,000 of 1,000,000, 23 s left", "Verifying comparing: 9,000 of 40,000"},
			"#letters":     {"#7 order order-48210 failed 18 s ago", "#9 order with no readable id"},
		},
		"down": {
			"#fresh": {"No Changes to 100,000 objects are overdue."}, "#todo .command": {"freshet connector resume"},
			"#stage-connect": {"Stuck here 0/s"}, "#stage-kafka": {"Up"}, "#charts": {"Past the window for about 1 min 30 s"},
			"#stale": {"order-48210 1 1 min 35 s order order-48217", "The next 92", "To list all 100,000"},
			`#explanation a[href="https://jaeger.example/ui/trace/` + traceID + `"]`: {"Jaeger"},
		},
		"unreachable-database": {
			"#answers": {"fresh? Not known", "right? Not known"}, "#stage-projector": {"Not known"}, "#stage-read-db": {"Stuck here"},
			"#stale": {"Not known."}, "#letters": {"Not known"}, "#explanation": {"No explanation A database did not answer in time."},
		},
		"failing-view": {
			"#fresh": {"No A view fails"}, "#todo": {"The view ratios of shop fails. Show"}, "#pipeline": {"two markers for each transaction"},
			"#generation-shop_g2": {"SQL views over captured tables View ratios fails"},
		},
		"restored": {"#right": {"No A read model lacks data"}, "#projections": {"reads order Incomplete"}},
		"markup":   {"#todo": {escaped}, "#stale": {escaped}, "#explanation": {escaped}, "#letters summary": {escaped}, "#letters pre": {escaped}},
	}
	for name, f := range listFixtures() {
		server := httptest.NewServer(http.StripPrefix("/below", f.newHandler()))
		defer server.Close()
		tab.RunActions(chromedp.Navigate(server.URL + "/below/?show=letter-7&type=order&id=" + url.QueryEscape(markup)))
		for selector, phrases := range expected[name] {
			tab.WaitForVisible(selector, phrases...)
		}
		tab.WaitForText(`(document.querySelectorAll("details").forEach(d => d.open = true), document.documentElement.scrollWidth <= 320)`, "true")
		tab.WaitForText(`[document.images.length, document.querySelectorAll("canvas").length, document.getElementById("aggregate-id").value]`, "1,2,"+markup)
	}
}

func TestRefreshPreservesUserState(t *testing.T) {
	var handler atomic.Pointer[http.Handler]
	setHandler := func(h http.Handler) { handler.Store(&h) }
	setHandler(newDegradedFixture().newHandler())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*handler.Load()).ServeHTTP(w, r) }))
	defer server.Close()
	tab := browsertest.OpenTab(t)
	tab.RunActions(chromedp.Navigate(server.URL), chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.CallBrowser(ctx, browser.SetPermission, browser.SetPermissionParams{
			Permission: &browser.PermissionDescriptor{Name: "clipboard-read"}, Setting: browser.PermissionSettingGranted,
		})
		return err
	}))

	tab.PressKeys("#letter-7 summary", kb.Enter)
	tab.WaitForVisible("#letter-7", "Show the error and the payload", "Open the trace in Jaeger")
	tab.RunActions(chromedp.KeyEvent(kb.Tab + kb.Enter))
	tab.WaitForText("await navigator.clipboard.readText()", "freshet dlq retry 7")
	tab.PressKeys("#letter-7 .show", kb.Enter)
	tab.WaitForVisible("#letter-7", `"currency": "GBP"`, "total_is_positive")
	tab.PressKeys("#letter-8 summary", kb.Enter)

	tab.PressKeys("#aggregate-id", "ticket-")
	tab.PressKeys("select", "o")
	tab.PressKeys("#aggregate-id", kb.End)
	updated := newDegradedFixture()
	updated.overview.FreshnessSeconds, updated.overview.Projections[1].Progress.Done = new(19.0), 700_000
	setHandler(updated.newHandler())
	tab.WaitForVisible("h1", "19 s behind")
	tab.WaitForText(`document.querySelector("progress").value`, "700000")
	tab.WaitForVisible("#letter-7", `"currency": "GBP"`)
	tab.WaitForVisible("#letter-8", "Show the error and the payload")
	tab.RunActions(chromedp.KeyEvent("9" + kb.Enter))
	tab.WaitForVisible("#explanation", "Parked order ticket-9")

	// A gateway's sign-in page also counts as an unreachable monitor.
	setHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<h1>Sign in</h1>") }))
	tab.WaitForVisible("#unreachable", "cannot be reached", "is not the console", "freshet stack start monitor")
	tab.WaitForText(`[document.title, document.getElementById("summary").checkVisibility()]`, "No answer · Freshet,false")
	setHandler(newHealthyFixture().newHandler())
	tab.WaitForVisible("#summary", "Healthy")

	tab.PressKeys("#pause", kb.Enter)
	setHandler(newDownFixture().newHandler())
	tab.WaitForText(`await new Promise(done => setTimeout(() => done([document.title, document.getElementById("summary").innerText]), 1500))`, "Paused · Freshet,Healthy")
	tab.WaitForVisible("header", "Paused")
	tab.RunActions(chromedp.KeyEvent(kb.Enter))
	tab.WaitForVisible("#summary", "Events are not arriving")
}

func sendGetRequest(h http.Handler, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	h.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func TestPageRestrictsContentSourcesAndSize(t *testing.T) {
	response := sendGetRequest(newDownFixture().newHandler(), "/")
	policy := response.Header().Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none';") || strings.ContainsAny(policy, "*:") || strings.Contains(policy, "unsafe") {
		t.Errorf("Content-Security-Policy allows external or inline content: %q", policy)
	}
	if size := response.Body.Len(); response.Code != http.StatusOK || size > 100<<10 {
		t.Errorf("with 100,000 stale objects: expected status 200 and at most 100 KiB, actual %d and %d bytes", response.Code, size)
	}
}

func TestTraceLinksAreOmittedWithoutJaeger(t *testing.T) {
	a := api.New("console")
	console.MountRoutes(a.Echo, newDegradedFixture(), "")
	if html := sendGetRequest(a, "/").Body.String(); !strings.Contains(html, "freshet dlq retry 7") || strings.Contains(html, "Jaeger") {
		t.Error(html)
	}
}

func TestJaegerURLIsValidated(t *testing.T) {
	for address, valid := range map[console.Jaeger]bool{
		"": true, "http://localhost:16686": true, "https://tools.example/jaeger/": true,
		"localhost:16686": false, "/jaeger": false, "ftp://jaeger.example": false, "https://user:secret@jaeger.example": false, "https://jaeger.example?a=b": false,
	} {
		if err := address.Validate(); (err == nil) != valid {
			t.Errorf("%q: expected valid=%t, actual error %v", address, valid, err)
		}
	}
}

func BenchmarkRenderPage(b *testing.B) {
	handler := newDownFixture().newHandler()
	for b.Loop() {
		sendGetRequest(handler, "/")
	}
}

func TestNarrowViewportShowsDetailsAndOutage(t *testing.T) {
	tab := browsertest.OpenTab(t)
	tab.RunActions(chromedp.EmulateViewport(320, 700))
	openFixture := func(f *fixture, query string) *httptest.Server {
		server := httptest.NewServer(f.newHandler())
		t.Cleanup(server.Close)
		tab.RunActions(chromedp.Navigate(server.URL + query))
		return server
	}

	f := newHealthyFixture()
	f.explanation.Deleted, f.overview.Projections[0].RebuildQueued, f.overview.Projections[0].NotCompared = true, true, 3
	f.overview.Directory = "/srv/stack"
	openFixture(f, "?type=order&id=order-1")
	tab.WaitForVisible("#explanation h3", "Deleted order order-1")
	tab.WaitForVisible("#projections", "Rebuild queued", "3 objects not compared", "freshet verify orders --dir /srv/stack")
	tab.WaitForVisible("#right", "Partly verified")

	f = newDegradedFixture()
	f.explanation = monitor.Explanation{Verdict: monitor.NotFound}
	f.letters[0].AggregateID = new(strings.Repeat("0199c1de", 12))
	f.overview.StaleObjectsAsOf = new(subtractFromNow(14))
	f.overview.Reasons[0].Stage, f.overview.Projections[2].Verifying = monitor.QueryAPI, nil
	server := openFixture(f, "?type=order&id=order-1%C2%A0+")
	tab.WaitForVisible("#explanation h3", `Not found order "order-1\u00a0 "`)
	tab.WaitForText(`(id => id.getBoundingClientRect().right <= id.parentNode.getBoundingClientRect().right + 1)(document.querySelector("#letter-7 .id"))`, "true")
	tab.WaitForVisible("#stale", "as of 14 s ago")
	tab.WaitForVisible("#fresh", "overdue, as of 14 s ago")
	tab.WaitForVisible("#todo", "Query API · for")
	tab.WaitForVisible("#generation-customers_g3", "never verified")

	server.Close()
	tab.WaitForVisible("#unreachable", "cannot be reached")
	tab.WaitForText(`(scrollTo(0, document.body.scrollHeight), document.elementFromPoint(160, 20).closest("header")?.innerText)`, "Monitor unreachable")
}
