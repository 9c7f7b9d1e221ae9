package monitor_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/monitor"
)

func readFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(text)
}

func runPromtool(t *testing.T, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("needs promtool, which comes with Prometheus")
	}
	if output, err := exec.Command("promtool", args...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestPrometheusAcceptsConfig(t *testing.T) { runPromtool(t, "check", "config", "prometheus.yaml") }

func TestPrometheusAcceptsDashboardQueries(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, "grafana/dashboard.json")), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	rules := []byte("groups:\n- name: dashboard\n  rules:\n")
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules = fmt.Appendf(rules, "  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	file := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(file, rules, 0o600))
	runPromtool(t, "check", "rules", file)
}

func TestAlertRulesPassUnitTests(t *testing.T) {
	const cases = "testdata/alerts_test.yaml"
	tested := readFile(t, cases)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readFile(t, "alerts.yaml"), -1) {
		if !strings.Contains(tested, alert[1]) {
			t.Errorf("no case has %s", alert[1])
		}
	}
	runPromtool(t, "test", "rules", cases)
}

func TestRunbookCoversEveryReasonAndAlert(t *testing.T) {
	runbook, alerts := strings.ToLower(strings.ReplaceAll(readFile(t, "../docs/runbook.md"), "`", "")), readFile(t, "alerts.yaml")
	if entries := strings.Count(runbook, "\n### "); entries != len(monitor.ReasonKinds) {
		t.Errorf("%d entries for %d codes", entries, len(monitor.ReasonKinds))
	}
	for _, kind := range monitor.ReasonKinds {
		_, rest, found := strings.Cut(runbook, "\n### "+string(kind.Code)+"\n")
		entry, _, _ := strings.Cut(rest, "\n#")
		if fix := strings.TrimSuffix(kind.Fix, " %s"); !found || !strings.Contains(entry, strings.ToLower(fix)) {
			t.Errorf("%s lacks an entry with the fix %q", kind.Code, fix)
		}
	}
	links := regexp.MustCompile(`runbook_url: docs/runbook.md#(\S+)`).FindAllStringSubmatch(alerts, -1)
	if n := strings.Count(alerts, "- alert:"); len(links) != n {
		t.Errorf("%d links for %d alerts", len(links), n)
	}
	for _, link := range links {
		if !strings.Contains(strings.ReplaceAll(runbook, " ", "-"), "#-"+link[1]+"\n") {
			t.Errorf("the runbook has no heading for #%s", link[1])
		}
	}
}
