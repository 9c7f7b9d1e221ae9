package upgrade

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"freshet.test/freshet/test/testutil"
)

const releaseCommit = "1008e84"

// installation is a source tree of Freshet and the four programs built from it. Both paths are absolute.
type installation struct{ sourceDir, binDir string }

// workDir holds the checkout's programs and the stacks. It is kept if a test fails.
var workDir string

func TestMain(m *testing.M) {
	var err error
	if workDir, err = os.MkdirTemp("", "freshet-upgrade-"); err != nil {
		log.Fatal(err)
	}
	if m.Run() != 0 {
		fmt.Println("The stacks' logs are in", workDir)
		return
	}
	_ = os.RemoveAll(workDir) // a leftover temporary directory is no test failure
}

// buildRelease extracts and builds releaseCommit in the user cache directory, unless an earlier run has done so.
var buildRelease = sync.OnceValues(func() (release installation, _ error) {
	cacheDir, err := os.UserCacheDir()
	if err != nil {
		return release, err
	}
	dir := filepath.Join(cacheDir, "freshet", "release-"+releaseCommit)
	release = installation{sourceDir: filepath.Join(dir, "src"), binDir: filepath.Join(dir, "bin")}
	if err := os.MkdirAll(release.sourceDir, 0o755); err != nil {
		return release, err
	}
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return release, err
	}
	defer lock.Close()
	completionMarker := filepath.Join(dir, ".complete")
	if _, err := os.Stat(completionMarker); err == nil {
		return release, nil
	}
	if _, err := runScript(testutil.ProjectRoot, `git archive "$COMMIT" | tar -x -C "$TARGET"`, "COMMIT="+releaseCommit, "TARGET="+release.sourceDir); err != nil {
		return release, fmt.Errorf("extract commit %s (a shallow clone needs `git fetch --unshallow`): %w", releaseCommit, err)
	}
	if err := release.buildPrograms(); err != nil {
		return release, err
	}
	return release, os.WriteFile(completionMarker, nil, 0o644)
})

var buildCheckout = sync.OnceValues(func() (installation, error) {
	checkoutDir, err := filepath.Abs(testutil.ProjectRoot)
	if err != nil {
		return installation{}, err
	}
	checkout := installation{sourceDir: checkoutDir, binDir: filepath.Join(workDir, "bin")}
	return checkout, checkout.buildPrograms()
})

func (i installation) buildPrograms() error {
	return testutil.BuildPrograms(i.sourceDir, i.binDir, "-buildvcs=false", "-ldflags=-w")
}

func (i installation) formatPathVariable() string {
	return "PATH=" + i.binDir + string(os.PathListSeparator) + os.Getenv("PATH")
}

// runScript runs a bash script in dir and returns its standard output. Of the caller's FRESHET_* variables, the script
// inherits only FRESHET_PG_BIN, so it cannot reach a server that the test did not start.
func runScript(dir, script string, env ...string) (string, error) {
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir = dir
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "FRESHET_") && !strings.HasPrefix(variable, "FRESHET_PG_BIN=")
	}), env...)
	stdout, _, err := testutil.RunCommand(cmd)
	return stdout, err
}
