package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/monitor"
)

func TestPipelineDrainsMillionRowBacklog(t *testing.T) {
	const backlogSize, chunkSize = 1_000_000, 50_000
	p := startIsolatedPipeline(t)
	f, copies := p.newFixture(t), p.newFixture(t)
	measureLatency := func(phase string) time.Duration {
		latencies := make([]time.Duration, 200)
		for i := range latencies {
			startedAt := time.Now()
			f.placeOrder(fmt.Sprint(phase, i))
			latencies[i] = time.Since(startedAt)
		}
		slices.Sort(latencies)
		t.Logf("%s: a command takes %v at the median and %v at the 99th percentile", phase, latencies[100], latencies[197])
		return latencies[100]
	}
	getMemoryMiB := func() float64 { return scrapeMetrics(p.MonitorURL)["process_resident_memory_bytes"] / (1 << 20) }
	baselineLatency, baselineMemory := measureLatency("empty"), getMemoryMiB()
	f.waitForConvergence() // otherwise the stale count would include these orders

	start := p.stopComponents(t, p.StopComponent, stack.Connect)
	original := copies.placeOrder("original").OrderID
	for from := 1; from < backlogSize; from += chunkSize {
		_, err := p.writeDB.Exec(t.Context(), copyOrderSQL, original, from, min(from+chunkSize, backlogSize)-1)
		require.NoError(t, err)
	}
	peakMemory, monitorClient := 0.0, newHTTPStatusClient(p.MonitorURL)
	pollStatus := func(isDone func(monitor.Status) bool) {
		for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(500 * time.Millisecond) {
			status, err := monitorClient.getStatus()
			require.NoError(t, err)
			if peakMemory = max(peakMemory, getMemoryMiB()); isDone(status) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("got %+v", status)
			}
		}
	}
	startedAt := time.Now()
	pollStatus(func(s monitor.Status) bool { return formatNullable(s.StaleObjects) == fmt.Sprint(backlogSize) })
	t.Logf("all were counted as stale after %v", time.Since(startedAt))
	monitorClient.waitForStatus(t, "down: connect-down at connect")
	if backlogLatency := measureLatency("full"); backlogLatency > 5*baselineLatency+10*time.Millisecond {
		t.Error("the backlog increases the median command latency")
	}

	start()
	startedAt = time.Now()
	countsByTime, estimatesByTime := map[time.Time]int64{}, map[time.Time]int64{}
	var maxEstimateAge time.Duration
	pollStatus(func(s monitor.Status) bool {
		if s.StaleObjects != nil {
			if s.StaleObjectsEstimated {
				estimatesByTime[*s.StaleObjectsAsOf], maxEstimateAge = *s.StaleObjects, max(maxEstimateAge, time.Since(*s.StaleObjectsAsOf))
			} else {
				countsByTime[*s.StaleObjectsAsOf] = *s.StaleObjects
			}
		}
		return s.State == monitor.OK && *s.OutboxAgeSeconds == 0
	})
	t.Logf("the outbox was empty after %v; the monitor used %.0f MiB initially and %.0f MiB at peak", time.Since(startedAt), baselineMemory, peakMemory)
	t.Logf("%d estimates of the stale count were at most %v old", len(estimatesByTime), maxEstimateAge)
	require.Greater(t, len(estimatesByTime), 5)
	// applied_at is the transaction's start time, so these events were unapplied at asOf.
	query := `select count(*) from ` + p.getServingGeneration(t) + `.inbox_messages where applied_at > $1`
	estimateTimes := slices.SortedFunc(maps.Keys(estimatesByTime), time.Time.Compare)
	for times := range slices.Chunk(estimateTimes, 1+len(estimateTimes)/10) { // each query scans the inbox
		require.InDelta(t, queryScalar[int64](t, p.readDB, query, times[0]), estimatesByTime[times[0]], 0.2*backlogSize)
	}
	for asOf, staleCount := range countsByTime {
		if unappliedCount := queryScalar[int64](t, p.readDB, query, asOf); staleCount < unappliedCount-200 { // the last commands may not be stale yet
			t.Errorf("%d stale objects as of %v, but %d events were applied later", staleCount, asOf, unappliedCount)
		}
	}
	if peakMemory > 300 {
		t.Error("the monitor's memory grows with the backlog")
	}
	f.waitForConvergence()
	expected := fmt.Sprintf(`"orders":%d,"revenue":%d`, backlogSize, backlogSize*copies.orders[original].Total)
	if resp := p.sendQuery("/v1/reports/daily-sales?currency=" + copies.currency); !strings.Contains(string(resp.body), expected) {
		t.Errorf("got %v, expected %s", resp, expected)
	}
}
