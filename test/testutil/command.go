package testutil

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// ProjectRoot is the module's root directory, relative to a package directly below test/.
const ProjectRoot = "../.."

// RunCommand runs cmd and returns its output. An error includes the command line and both streams.
func RunCommand(cmd *exec.Cmd) (stdout, stderr string, err error) {
	var stdoutBuffer, stderrBuffer strings.Builder
	cmd.Stdout, cmd.Stderr = &stdoutBuffer, &stderrBuffer
	if err = cmd.Run(); err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdoutBuffer, &stderrBuffer)
	}
	return stdoutBuffer.String(), stderrBuffer.String(), err
}

// MustRunCommand returns the standard output of cmd, and fails the test unless its exit code is 0.
func MustRunCommand(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	stdout, _, err := RunCommand(cmd)
	require.NoError(t, err)
	return stdout
}

// BuildPrograms builds the CLI and the three services of the source tree sourceDir into binDir, an absolute path.
func BuildPrograms(sourceDir, binDir string, buildFlags ...string) error {
	if err := StatSourceFiles(); err != nil {
		return err
	}
	packages := []string{"./cmd/freshet", "./commandsvc", "./projector", "./queryapi"}
	build := exec.Command("go", slices.Concat([]string{"build", "-o", binDir + "/"}, buildFlags, packages)...)
	build.Dir = sourceDir
	_, _, err := RunCommand(build)
	return err
}

// StatSourceFiles makes the cached test result depend on every file below [ProjectRoot]. go test records the files that
// the test process accesses, but not those that a child process reads.
func StatSourceFiles() error {
	return filepath.WalkDir(ProjectRoot, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != ProjectRoot && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		_, _ = os.Stat(path) // only the access matters
		return err
	})
}
