package scaffold_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/scaffold"
	"freshet.test/freshet/cmd/freshet/stack"
)

const checkout = "../../.."

// runScript runs a bash script in dir, in an environment without server variables, and returns its output.
func runScript(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "FRESHET_") && !strings.HasPrefix(variable, "FRESHET_PG_BIN=")
	}), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func expectPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("expected %q in:\n%s", phrase, text)
		}
	}
}

func sendRequest(t *testing.T, method, url, body string, status int) (responseBody, token string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Prefer", "wait=60")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		t.Fatalf("%s %s: got %s, %v; expected %d: %s", method, url, response.Status, err, status, text)
	}
	var receipt struct{ Token string }
	require.NoError(t, json.Unmarshal(text, &receipt))
	return strings.TrimSpace(string(text)), receipt.Token
}

func TestNewProjectPassesItsTestsAndRuns(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "help desk")
	t.Cleanup(func() { require.NoError(t, stack.StopStack(filepath.Join(dir, ".freshet"))) })
	runScript(t, checkout, `go run ./cmd/freshet init "$DIR" --module example.com/desk`, "DIR="+dir)
	expectPhrases(t, runScript(t, dir, `test -f .gitignore; test -z "$(gofmt -l .)"; go vet ./...; go test ./...`), "ok  \texample.com/desk/read")

	if up := runScript(t, dir, `go tool freshet up --detach --free-ports`); strings.Contains(up, "order") {
		t.Errorf("the output of up mentions orders:\n%s", up)
	}
	s, err := stack.OpenStack(filepath.Join(dir, ".freshet"))
	require.NoError(t, err)
	customer, tickets := s.CommandURL+"/v1/customers/c-1", s.CommandURL+"/v1/tickets"
	const ticket = `{"id": "t-1", "customerId": "c-1", "title": "No paper"}`
	sendRequest(t, http.MethodPost, tickets, ticket, http.StatusConflict)
	sendRequest(t, http.MethodPut, customer, `{"name": "\u0000"}`, http.StatusUnprocessableEntity)
	sendRequest(t, http.MethodPut, customer, `{"name": "Acme"}`, http.StatusOK)
	sendRequest(t, http.MethodPost, tickets, ticket, http.StatusOK)
	_, opened := sendRequest(t, http.MethodPost, tickets, strings.Replace(ticket, "t-1", "t-2", 1), http.StatusOK)
	_, closed := sendRequest(t, http.MethodPost, tickets+"/t-1/close", "", http.StatusOK)
	_, renamed := sendRequest(t, http.MethodPut, customer, `{"name": "Acme Ltd"}`, http.StatusOK)

	list, _ := sendRequest(t, http.MethodGet, s.QueryURL+"/v1/tickets?limit=1&token="+opened+","+closed+","+renamed, "", http.StatusOK)
	const expected = `{"items":[{"id":"t-1","title":"No paper","open":false,"customerId":"c-1","customerName":"Acme Ltd","customerOpenTickets":1}]}`
	if list != expected {
		t.Errorf("got  %s\nwant %s", list, expected)
	}
	runScript(t, dir, `go tool freshet verify`)
}

func TestAdoptionGuideCodePassesItsTest(t *testing.T) {
	t.Parallel()
	guide, err := os.ReadFile(filepath.Join(checkout, "docs/adopting.md"))
	require.NoError(t, err)
	dir, written := t.TempDir(), 0
	for _, block := range regexp.MustCompile("(?s)```(go|sql)\n(?://|--) (\\S+)\n(.*?)```").FindAllSubmatch(guide, -1) {
		file := filepath.Join(dir, string(block[2]))
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, block[3], 0o600))
		if string(block[1]) == "go" {
			written++
		}
	}
	if all := strings.Count(string(guide), "```go\n"); written != all {
		t.Fatalf("only %d of the %d blocks of Go start with a file name", written, all)
	}
	freshet, err := filepath.Abs(checkout)
	require.NoError(t, err)
	goModCommands := regexp.MustCompile("(?s)```sh\n(go mod edit.*?)```").FindSubmatch(guide)[1]
	script := `go mod init example.com/support; cp "$FRESHET/go.sum" .; ` + string(goModCommands) +
		`test -z "$(gofmt -l .)"; go vet ./...; go test ./...`
	expectPhrases(t, runScript(t, dir, script, "FRESHET="+freshet), "ok  \texample.com/support/projector")
}

func TestFailedCreateNamesTheFixAndLeavesNoFiles(t *testing.T) {
	for name, c := range map[string]struct {
		project  scaffold.Project
		expected string
	}{
		"a non-empty directory":                {scaffold.Project{Dir: "."}, "is not empty; specify a new or empty directory"},
		"a file":                               {scaffold.Project{Dir: "mine"}, "not a directory; specify a new or empty directory"},
		"invalid default module path":          {scaffold.Project{Dir: "help desk"}, "--module"},
		"invalid module path, empty directory": {scaffold.Project{Dir: "empty", Module: "a b"}, "--module"},
		"no checkout":                          {scaffold.Project{Dir: "desk", Freshet: "."}, "--freshet must name a checkout"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			runScript(t, dir, "touch mine; mkdir empty")
			c.project.Dir = filepath.Join(dir, c.project.Dir)
			if _, err := scaffold.CreateProject(t.Context(), c.project); err == nil || !strings.Contains(err.Error(), c.expected) {
				t.Errorf("got %v, expected %q", err, c.expected)
			}
			if left := runScript(t, dir, "find . | sort"); left != ".\n./empty\n./mine\n" {
				t.Errorf("the directory now has:\n%s", left)
			}
		})
	}
}
