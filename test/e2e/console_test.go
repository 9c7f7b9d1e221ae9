package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"freshet.test/freshet/test/browsertest"
)

func TestConsoleShowsOutageAndRecovery(t *testing.T) {
	const traceID = "0af7651916cd43dd8448eb211c80319c"
	const traceLink = ` a[href="https://jaeger.example/trace/` + traceID + `"]`
	tab, f := browsertest.OpenTab(t), newFixture(t)
	f.discardDeadLettersOnCleanup()
	f.placeOrder("arrived")
	f.mustRunCLI(t, "verify")
	monitorReplica := f.startReplica(t, "freshet monitor", "FRESHET_JAEGER_URL=https://jaeger.example", "FRESHET_START_COMMAND=docker compose start")
	tab.RunActions(chromedp.Navigate(monitorReplica.url))
	tab.WaitForVisible("#summary", "Healthy Reports are", "s behind; the agreed window is 5 s.")
	tab.WaitForVisible("#answers", "fresh? Yes", "right? Yes", "do? Nothing")
	// Heartbeat records give every stage a nonzero rate.
	tab.WaitForText(`[...document.querySelectorAll(".rate b")].filter(rate => parseFloat(rate.innerText) > 0).length`, "5")

	resume := f.pauseConnector(t)
	tab.WaitForVisible("#stage-connect", "Stuck here")
	const name = `<b>a&b #1</b>`
	rejected := newPlaceCommand(f.newOrder(name, orderLine{"pen", strings.Repeat("Pen ", 50), 1, 424242}))
	rejected.headers = []string{"traceparent", "00-" + traceID + "-b7ad6b7169203331-01"}
	f.sendCommand(rejected)
	f.placeOrder("late")
	tab.WaitForVisible("#todo", "The connector is paused", "freshet connector resume")
	tab.WaitForVisible("#fresh", "No Changes to 2 objects are overdue.")
	tab.WaitForVisible("#charts", "Past the window")
	tab.WaitForVisible("#stale tbody tr:first-child", f.formatID(name))
	tab.PressKeys("#stale a", kb.Enter)
	tab.WaitForVisible("#explanation", "Waiting order "+f.formatID(name), "Write version 1 Read version 0 Held at Debezium", "freshet connector resume")
	tab.WaitForVisible("#explanation"+traceLink, "Jaeger")
	tab.WaitForVisible("#stage-connect", " 0/s sent")

	dropConstraint := f.addCheckConstraint("total <> 424242")
	resume()
	tab.WaitForVisible("#explanation", "Parked")
	tab.WaitForVisible("#stage-connect", "Flowing")
	tab.PressKeys("#letters summary", kb.Enter)
	tab.WaitForVisible("#letters", "Show the error and the payload")
	if html := sendRequest(http.MethodGet, monitorReplica.url+"/?type=order&id="+url.QueryEscape(f.formatID(name)), nil).body; regexp.MustCompile(`injected_check|unitPrice`).Match(html) {
		t.Errorf("the page has the error or the payload without a request:\n%s", html)
	}
	tab.PressKeys("#letters .show", kb.Enter)
	id := f.waitForDeadLetters(1)[0].ID
	tab.WaitForVisible("#letters", `violates check constraint "injected_check"`, `"unitPrice": 424242`, fmt.Sprint("freshet dlq retry ", id))
	tab.WaitForVisible("#letters"+traceLink, "Jaeger")

	dropConstraint()
	f.mustRunCLI(t, "dlq", "retry", fmt.Sprint(id))
	tab.WaitForVisible("#explanation", "Fresh", "Write version 1 Read version 1")
	tab.WaitForVisible("#summary", "Healthy")
	tab.WaitForVisible("#stale", "None.")

	for query, expected := range map[string]string{"type=nothing&id=1": "no such aggregate type", "type=order&id=%00": "not text that PostgreSQL can store"} {
		if resp := sendRequest(http.MethodGet, monitorReplica.url+"/?"+query, nil); resp.status != http.StatusOK || !strings.Contains(string(resp.body), expected) {
			t.Errorf("%s: got %v, expected %q", query, resp, expected)
		}
	}
	monitorReplica.kill()
	tab.WaitForVisible("#unreachable", "The monitor cannot be reached", "docker compose start monitor")
}
