package upgrade

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/testutil"
)

func TestReleasedScaffoldPassesItsTests(t *testing.T) {
	t.Parallel()
	release, err := buildRelease()
	require.NoError(t, err)
	moduleDir := t.TempDir()
	_, err = runScript(moduleDir, `freshet init . --module example.com/desk --freshet "$FRESHET"`, release.formatPathVariable(), "FRESHET="+release.sourceDir)
	require.NoError(t, err)
	upgradeAndTestModule(t, moduleDir, "example.com/desk/read")
}

func TestReleasedAdoptionGuidePassesItsTest(t *testing.T) {
	t.Parallel()
	release, err := buildRelease()
	require.NoError(t, err)
	guide, err := os.ReadFile(filepath.Join(release.sourceDir, "docs/adopting.md"))
	require.NoError(t, err)
	moduleDir := t.TempDir()
	for _, block := range regexp.MustCompile("(?s)```(?:go|sql)\n(?://|--) (\\S+)\n(.*?)```").FindAllSubmatch(guide, -1) {
		path := filepath.Join(moduleDir, string(block[1]))
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, block[2], 0o600))
	}
	addDependency := regexp.MustCompile("(?s)```sh\n(go mod edit.*?)```").FindSubmatch(guide)[1]
	_, err = runScript(moduleDir, `go mod init example.com/support; cp "$FRESHET/go.sum" .; `+string(addDependency), "FRESHET="+release.sourceDir)
	require.NoError(t, err)
	upgradeAndTestModule(t, moduleDir, "example.com/support/projector")
}

// upgradeAndTestModule points a module that depends on the release at this checkout, and expects the tests of
// testedPackage to run and pass with no change to the module's code.
func upgradeAndTestModule(t *testing.T, moduleDir, testedPackage string) {
	t.Helper()
	require.NoError(t, testutil.StatSourceFiles())
	checkoutDir, err := filepath.Abs(testutil.ProjectRoot)
	require.NoError(t, err)
	output, err := runScript(moduleDir, `
		go mod edit -replace=freshet.test/freshet="$FRESHET"
		cat "$FRESHET/go.sum" >> go.sum # spares tidy the checksum database
		go mod tidy
		go vet ./... tool
		go test ./...`, "FRESHET="+checkoutDir)
	require.NoError(t, err)
	if !strings.Contains(output, "ok  \t"+testedPackage) {
		t.Errorf("expected the tests of %s to run, got:\n%s", testedPackage, output)
	}
}
