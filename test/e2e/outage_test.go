package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/test/testutil"
)

// orderTraffic places 5 orders per second, and continuously checks that lists include every order before Fresh-As-Of.
type orderTraffic struct {
	fixture *fixture
	stop    func()

	mu         sync.Mutex
	placements []placement
}

// placement bounds the time of an order's event and of its commit.
type placement struct {
	id              string
	sentAt, ackedAt time.Time
}

func (f *fixture) startOrderTraffic() *orderTraffic {
	const pageSize = 500
	traffic := &orderTraffic{fixture: f}
	ctx, cancel := context.WithCancel(f.t.Context())
	var loops errgroup.Group
	loops.Go(func() error {
		for n := 0; n < pageSize-10 && ctx.Err() == nil; n++ {
			sentAt := time.Now()
			if _, err := f.trySendCommand(newPlaceCommand(f.newOrder(n))); err != nil {
				return err
			}
			traffic.mu.Lock()
			traffic.placements = append(traffic.placements, placement{f.formatID(n), sentAt, time.Now()})
			traffic.mu.Unlock()
			time.Sleep(200 * time.Millisecond)
		}
		return nil
	})
	loops.Go(func() error {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			resp := f.sendQuery(fmt.Sprint("/v1/orders?country=", f.country, "&limit=", pageSize))
			if resp.status == http.StatusServiceUnavailable {
				continue
			}
			for _, p := range traffic.listPlacements() {
				if resp.getFreshAsOf().IsZero() || p.ackedAt.Before(resp.getFreshAsOf()) && !strings.Contains(string(resp.body), `"`+p.id+`"`) {
					return fmt.Errorf("a response with Fresh-As-Of %v lacks %s, acknowledged at %v: %v", resp.getFreshAsOf(), p.id, p.ackedAt, resp)
				}
			}
		}
		return nil
	})
	traffic.stop = wrapOnce(func() {
		cancel()
		require.NoError(f.t, loops.Wait())
	})
	f.t.Cleanup(traffic.stop)
	return traffic
}

func (traffic *orderTraffic) listPlacements() []placement {
	traffic.mu.Lock()
	defer traffic.mu.Unlock()
	return slices.Clone(traffic.placements)
}

// checkStaleCountDelay samples the stale count while no event is delivered. An order must never be counted before
// DefaultStaleAfter, and at most 1 s later. The upper bound applies to the median, since CPU load can delay one sample.
func (traffic *orderTraffic) checkStaleCountDelay(client statusClient) {
	traffic.fixture.t.Helper()
	var delays []time.Duration
	testutil.WaitUntil(traffic.fixture.t, func() error {
		requestedAt := time.Now()
		status, err := client.getStatus()
		if err != nil || status.StaleObjects == nil {
			return fmt.Errorf("no stale count: %w", err)
		}
		placed, staleCount := traffic.listPlacements(), int(*status.StaleObjects)
		if staleCount > len(placed) || staleCount > 0 && time.Since(placed[staleCount-1].sentAt) < monitor.DefaultStaleAfter {
			traffic.fixture.t.Fatalf("%d objects count as stale too early", staleCount)
		}
		if staleCount < len(placed) && requestedAt.Sub(placed[0].ackedAt) > monitor.DefaultStaleAfter {
			delays = append(delays, max(0, requestedAt.Sub(placed[staleCount].ackedAt)-monitor.DefaultStaleAfter))
		}
		if staleCount < 8 || len(delays) < 20 {
			return fmt.Errorf("%d of %d missing orders count as stale", staleCount, len(placed))
		}
		return nil
	})
	slices.Sort(delays)
	traffic.fixture.t.Logf("the stale count was late by %v at the median, and by %v at most", delays[len(delays)/2], delays[len(delays)-1])
	if delays[len(delays)/2] > time.Second {
		traffic.fixture.t.Error("the median delay exceeds 1 s")
	}
}

// stopAfterRecovery waits until the status is ok, stops the traffic, and waits until the read model matches the model.
func (traffic *orderTraffic) stopAfterRecovery() {
	traffic.fixture.t.Helper()
	traffic.fixture.waitUntilFreshAfter(traffic.fixture.t, "/v1/orders", time.Now())
	newHTTPStatusClient(traffic.fixture.MonitorURL).waitForStatus(traffic.fixture.t, "ok")
	traffic.stop()
	traffic.fixture.waitForConvergence()
}

