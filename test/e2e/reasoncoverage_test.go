package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/monitor"
)

// testedCodePattern matches a reason code that is passed to waitForReason, directly or as the field "code" of a table.
var testedCodePattern = regexp.MustCompile(`(?:waitForReason\([\w.]+, |\{code: )"([\w-]+)"`)

func TestEveryReasonHasAFixTest(t *testing.T) {
	paths, err := filepath.Glob("*_test.go")
	require.NoError(t, err)
	isTested := map[monitor.Code]bool{}
	for _, path := range paths {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, match := range testedCodePattern.FindAllSubmatch(source, -1) {
			isTested[monitor.Code(match[1])] = true
		}
	}
	for _, kind := range monitor.ReasonKinds {
		if !isTested[kind.Code] {
			t.Errorf("no test calls waitForReason(t, %q); add one that causes the reason and runs its fix as printed", kind.Code)
		}
	}
}
