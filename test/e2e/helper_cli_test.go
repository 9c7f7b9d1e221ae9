package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// runCLI runs the freshet CLI against p, and returns its combined output and exit code.
func (p *pipeline) runCLI(t *testing.T, args ...string) (output string, exitCode int) {
	t.Helper()
	bin, err := buildBinaries()
	require.NoError(t, err)
	cmd := exec.Command(filepath.Join(bin, "freshet"), args...)
	cmd.Env = append(os.Environ(), "FRESHET_DIR="+p.Dir)
	printed, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		require.NoError(t, err)
	}
	return string(printed), cmd.ProcessState.ExitCode()
}

func (p *pipeline) mustRunCLI(t *testing.T, args ...string) string {
	t.Helper()
	output, exitCode := p.runCLI(t, args...)
	if exitCode != 0 {
		t.Fatalf("freshet %s: exit code %d\n%s", strings.Join(args, " "), exitCode, output)
	}
	return output
}

// startCLI starts the CLI asynchronously. The output is complete once Wait has returned.
func (p *pipeline) startCLI(t *testing.T, args ...string) (*exec.Cmd, *strings.Builder) {
	t.Helper()
	bin, err := buildBinaries()
	require.NoError(t, err)
	cmd, output := exec.CommandContext(t.Context(), filepath.Join(bin, "freshet"), append(args, "--dir", p.Dir)...), &strings.Builder{}
	cmd.Stdout, cmd.Stderr = output, output
	require.NoError(t, cmd.Start())
	return cmd, output
}

// runJSONCommand runs the CLI with --json, checks its exit code, and decodes the report in its output.
func runJSONCommand[T any](t *testing.T, p *pipeline, expectedExitCode int, args ...string) T {
	t.Helper()
	output, exitCode := p.runCLI(t, append(args, "--json")...)
	require.Equal(t, expectedExitCode, exitCode, "exit code of freshet %s:\n%.3000s", strings.Join(args, " "), output)
	return decodeReport[T](t, output)
}

// decodeReport decodes the JSON value in output, which may follow lines of progress messages.
func decodeReport[T any](t *testing.T, output string) (report T) {
	t.Helper()
	start := regexp.MustCompile(`(?m)^[\[{]`).FindStringIndex(output)
	require.NotNil(t, start, "expected a JSON report, got:\n%.3000s", output)
	require.NoError(t, json.NewDecoder(strings.NewReader(output[start[0]:])).Decode(&report))
	return report
}

// expectCLIFailure checks that the CLI exits with 1 and prints expectedMessage.
func (p *pipeline) expectCLIFailure(t *testing.T, expectedMessage string, args ...string) {
	t.Helper()
	if output, exitCode := p.runCLI(t, args...); exitCode != 1 || !strings.Contains(output, expectedMessage) {
		t.Fatalf("freshet %s: expected a failure with %q, got exit code %d\n%s", strings.Join(args, " "), expectedMessage, exitCode, output)
	}
}

func (f *fixture) expectCLIOutput(expectedExitCode int, args []string, substrings ...string) {
	f.t.Helper()
	output, exitCode := f.runCLI(f.t, args...)
	if exitCode != expectedExitCode || slices.ContainsFunc(substrings, func(substring string) bool { return !strings.Contains(output, substring) }) {
		f.t.Errorf("freshet %s: exit code %d\n%s\nexpected %d and %q", args, exitCode, output, expectedExitCode, substrings)
	}
}

// pauseConnector pauses the connector until resume is called or the test ends.
func (p *pipeline) pauseConnector(t *testing.T) (resume func()) {
	t.Helper()
	resume = wrapOnce(func() { p.mustRunCLI(t, "connector", "resume") })
	t.Cleanup(resume)
	p.mustRunCLI(t, "connector", "pause")
	return resume
}