func TestStatusReportsStoppedStageAndStaleCount(t *testing.T) {
	for _, c := range []struct {
		code, stage, fix string
		components       []stack.Component
	}{
		{code: "connector-paused", stage: "connect", fix: "freshet connector resume"},
		{code: "connect-down", stage: "connect", fix: "freshet stack start connect", components: []stack.Component{stack.Connect}},
		{code: "kafka-down", stage: "kafka", fix: "freshet stack start kafka", components: []stack.Component{stack.Kafka}},
		{code: "projector-down", stage: "projector", fix: "freshet stack start projector", components: bothProjectors},
	} {
		t.Run(c.code, func(t *testing.T) {
			f := newFixture(t)
			monitorClient := newHTTPStatusClient(f.MonitorURL)
			f.placeOrder("arrived")
			f.waitUntilFreshAfter(t, "/v1/orders", time.Now())
			removeFault := f.stopComponents(t, f.StopComponent, c.components...)
			if c.components == nil {
				removeFault = f.pauseConnector(t)
			}
			traffic := f.startOrderTraffic()
			traffic.checkStaleCountDelay(monitorClient)

			for _, client := range []statusClient{monitorClient, f.newCLIStatusClient(t)} {
				status := client.waitForStatus(t, fmt.Sprintf("down: %s at %s", c.code, c.stage))
				if last := status.Reasons[len(status.Reasons)-1]; trimDirFlag(status.Reasons[0].Fix) != c.fix || last.Code != "window-broken" || string(last.Stage) != c.stage {
					t.Errorf("%s client: got %+v", client.name, status.Reasons)
				}
				if lag := formatNullable(status.ConsumerLag); (lag == "0") != (c.stage == "connect") || (lag == "null") != (c.stage == "kafka") {
					t.Errorf("%s client: the consumer lag is %s", client.name, lag)
				}
				if *status.FreshnessSeconds < 5 || *status.OutboxAgeSeconds < 5 {
					t.Errorf("%s client: expected at least 5 s each, got freshness %v s and outbox age %v s", client.name, *status.FreshnessSeconds, *status.OutboxAgeSeconds)
				}
				first := traffic.listPlacements()[0]
				e := client.waitForVerdict(t, first.id, fmt.Sprintf("waiting at %s, 1/0: %s", c.stage, c.fix))
				if e.Since.Before(first.sentAt) || e.Since.After(first.ackedAt) {
					t.Errorf("%s client: an order placed at %v has been waiting since %v", client.name, first.sentAt, e.Since)
				}
			}
			monitorClient.waitForVerdict(t, f.formatID("arrived"), "fresh at null, 1/1: null")
			monitorClient.waitForVerdict(t, f.formatID("unknown"), "not-found at null, 0/0: null")
			waitForMetrics(t, f.MonitorURL, map[string]float64{`freshet_reason{freshet_code="` + c.code + `"}`: 1, `freshet_state{freshet_state="down"}`: 1})
			if c.components == nil {
				f.expectCLIOutput(1, []string{"status"}, "down: Reports are", "connector-paused, at connect", "fix: "+c.fix)
				f.expectCLIOutput(1, []string{"status", "--stale"}, "order "+f.formatID(0)+"  lacks version 1")
				checkFixOutput(t, f.waitForReason(t, "window-broken"), f.formatID(0))
				f.expectCLIOutput(0, []string{"explain", "order", f.formatID(0)}, "waiting at connect since", "fix: "+c.fix)
			}

			f.runPrintedFix(t, f.waitForReason(t, monitor.Code(c.code)))
			removeFault() // the fix starts only one of the projectors
			traffic.stopAfterRecovery()
		})
	}
}

