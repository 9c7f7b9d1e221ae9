package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/monitor"
	"freshet.test/freshet/test/testutil"
)

// waitForReason polls `freshet status` until it has a reason with this code.
func (p *pipeline) waitForReason(t *testing.T, code monitor.Code) (reason monitor.Reason) {
	t.Helper()
	testutil.WaitUntil(t, func() error {
		status, err := p.newCLIStatusClient(t).getStatus()
		index := slices.IndexFunc(status.Reasons, func(r monitor.Reason) bool { return r.Code == code })
		if index < 0 {
			return fmt.Errorf("expected the reason %s, got %+v (error: %w)", code, status.Reasons, err)
		}
		reason = status.Reasons[index]
		return nil
	})
	return reason
}

// trimDirFlag removes the --dir that ends each printed command.
func trimDirFlag(fix string) string {
	command, _, _ := strings.Cut(fix, " --dir ")
	return command
}

// runShell runs a command line as a user would paste it: in another directory, and without FRESHET_DIR.
func runShell(t *testing.T, commandLine string) (output string, err error) {
	t.Helper()
	bin, err := buildBinaries()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "sh", "-c", commandLine)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "FRESHET_DIR=", "PATH="+bin+":"+os.Getenv("PATH"))
	printed, err := cmd.CombinedOutput()
	return string(printed), err
}

// runPrintedFix runs the fix of reason as printed, and waits until the status no longer has the reason.
func (p *pipeline) runPrintedFix(t *testing.T, reason monitor.Reason) {
	t.Helper()
	if output, err := runShell(t, reason.Fix); err != nil {
		t.Fatalf("the fix of %s, %q: %v\n%s", reason.Code, reason.Fix, err, output)
	}
	p.waitUntilReasonClears(t, reason.Code)
}

func (p *pipeline) waitUntilReasonClears(t *testing.T, code monitor.Code) {
	t.Helper()
	testutil.WaitUntil(t, func() error {
		status, err := p.newCLIStatusClient(t).getStatus()
		if slices.ContainsFunc(status.Reasons, func(r monitor.Reason) bool { return r.Code == code }) {
			return fmt.Errorf("the status still has the reason %s: %+v", code, status.Reasons)
		}
		return err
	})
}

func (p *pipeline) hasReason(t *testing.T, code monitor.Code) bool {
	t.Helper()
	status, err := p.newCLIStatusClient(t).getStatus()
	require.NoError(t, err)
	return slices.ContainsFunc(status.Reasons, func(r monitor.Reason) bool { return r.Code == code })
}

func checkMessage(t *testing.T, reason monitor.Reason, expectedSubstrings ...string) {
	t.Helper()
	for _, expected := range expectedSubstrings {
		if !strings.Contains(reason.Message, expected) {
			t.Errorf("%s: expected %q in the message %q", reason.Code, expected, reason.Message)
		}
	}
}

// checkFixOutput runs a fix that inspects and does not repair, as printed, and expects its output to contain each
// substring. The exit status is not checked, since such a command exits with 1 when it finds a fault.
func checkFixOutput(t *testing.T, reason monitor.Reason, expectedSubstrings ...string) {
	t.Helper()
	output, err := runShell(t, reason.Fix)
	for _, expected := range expectedSubstrings {
		if !strings.Contains(output, expected) {
			t.Errorf("the fix of %s, %q: expected %q in the output (error: %v):\n%s", reason.Code, reason.Fix, expected, err, output)
		}
	}
}
