package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/testutil"
)

// checkMugTotal reads shop.totals over HTTP, with a token for all committed changes.
func (t cliFixture) checkMugTotal(addresses stackFile, expected int) {
	token := url.QueryEscape(t.queryText(addresses.WriteDB, `select freshet.get_token()`))
	pageURL := addresses.QueryURL + "/v1/views/shop/totals?product=eq.mug&select=total&token=" + token
	t.waitForStatusOK(pageURL)
	require.Contains(t, string(t.sendRequest(http.MethodGet, pageURL, "", http.StatusOK)), fmt.Sprintf(`[{"total":%d}]`, expected))
}

func (t cliFixture) waitForStatusOK(url string) {
	testutil.WaitUntil(t.T, func() error {
		response, err := http.Get(url) //nolint:noctx // each service bounds its own wait
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("GET %s returned %s", url, response.Status)
		}
		return nil
	})
}

// checkServe stops the stack's services, and runs one process with their addresses and roles. It leaves none running.
func (t cliFixture) checkServe(addresses stackFile) {
	serve := t.newCommand("serve --monitor-listen " + strings.TrimPrefix(addresses.MonitorURL, "http://"))
	serve.Stderr = t.Output()
	for _, component := range []string{"monitor", "projector", "queryapi"} {
		t.expectCommand("stack stop "+component, 0)
		text, err := os.ReadFile(filepath.Join(t.dir, "run", component+".process.json"))
		require.NoError(t, err)
		var spec struct{ Env []string }
		require.NoError(t, json.Unmarshal(text, &spec))
		serve.Env = append(serve.Env, spec.Env...)
	}
	t.queryText(addresses.ReadDB, `grant freshet_monitor to freshet_projector`)
	require.NoError(t, serve.Start())
	t.Cleanup(func() { _ = serve.Process.Kill() })

	t.writeFile("secure.sql", totalsSQL+"create policy only_cups on totals using (product = 'cup');")
	t.waitForStatusOK(addresses.MonitorURL + "/readyz")
	t.queryText(addresses.WriteDB, `insert into sales values ('mug', 100)`)
	t.checkMugTotal(addresses, 2000)
	t.expectCommand("projection apply secure.sql", 0)
	require.Contains(t, string(t.sendRequest(http.MethodGet, addresses.QueryURL+"/v1/views/secure/totals?select=product", "", http.StatusOK)), `[{"product":"cup"}]`)
	t.expectCommand("projection drop secure", 0)

	t.sendRequest(http.MethodGet, addresses.MonitorURL+"/", "", http.StatusOK)
	t.sendRequest(http.MethodGet, addresses.QueryURL+"/v1/status", "", http.StatusNotFound)
	require.Contains(t, string(t.sendRequest(http.MethodGet, addresses.MonitorURL+"/metrics", "", http.StatusOK)), "freshet_")
	require.NoError(t, serve.Process.Signal(syscall.SIGTERM))
	require.NoError(t, serve.Wait())
}

func TestServeRejectsUnsafeSettings(test *testing.T) {
	t := newCLIFixture(test)
	t.expectCommand("serve --help", 0, `--listen="127.0.0.1:8081"`)
	t.expectCommand("serve", usageExitCode, "FRESHET_WRITE_DB is not set", "FRESHET_CONNECT_URL is not set", "FRESHET_QUERY_DB is not set")
	const readDB = "postgres://projector@127.0.0.1:1/shop"
	t.env = []string{"FRESHET_READ_DB=" + readDB, "FRESHET_QUERY_DB=" + readDB, "FRESHET_MONITOR_LISTEN=0.0.0.0:1"}
	t.expectCommand("serve", usageExitCode, "FRESHET_QUERY_DB has the same role", "FRESHET_MONITOR_LISTEN is not a loopback address")
}