func TestStatusReportsNullCountsWhenDatabaseIsDown(t *testing.T) {
	for _, c := range []struct {
		code      monitor.Code
		component stack.Component
		versions  string
	}{
		{code: "write-db-down", component: stack.WriteDB, versions: "null/1"},
		{code: "read-db-down", component: stack.ReadDB, versions: "1/null"},
	} {
		component := c.component
		t.Run(string(component), func(t *testing.T) {
			f := newFixture(t)
			f.placeOrder("a")
			f.waitForConvergence()
			traffic := f.startOrderTraffic()
			f.stopComponents(t, f.StopComponent, component)
			stoppedAt := time.Now()

			for _, client := range []statusClient{newHTTPStatusClient(f.MonitorURL), f.newCLIStatusClient(t)} {
				status := client.waitForStatus(t, fmt.Sprintf("down: %s at %s", c.code, component))
				if status.StaleObjects != nil || status.PendingEvents != nil ||
					(status.OutboxAgeSeconds == nil) != (component == stack.WriteDB) || (status.DeadLetters == nil) != (component == stack.ReadDB) {
					t.Errorf("%s client: got %+v", client.name, status)
				}
				client.waitForVerdict(t, f.formatID("a"), fmt.Sprintf("unknown at %s, %s: freshet stack start %[1]s", component, c.versions))
			}
			if component == stack.ReadDB {
				r := f.placeOrder("b")
				placedAt := time.Now()
				if e := f.newCLIStatusClient(t).waitForVerdict(t, r.OrderID, "unknown at read-db, 1/null: freshet stack start read-db"); e.Since.After(placedAt) {
					t.Errorf("an order placed at %v has been waiting since %v", placedAt, e.Since)
				}
			}
			if count, exported := scrapeMetrics(f.MonitorURL)["freshet_stale_objects"]; exported {
				t.Errorf("the metrics count %v stale objects", count)
			}
			if resp := f.sendQuery(formatOrderPath(f.formatID("a"))); resp.getFreshAsOf().After(stoppedAt) || (resp.status == http.StatusOK) != (component == stack.WriteDB) {
				t.Errorf("got %v as of %v; the database stopped at %v", resp, resp.getFreshAsOf(), stoppedAt)
			}

			f.runPrintedFix(t, f.waitForReason(t, c.code))
			f.writeDB.Reset()
			f.readDB.Reset()
			traffic.stopAfterRecovery()
		})
	}
}

func TestFreshnessRequiresAuditAndOnlyOneMonitorAudits(t *testing.T) {
	f := newFixture(t)
	cli := f.newCLIStatusClient(t)
	resumeAudit := f.suspendAudit(t)
	killedAt := time.Now()
	traffic := f.startOrderTraffic()
	if status := cli.waitForStatus(t, "degraded: monitor-down at monitor"); status.StaleObjects != nil || trimDirFlag(status.Reasons[0].Fix) != "freshet stack start monitor" {
		t.Errorf("got %+v", status)
	}
	r := f.placeOrder("a")
	if resp := f.sendQuery(formatOrderPath(r.OrderID), tokenHeader, r.Token, "Prefer", longWait); resp.status != http.StatusOK || resp.getFreshAsOf().After(killedAt) {
		t.Errorf("got %v as of %v; the monitor was stopped at %v", resp, resp.getFreshAsOf(), killedAt)
	}
	f.sendQuery("/v1/orders", "Max-Staleness", "2").expectProblem(t, 503, "too-stale", "Max-Staleness")
	cli.waitForVerdict(t, r.OrderID, "fresh at null, 1/1: null")
	f.expectCLIOutput(0, []string{"status", "--stale"}, "No object is more than 5s behind.")

	first := f.startReplica(t, "freshet monitor")
	resumeAudit()
	for _, url := range []string{first.url, f.MonitorURL} {
		newHTTPStatusClient(url).waitForStatus(t, "ok")
	}
	testutil.WaitUntil(t, func() error {
		if a, b := scrapeMetrics(first.url)["freshet_auditing"], scrapeMetrics(f.MonitorURL)["freshet_auditing"]; a+b != 1 {
			return fmt.Errorf("expected freshet_auditing to be 1 on exactly one monitor, got %v and %v", a, b)
		}
		return nil
	})
	first.kill()
	waitForMetrics(t, f.MonitorURL, map[string]float64{"freshet_auditing": 1})
	traffic.stopAfterRecovery()
}

func TestPrintedFixUsesStartCommand(t *testing.T) {
	f := newFixture(t)
	closedServer := httptest.NewServer(nil)
	closedServer.Close()
	for startCommand, expected := range map[string]string{"": "start Kafka Connect, or correct FRESHET_CONNECT_URL", "docker compose start": "docker compose start connect"} {
		misconfigured := f.startReplica(t, "freshet monitor", "FRESHET_CONNECT_URL="+closedServer.URL, "FRESHET_START_COMMAND="+startCommand)
		if actual := newHTTPStatusClient(misconfigured.url).waitForStatus(t, "down: connect-down at connect").Reasons[0].Fix; actual != expected {
			t.Errorf("got the fix %q, expected %q", actual, expected)
		}
		misconfigured.kill()
	}
}
