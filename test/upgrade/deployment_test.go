package upgrade

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

// deployment is a native stack that the release created, and the orders that it must hold.
type deployment struct {
	*stack.Stack
	t                 *testing.T
	release, checkout installation
	homeDir           string // the working directory of commands; it is in no project, so "up" builds nothing
	expectedOrders    map[string]order
}

func startReleasedStack(t *testing.T) *deployment {
	d := &deployment{t: t, expectedOrders: map[string]order{}}
	var err error
	d.release, err = buildRelease()
	require.NoError(t, err)
	d.checkout, err = buildCheckout()
	require.NoError(t, err)
	d.homeDir, err = os.MkdirTemp(workDir, t.Name()) //nolint:usetesting // the logs must remain after a failure
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, stack.StopStack(filepath.Join(d.homeDir, ".freshet"))) })
	d.startStack(d.release)
	return d
}

func (d *deployment) startStack(programs installation) {
	d.t.Helper()
	d.runCommand(programs, "freshet up --detach --free-ports --projectors 2")
	var err error
	d.Stack, err = stack.OpenStack(filepath.Join(d.homeDir, ".freshet"))
	require.NoError(d.t, err)
}

// runCommand returns the standard output of commandLine, and fails the test unless its exit status is 0.
func (d *deployment) runCommand(programs installation, commandLine string, env ...string) string {
	d.t.Helper()
	output, err := runScript(d.homeDir, commandLine, append(env, programs.formatPathVariable())...)
	require.NoError(d.t, err)
	return output
}

func runJSONCommand[T any](d *deployment, programs installation, commandLine string) (report T) {
	d.t.Helper()
	require.NoError(d.t, decodeJSON([]byte(d.runCommand(programs, commandLine+" --json")), &report))
	return report
}

func decodeJSON(text []byte, target any) error {
	return json.Unmarshal(text, target, json.MatchCaseInsensitiveNames(true))
}

// runSQL returns the first column of each row.
func (d *deployment) runSQL(databaseURL, statement string, args ...any) []string {
	d.t.Helper()
	conn, err := pgx.Connect(d.t.Context(), databaseURL)
	require.NoError(d.t, err)
	defer conn.Close(d.t.Context())
	rows, _ := conn.Query(d.t.Context(), statement, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(d.t, err)
	return values
}

type request struct {
	method, url    string
	body           any
	idempotencyKey string
	expectedStatus int
}

var client = &http.Client{Timeout: testutil.Timeout}

// sendAndDecode decodes the response body into target. A status other than expectedStatus is an error.
func (r request) sendAndDecode(target any) (http.Header, error) {
	var body []byte
	if r.body != nil {
		body, _ = json.Marshal(r.body) // the tests' bodies are plain data
	}
	httpRequest, err := http.NewRequest(r.method, r.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if r.idempotencyKey != "" {
		httpRequest.Header.Set("Idempotency-Key", r.idempotencyKey)
	}
	httpRequest.Header.Set("Prefer", "wait=60")
	response, err := client.Do(httpRequest)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return nil, err
	}
	if response.StatusCode != r.expectedStatus {
		return nil, fmt.Errorf("%s %s: expected status %d, got %d: %s", r.method, r.url, r.expectedStatus, response.StatusCode, body)
	}
	return response.Header, decodeJSON(body, target)
}

func getJSON(url string, target any) error {
	_, err := request{method: http.MethodGet, url: url, expectedStatus: http.StatusOK}.sendAndDecode(target)
	return err
}
