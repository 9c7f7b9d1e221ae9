package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

func mountTmpfs(directory string) error {
	return syscall.Mount("tmpfs", directory, "tmpfs", 0, "size=128m")
}

// moveToTmpfs moves each directory of a stopped server to a separate 128 MiB tmpfs.
func moveToTmpfs(t *testing.T, directories ...string) {
	t.Helper()
	for _, directory := range directories {
		require.NoError(t, os.Rename(directory, directory+".original"))
		require.NoError(t, os.Mkdir(directory, 0o700))
		require.NoError(t, mountTmpfs(directory))
		t.Cleanup(func() { require.NoError(t, syscall.Unmount(directory, syscall.MNT_DETACH)) })
		testutil.MustRunCommand(t, exec.Command("cp", "-a", directory+".original/.", directory))
	}
}

// fillDisk allocates all free space of directory's file system until freeSpace is called.
func fillDisk(t *testing.T, directory string) (freeSpace func()) {
	t.Helper()
	filler, err := os.Create(filepath.Join(directory, "filler"))
	require.NoError(t, err)
	defer filler.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	return func() { require.NoError(t, os.Remove(filler.Name())) }
}

func TestStatusReportsFullDisk(t *testing.T) {
	skipUnlessChaos(t)
	t.Parallel()
	probeDirectory := t.TempDir()
	if err := mountTmpfs(probeDirectory); err != nil {
		t.Skipf("requires the privilege to mount a tmpfs: %v", err)
	}
	require.NoError(t, syscall.Unmount(probeDirectory, 0))

	p := startIsolatedPipeline(t)
	databases, kafkaDirectory := []stack.Component{stack.WriteDB, stack.ReadDB}, filepath.Join(p.Dir, string(stack.Kafka))
	start := p.stopComponents(t, p.StopComponent, stack.WriteDB, stack.ReadDB, stack.Kafka)
	for _, database := range databases {
		moveToTmpfs(t, filepath.Join(getDataDir(p.Dir, database), "base"), filepath.Join(getDataDir(p.Dir, database), "pg_wal"))
	}
	moveToTmpfs(t, kafkaDirectory)
	start()
	require.NoError(t, p.WaitForHeartbeat(t.Context()))

	waitForDiskFull := func(t *testing.T, component stack.Component) {
		t.Helper()
		for _, client := range []statusClient{newHTTPStatusClient(p.MonitorURL), p.newCLIStatusClient(t)} {
			client.waitForStatus(t, fmt.Sprint("down: disk-full at ", component))
		}
	}
	restartAfterFreeing := func(t *testing.T, f *fixture, component stack.Component, freeSpace func()) {
		t.Helper()
		testutil.WaitUntil(t, func() error {
			if p.GetPID(component) != 0 {
				return fmt.Errorf("%s is still running", component)
			}
			return nil
		})
		waitForDiskFull(t, component)
		reason := p.waitForReason(t, "disk-full")
		freeSpace()
		p.runPrintedFix(t, reason)
		f.runLifecycles(5)
		f.waitForConvergence()
	}
	for _, database := range databases {
		p.runStep(t, string(database)+" data", func(t *testing.T, f *fixture) {
			freeSpace := fillDisk(t, filepath.Join(getDataDir(p.Dir, database), "base"))
			if database == stack.ReadDB {
				f.runLifecycles(100)
			}
			waitForDiskFull(t, database)
			freeSpace()
			f.runLifecycles(5)
			f.waitForConvergence()
			f.waitUntilHealthy()
		})
	}
	for _, database := range databases {
		p.runStep(t, string(database)+" WAL", func(t *testing.T, f *fixture) {
			f.runLifecycles(5)
			freeSpace := fillDisk(t, filepath.Join(getDataDir(p.Dir, database), "pg_wal"))
			testutil.WaitUntil(t, func() error {
				if _, _ = p.getPool(database).Exec(t.Context(), `select pg_current_xact_id(), pg_switch_wal()`); p.GetPID(database) != 0 {
					return fmt.Errorf("%s is still running", database)
				}
				return nil
			})
			restartAfterFreeing(t, f, database, freeSpace)
		})
	}
	p.runStep(t, "kafka", func(t *testing.T, f *fixture) {
		freeSpace := fillDisk(t, kafkaDirectory)
		f.runLifecycles(50)
		restartAfterFreeing(t, f, stack.Kafka, freeSpace)
		f.waitUntilHealthy()
	})
}
