package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

// scrapeMetrics returns a service's metric values keyed by series, such as up{job="a"}.
func scrapeMetrics(serviceURL string) map[string]float64 {
	series := map[string]float64{}
	for line := range strings.Lines(string(sendRequest(http.MethodGet, serviceURL+"/metrics", nil).body)) {
		if i := strings.LastIndexByte(line, ' '); i > 0 && line[0] != '#' {
			series[line[:i]], _ = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
		}
	}
	return series
}

func waitForMetrics(t *testing.T, serviceURL string, expected map[string]float64) {
	t.Helper()
	testutil.WaitUntil(t, func() error {
		series := scrapeMetrics(serviceURL)
		for name, value := range expected {
			if actual, exported := series[name]; !exported || actual != value {
				return fmt.Errorf("%s is %v (exported: %v), expected %v", name, actual, exported, value)
			}
		}
		return nil
	})
}

func (p *pipeline) getAppliedCounts() (counts []string) {
	for _, url := range p.ProjectorURLs {
		_, rest, _ := strings.Cut(string(sendRequest(http.MethodGet, url+"/metrics", nil).body), `freshet_outcome="applied"`)
		count, _, _ := strings.Cut(rest, "\n")
		counts = append(counts, count)
	}
	return counts
}

// expectHealing returns a function that waits until freshet_healings_total for kind and the number of log lines that
// match logPattern have both increased.
func (p *pipeline) expectHealing(t *testing.T, kind, logPattern string) (waitForHealing func()) {
	t.Helper()
	countHealings := func() (metricCount float64, logCount int) {
		for _, url := range append([]string{p.MonitorURL}, p.ProjectorURLs...) {
			for series, value := range scrapeMetrics(url) {
				if strings.HasPrefix(series, "freshet_healings_total{") && strings.Contains(series, `"`+kind+`"`) {
					metricCount += value
				}
			}
		}
		return metricCount, p.countLogLines(t, logPattern, stack.Monitor, stack.Projector, secondProjector)
	}
	metricCountBefore, logCountBefore := countHealings()
	return func() {
		t.Helper()
		testutil.WaitUntil(t, func() error {
			if metricCount, logCount := countHealings(); metricCount <= metricCountBefore || logCount <= logCountBefore {
				return fmt.Errorf("the healing %s was counted %v times and logged %d times", kind, metricCount-metricCountBefore, logCount-logCountBefore)
			}
			return nil
		})
	}
}
