package main

import (
	"flag"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var install = flag.Bool("install", false, "build and install the programs as a user would, and run them")

func TestInstalledProgramsRunInEmptyDirectory(test *testing.T) {
	if !*install {
		test.Skip("builds everything twice; run `task test:install`")
	}
	for name, c := range map[string]struct{ script, files string }{
		"archive": {`task package DIST="$1" && cd "$1" && sha256sum --check *.sha256 &&
			tar -xzf *.tar.gz --strip-components=1 -C "$2" && cd "$2" && sha256sum --check SHA256SUMS`, "SHA256SUMS commandsvc freshet projector queryapi"},
		// The flag is Go's default, which GOFLAGS may have changed.
		"go install": {`GOBIN="$2" go install -buildvcs=auto ./...`, "commandsvc freshet projector queryapi"},
	} {
		test.Run(name, func(test *testing.T) {
			t, work, bin := newCLIFixture(test), test.TempDir(), test.TempDir()
			repository, clone := t.runScript(".", "git rev-parse --show-toplevel"), filepath.Join(work, "clone")
			t.runScript(work, `git clone --quiet "file://$1" clone`, repository)
			commit := t.runScript(clone, "git describe --tags --exact-match 2>/dev/null || git rev-parse --short=12 HEAD")
			t.runScript(clone, c.script, filepath.Join(work, "dist"), bin)
			require.NoError(t, os.RemoveAll(work))
			if actual := strings.Fields(t.runScript(bin, "LC_ALL=C ls")); !slices.Equal(actual, strings.Fields(c.files)) {
				t.Fatalf("installed %v, expected %s", actual, c.files)
			}

			t.program = filepath.Join(bin, "freshet")
			t.Chdir(test.TempDir())
			t.expectCommand("version", 0, commit)
			t.expectCommand("up --detach --free-ports", 0)
			t.expectCommand("load --orders 200", 0, "200 placed")
			t.sendRequest(http.MethodGet, t.readStackFile().QueryURL+"/v1/orders/first?token="+t.placeOrder("first"), "", http.StatusOK)
			t.expectCommand("verify", 0)
			t.expectCommand("down", 0)
		})
	}
}

// runScript runs a shell script in dir, and returns its standard output.
func (t cliFixture) runScript(dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-c", script, "sh"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	output, err := cmd.Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(output))
}
