package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSQLProjectorMemoryIsBounded(t *testing.T) {
	startIsolatedPipeline(t).newFixture(t).applyCatalog().runSteps([]sqlStep{
		{"50 MB value", func(s sqlFixture) { writeLargeValue(s, 50<<20); checkPeakMemory(s) }},
		{"million rows", func(s sqlFixture) { writeLargeTransactions(s, 1_000_000); checkPeakMemory(s) }},
	})
}

// checkPeakMemory checks the projectors' peak RSS since they started.
func checkPeakMemory(s sqlFixture) {
	const maxPeakBytes = 500_000_000
	t := s.t
	for _, projector := range bothProjectors {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.GetPID(projector)))
		require.NoError(t, err)
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		var peakKiB int
		_, err = fmt.Sscan(rest, &peakKiB)
		require.NoError(t, err)
		t.Logf("%s: peak RSS %d MiB", projector, peakKiB>>10)
		require.Less(t, peakKiB<<10, maxPeakBytes)
	}
}
