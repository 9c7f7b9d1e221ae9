package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

func TestEveryServiceServesProbes(t *testing.T) {
	p := getSharedPipeline(t)
	for _, url := range append([]string{p.CommandURL, p.QueryURL, p.MonitorURL}, p.ProjectorURLs...) {
		for path, expected := range map[string]string{"/healthz": "ok", "/readyz": "ok", "/metrics": "go_goroutines"} {
			testutil.WaitUntil(t, func() error {
				if resp := sendRequest(http.MethodGet, url+path, nil); resp.status != http.StatusOK || !strings.Contains(string(resp.body), expected) {
					return errors.New(url + path + ": " + resp.String())
				}
				return nil
			})
		}
	}
}

func TestOpenAPIListsEveryPath(t *testing.T) {
	p := getSharedPipeline(t)
	for url, expected := range map[string]string{
		p.CommandURL: "/v1/orders /v1/orders/{id} /v1/orders/{id}/lines /v1/orders/{id}/status",
		p.QueryURL:   "/v1/customers/{id} /v1/orders /v1/orders/{id} /v1/orders/{id}/watch /v1/reports/daily-sales /v1/reports/top-customers /v1/reports/top-products /v1/views",
	} {
		var document struct{ Paths map[string]any }
		require.NoError(t, json.Unmarshal(sendRequest(http.MethodGet, url+"/openapi.json", nil).body, &document))
		if actual := strings.Join(slices.Sorted(maps.Keys(document.Paths)), " "); actual != expected {
			t.Errorf("got %s\nexpected %s", actual, expected)
		}
	}
}

func TestShutdownCompletesInFlightCommands(t *testing.T) {
	f := newFixture(t)
	execSQL(t, f.writeDB, `create function slow() returns trigger language plpgsql as 'begin perform pg_sleep(1.5); return new; end';
		create trigger slow before insert on orders for each row execute function slow()`)
	defer execSQL(t, f.writeDB, `drop function slow cascade`)
	responses := make(chan response)
	go func() { responses <- f.postCommand("/v1/orders", f.newOrder("a")) }()
	for !queryScalar[bool](t, f.writeDB, `select exists (select from pg_stat_activity where wait_event = 'PgSleep')`) {
		time.Sleep(5 * time.Millisecond)
	}
	f.stopComponents(t, f.StopComponent, stack.Commandsvc)
	(<-responses).requireReceipt(t)
}

func TestServicesRejectCrossSiteRequests(t *testing.T) {
	f := newFixture(t)
	f.postCommand("/v1/orders", f.newOrder("a"), "Sec-Fetch-Site", "cross-site", "Origin", "https://other.example").expectProblem(t, 403, "cross-site", "")
	f.sendQuery("/v1/orders", "Host", "other.example").expectProblem(t, 403, "foreign-host", "")
	for header, value := range map[string]string{"Host": "other.example", "Origin": "https://other.example"} {
		if resp := sendRequest("GET", f.ConnectURL+"/connectors", nil, header, value); resp.status != 403 {
			t.Errorf("Connect's response to a foreign %s is %v", header, resp)
		}
	}

	bin, err := buildBinaries()
	require.NoError(t, err)
	public := exec.CommandContext(t.Context(), filepath.Join(bin, "queryapi"))
	public.Env = []string{"FRESHET_LISTEN=:0", "FRESHET_READ_DB=" + f.ReadDB}
	if output, err := public.CombinedOutput(); err == nil || !strings.Contains(string(output), "FRESHET_AUTH=none") {
		t.Errorf("on every interface: got %v, %s", err, output)
	}
}

func TestProxyRejectsForeignHostsAndAddsBasePath(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.RequestURI()) }))
	defer upstream.Close()
	for _, basePath := range []string{"", "/secret"} {
		proxy := getSharedPipeline(t).startReplica(t, "freshet proxy", "FRESHET_PROXY_UPSTREAM="+upstream.URL+basePath, "FRESHET_AUTH=none", "FRESHET_ALLOWED_HOSTS=monitor")
		const path = "/api/a%2Fb?c=d"
		for _, accept := range []string{"application/json", "text/html"} {
			for _, url := range []string{proxy.url + path, proxy.url + basePath + path} {
				if resp := sendRequest(http.MethodGet, url, nil, "Accept", accept); string(resp.body) != basePath+path {
					t.Errorf("%s as %s: got %v", url, accept, resp)
				}
				sendRequest(http.MethodGet, url, nil, "Accept", accept, "Host", "other.example").expectProblem(t, 403, "foreign-host", "")
			}
		}
	}
}

func TestRolesHaveLeastPrivilege(t *testing.T) {
	p := getSharedPipeline(t)
	const privilegeQuery = `select coalesce(string_agg(distinct privilege_type, ' '), '') from information_schema.role_table_grants where grantee = $1 and table_name like $2`
	for _, c := range []struct{ actual, expected string }{
		{queryScalar[string](t, p.writeDB, privilegeQuery, "freshet_command", "outbox"), "INSERT"},
		{queryScalar[string](t, p.writeDB, privilegeQuery, "freshet_debezium", "outbox"), "SELECT"},
		{queryScalar[string](t, p.writeDB, privilegeQuery, "freshet_debezium", "order%"), ""},
		{queryScalar[string](t, p.readDB, privilegeQuery, "freshet_query", "%"), "SELECT"},
	} {
		if c.actual != c.expected {
			t.Errorf("got the privileges %q, expected %q", c.actual, c.expected)
		}
	}
}
