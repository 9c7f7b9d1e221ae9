package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
)

// runAsCLIVariable makes the test binary run as the freshet command, which avoids linking a second binary.
const runAsCLIVariable = "RUN_AS_FRESHET"

const usageExitCode = 80

func TestMain(m *testing.M) {
	if os.Getenv(runAsCLIVariable) != "" {
		main()
		return
	}
	m.Run()
}

// cliFixture runs the freshet command with its own stack directory. The only server variables are those in env.
type cliFixture struct {
	*testing.T
	dir string
	env []string
	// program is the freshet command, if not this test binary.
	program string
}

func newCLIFixture(t *testing.T) cliFixture {
	dir := filepath.Join(t.TempDir(), "stack")
	t.Cleanup(func() {
		if err := stack.StopStack(dir); err != nil {
			t.Error(err)
		}
	})
	return cliFixture{T: t, dir: dir}
}

func (t cliFixture) newCommand(line string) *exec.Cmd {
	cmd := exec.Command(cmp.Or(t.program, os.Args[0]), strings.Fields(line)...)
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "FRESHET_") && !strings.HasPrefix(variable, "FRESHET_PG_BIN=")
	})
	cmd.Env = slices.Concat(inherited, []string{runAsCLIVariable + "=1", "FRESHET_DIR=" + t.dir}, t.env)
	return cmd
}

// expectCommand runs a command line, and checks its exit status and that it prints each phrase.
func (t cliFixture) expectCommand(line string, status int, phrases ...string) string {
	t.Helper()
	cmd := t.newCommand(line)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		t.Fatalf("freshet %s: got %v, expected exit status %d:\n%s", line, err, status, output)
	}
	for _, phrase := range phrases {
		if !bytes.Contains(output, []byte(phrase)) {
			t.Errorf("freshet %s does not print %q:\n%s", line, phrase, output)
		}
	}
	return string(output)
}

// stackFile is stack.json, as scripts read it.
type stackFile struct {
	CommandURL string         `json:"commandUrl"`
	QueryURL   string         `json:"queryUrl"`
	MonitorURL string         `json:"monitorUrl"`
	ConnectURL string         `json:"connectUrl"`
	Kafka      string         `json:"kafka"`
	WriteDB    string         `json:"writeDb"`
	ReadDB     string         `json:"readDb"`
	PIDs       map[string]int `json:"pids"`
}

func (t cliFixture) readStackFile() (a stackFile) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(t.dir, "stack.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &a))
	return a
}

func (t cliFixture) sendRequest(method, url, body string, status int) []byte {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	responseBody, _ := io.ReadAll(resp.Body)
	if resp.StatusCode != status {
		t.Fatalf("%s %s: got %s, expected %d: %s", method, url, resp.Status, status, responseBody)
	}
	return responseBody
}

func (t cliFixture) placeOrder(id string) (token string) {
	t.Helper()
	order := fmt.Sprintf(`{"orderId":%q,"currency":"GBP","lines":[{"sku":"mug","name":"Mug","quantity":1,"unitPrice":850}]}`, id)
	var receipt struct{ Token string }
	require.NoError(t, json.Unmarshal(t.sendRequest(http.MethodPost, t.readStackFile().CommandURL+"/v1/orders", order, http.StatusCreated), &receipt))
	return receipt.Token
}

// runSubtest runs check as a subtest on the same stack.
func (t cliFixture) runSubtest(name string, check func(cliFixture)) {
	t.Run(name, func(subtest *testing.T) {
		t.T = subtest
		check(t)
	})
}

// queryText runs a statement, and returns its one text value if it has one.
func (t cliFixture) queryText(databaseURL, statement string) (value string) {
	t.Helper()
	db, err := pgx.Connect(t.Context(), databaseURL)
	require.NoError(t, err)
	defer db.Close(t.Context())
	if err := db.QueryRow(t.Context(), statement).Scan(&value); !errors.Is(err, pgx.ErrNoRows) {
		require.NoError(t, err)
	}
	return value
}
