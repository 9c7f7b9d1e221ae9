package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/testutil"
)

// edit replaces the only occurrence of from with to in a source file.
type edit struct{ file, from, to string }

// writeOverlay returns an -overlay flag that applies edits without modifying the sources. Each must name a different file.
func writeOverlay(t *testing.T, edits ...edit) string {
	t.Helper()
	dir, replacements := t.TempDir(), map[string]string{}
	for i, e := range edits {
		original, err := filepath.Abs(filepath.Join(testutil.ProjectRoot, e.file))
		require.NoError(t, err)
		source, err := os.ReadFile(original)
		require.NoError(t, err)
		if n := strings.Count(string(source), e.from); n != 1 {
			t.Fatalf("%s has %q %d times; update this test's edit", e.file, e.from, n)
		}
		replacements[original] = filepath.Join(dir, fmt.Sprint(i, ".go"))
		require.NoError(t, os.WriteFile(replacements[original], []byte(strings.Replace(string(source), e.from, e.to, 1)), 0o600))
	}
	description, err := json.Marshal(map[string]any{"Replace": replacements})
	require.NoError(t, err)
	file := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(file, description, 0o600))
	return "-overlay=" + file
}

// variantProjector builds the projector with edits.
func buildProjectorVariant(t *testing.T, edits ...edit) commandOverride {
	t.Helper()
	program := filepath.Join(t.TempDir(), "projector")
	build := exec.Command("go", "build", writeOverlay(t, edits...), "-ldflags=-s -w", "-o", program, "./projector")
	build.Dir = testutil.ProjectRoot
	testutil.MustRunCommand(t, build)
	return func(_, env []string) ([]string, []string) { return []string{program}, env }
}
