package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"freshet.test/freshet/test/testutil"
)

// TestSuiteDetectsRemovedSafeguards is a mutation test: it removes one safeguard at a time and expects a test to fail.
func TestSuiteDetectsRemovedSafeguards(t *testing.T) {
	skipUnlessChaos(t)
	lostEventsArgs := []string{"./test/e2e", "-run", "^TestChaos$", "-chaos", "-only", lostEventsFault, "-faults", "5", "-commands", "0"}
	for _, c := range []struct {
		safeguard      string
		edit           edit
		goTest         []string
		failurePattern string
	}{
		{"version check", edit{"projector/internal/plan/classify.go", "case stamp.Version > stored.Stamp.Version+1 || stored.HasConflict:", "case stored.HasConflict:"},
			lostEventsArgs, "a stale token read|a false Fresh-As-Of|a dead letter"},
		{"resend", edit{"monitor/audit/resend.go", "if len(isLost) == 0 {", "if true {"},
			lostEventsArgs, `did not converge within 10s.*monitor status: \{degraded \[\{(gaps|window-broken)`}, // the reason excludes a timeout caused by CPU load
		{"checkpoint fence", edit{"internal/readdb/checkpoints.go", "and next_offset = $5", "and $5::bigint is not null"},
			[]string{"./test/e2e", "-run", "^TestCheckpointFencesFormerPartitionOwner$"}, "next_offset regressed"},
	} {
		t.Run(c.safeguard, func(t *testing.T) {
			goTest := exec.Command("go", append([]string{"test", "-count=1", "-vet=off"}, c.goTest...)...)
			// GOFLAGS also applies the overlay to the nested build of the services.
			goTest.Dir, goTest.Env = testutil.ProjectRoot, append(os.Environ(), "GOFLAGS="+writeOverlay(t, c.edit), "TMPDIR="+t.TempDir())
			output, err := goTest.CombinedOutput()
			match := regexp.MustCompile(`(` + c.failurePattern + `).{0,200}`).Find(output)
			if err == nil || match == nil {
				t.Fatalf("expected a failure with %q, got %v\n%.5000s", c.failurePattern, err, output)
			}
			t.Logf("detected: %s", match)
		})
	}
}
