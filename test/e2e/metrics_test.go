package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"freshet.test/freshet/test/testutil"
)

// collectQueries returns the PromQL expressions in a decoded alert rule file or dashboard.
func collectQueries(node any) (queries []string) {
	switch node := node.(type) {
	case map[string]any:
		if query, ok := node["expr"].(string); ok {
			return []string{query}
		}
		return collectQueries(slices.Collect(maps.Values(node)))
	case []any:
		for _, child := range node {
			queries = append(queries, collectQueries(child)...)
		}
	}
	return queries
}

var (
	// termPattern matches a metric name, or a label with its value.
	termPattern = regexp.MustCompile(`\b[a-zA-Z_]\w*(="[^"]*")?`)
	// nonTermPattern matches ranges, values of other matchers, functions, keywords, and the job label that Prometheus adds.
	nonTermPattern = regexp.MustCompile(`\[.*?]|(!=|!~|=~)"[^"]*"|\w+\(|\b(sum|min|max|group|by|on|ignoring|group_left|and|or|unless|job)\b`)
)

func TestServicesExportEveryReferencedMetric(t *testing.T) {
	f := newFixture(t)
	f.runLifecycles(40)
	f.waitForConvergence()
	f.mustRunCLI(t, "verify") // freshet_drift is exported only after a verification
	readFile := func(file string) []byte {
		text, err := os.ReadFile(testutil.ProjectRoot + "/" + file)
		require.NoError(t, err)
		return text
	}
	termsByFile := map[string][]string{"docs/monitoring.md": regexp.MustCompile(`\b(freshet|http|process)_\w+`).FindAllString(string(readFile("docs/monitoring.md")), -1)}
	for _, file := range []string{"alerts.yaml", "grafana/dashboard.json"} {
		var document any
		require.NoError(t, yaml.Unmarshal(readFile("monitor/"+file), &document))
		termsByFile[file] = termPattern.FindAllString(nonTermPattern.ReplaceAllString(strings.Join(collectQueries(document), " "), " "), -1)
		if !slices.Contains(termsByFile[file], "freshet_freshness_seconds") {
			t.Fatalf("found only %q in %s", termsByFile[file], file)
		}
	}
	testutil.WaitUntil(t, func() (err error) {
		exported := map[string]bool{}
		for _, url := range append([]string{f.MonitorURL, f.CommandURL, f.QueryURL}, f.ProjectorURLs...) {
			for series := range scrapeMetrics(url) {
				for _, found := range termPattern.FindAllString(series, -1) {
					name, _, _ := strings.Cut(found, "=")
					exported[found], exported[name] = true, true
				}
			}
		}
		for file, terms := range termsByFile {
			for _, name := range terms {
				if isHistogram := file == "docs/monitoring.md" && exported[name+"_bucket"]; !exported[name] && !isHistogram {
					err = errors.Join(err, fmt.Errorf("%s references %s, which no service exports", file, name))
				}
			}
		}
		for name := range exported {
			family := regexp.MustCompile(`(_bucket|_sum|_count|=.*)$`).ReplaceAllString(name, "")
			if strings.HasPrefix(name, "freshet_") && !slices.Contains(termsByFile["docs/monitoring.md"], family) {
				err = errors.Join(err, fmt.Errorf("docs/monitoring.md does not list %s", name))
			}
		}
		return err
	})

	newHTTPStatusClient(f.MonitorURL).waitForStatus(t, "ok")
	waitForMetrics(t, f.MonitorURL, map[string]float64{
		`freshet_state{freshet_state="ok"}`: 1, `freshet_state{freshet_state="down"}`: 0, "freshet_connector_running": 1, "freshet_auditing": 1,
		"freshet_stale_after_seconds": 5, "freshet_stale_objects": 0, "freshet_outbox_age_seconds": 0, "freshet_drift": 0, "freshet_consumer_lag": 0,
	})
	for url, route := range map[string]string{f.CommandURL: "/v1/orders", f.QueryURL: "/v1/orders/:id", f.MonitorURL: "/v1/status"} {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(scrapeMetrics(url))), func(series string) bool {
			return strings.HasPrefix(series, "http_server_request_duration_seconds_count{") && strings.Contains(series, `http_route="`+route+`"`)
		}) {
			t.Errorf("requests to %s are not measured", route)
		}
	}
}

func TestDoctorPassesHealthyStackAndReportsDisabledLogin(t *testing.T) {
	f := newFixture(t)
	f.expectCLIOutput(0, []string{"doctor", "--json"}, `"failures":0`, `"name":"projection-grants","result":"ok"`)
	execSQL(t, f.writeDB, `alter role freshet_debezium nologin`)
	defer execSQL(t, f.writeDB, `alter role freshet_debezium login`)
	f.expectCLIOutput(1, []string{"doctor"}, `fix: alter role "freshet_debezium" login replication`, "1 of ")
}
