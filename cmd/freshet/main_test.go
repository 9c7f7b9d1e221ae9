package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStackKeepsStateAcrossRestart(test *testing.T) {
	t := newCLIFixture(test)

	up := t.newCommand("up --free-ports")
	up.Stderr = t.Output()
	stdout, err := up.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, up.Start())
	t.Cleanup(func() { _ = up.Process.Kill() })
	for lines := bufio.NewScanner(stdout); !strings.Contains(lines.Text(), "Ctrl-C"); {
		if !lines.Scan() {
			t.Fatalf("up ended: %v", up.Wait())
		}
	}
	first := t.readStackFile()
	if len(first.PIDs) != 8 {
		t.Errorf("got the pids %v, expected eight components", first.PIDs)
	}
	t.expectCommand("up --free-ports", 1, "already up", "freshet down")
	t.expectCommand("migrate", 0, "outbox.event.order, with 4 partitions", "is RUNNING")
	t.expectCommand("connector status --json", 0, `"state":"RUNNING"`)
	t.expectCommand("connector restart", 0, "is RUNNING")
	t.expectCommand("connector apply --set snapshot.mode=sometimes", 1, "snapshot.mode:")
	t.expectCommand("connector reset", 0, "is RUNNING")
	t.runSubtest("tables are created in public", cliFixture.checkTablesAreCreatedInPublic)
	t.runSubtest("orders without ids are neither lost nor duplicated", cliFixture.checkLoadWithoutIDs)
	t.runSubtest("overrides are kept", cliFixture.checkOverridesAreKept)

	// This order is still in the write database's WAL when the stack stops.
	t.expectCommand("connector pause", 0, "is PAUSED")
	t.expectCommand("connector status", 1, "is PAUSED", "freshet connector resume")
	t.placeOrder("before")

	require.NoError(t, up.Process.Signal(os.Interrupt))
	require.NoError(t, up.Wait())
	for component, pid := range first.PIDs {
		if err := syscall.Kill(pid, 0); err == nil {
			t.Errorf("%s still runs after Ctrl-C", component)
		}
	}

	t.expectCommand("up --empty", 1, "omit --empty")
	t.runSubtest("a killed up is reported", cliFixture.checkKilledUp)
	t.expectCommand("up --free-ports --detach --projectors 2 --unset slot.retry.delay.ms", 0, "curl -s http://127.0.0.1:")
	second := t.readStackFile()
	t.runSubtest("overrides are kept by up", cliFixture.checkOverridesAfterUp)
	t.sendRequest(http.MethodGet, second.QueryURL+"/v1/orders/before", "", http.StatusOK)
	if runtime.GOOS == "linux" {
		t.checkExposure(second)
	}

	t.expectCommand("stack kill queryapi", 0)
	t.expectCommand("stack stop projector-2", 0)
	if pids := t.readStackFile().PIDs; pids["queryapi"] != 0 || pids["projector-2"] != 0 || pids["projector"] == 0 {
		t.Errorf("got the pids %v", pids)
	}
	t.expectCommand("stack start queryapi", 0)
	t.sendRequest(http.MethodGet, second.QueryURL+"/v1/orders/before", "", http.StatusOK)

	external := cliFixture{T: test, dir: t.TempDir(), env: []string{"FRESHET_CONNECT_URL=" + second.ConnectURL}}
	external.expectCommand("connector resume", 0, "is RUNNING")
	t.runSubtest("start reports an exit", cliFixture.checkStartReportsExit)

	t.expectCommand("down", 0)
	t.expectCommand("connector status", 1, "no stack is up", "freshet up")
}

// checkExposure verifies through /proc that each component listens only on loopback, and that neither its command line nor
// its environment contains the owner's password.
func (t cliFixture) checkExposure(a stackFile) {
	t.Helper()
	_, password, _ := strings.Cut(strings.TrimPrefix(a.WriteDB, "postgres://"), ":")
	password, _, _ = strings.Cut(password, "@")

	listeners := map[string]string{} // local address by socket
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // a machine may have no IPv6
		for line := range strings.Lines(string(text)) {
			if fields := strings.Fields(line); fields[3] == "0A" {
				listeners["socket:["+fields[9]+"]"] = fields[1]
			}
		}
	}
	for component, pid := range a.PIDs {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, file := range files {
			socket, _ := os.Readlink(file)
			if address, ok := listeners[socket]; ok && !strings.HasPrefix(address, "0100007F:") {
				t.Errorf("%s listens on %s, which is not 127.0.0.1", component, address)
			}
		}
		for _, file := range []string{"cmdline", "environ"} {
			if text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file)); bytes.Contains(text, []byte(password)) {
				t.Errorf("the %s of %s holds the owner's password", file, component)
			}
		}
	}
}

func TestCommandsRunWithoutStack(test *testing.T) {
	t := newCLIFixture(test)
	t.expectCommand("", 0, "Usage: freshet <command>")
	t.expectCommand("help verify", 0, "--repair")
	t.expectCommand("down", 0)
	t.expectCommand("stack stop kafka", 1, "no stack is up")
	t.expectCommand("migrate", 1, "freshet up", "FRESHET_WRITE_DB, FRESHET_READ_DB")
	t.expectCommand("migrate --print --aggregate ticket --partitions 8", 0,
		"--topic outbox.event.ticket --partitions 8", "create publication freshet_outbox", "grant select on public.outbox",
		"register_aggregate_type('ticket', 8)", "create table freshet.generations", `"snapshot.mode": "when_needed"`)
	t.expectCommand("migrate --print", 1, "needs an aggregate type")
	t.expectCommand("migrate --print --aggregate it's", 1, "aggregate type")
	if _, err := os.Stat(t.dir); err == nil {
		t.Error("the stack directory was created")
	}

	t.env = []string{"FRESHET_WRITE_DB=postgres://owner:hunter2@db.example/sales", "FRESHET_NAME=shop"}
	t.expectCommand("migrate", usageExitCode, "FRESHET_READ_DB is not set", "FRESHET_KAFKA_BOOTSTRAP_SERVERS is not set", "FRESHET_CONNECT_URL is not set")
	if script := t.expectCommand("migrate --print --aggregate ticket", 0, `"db.example"`, `"shop_freshet_outbox"`); strings.Contains(script, "hunter2") {
		t.Error("the script holds the password")
	}
}
