package stack

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// These tests run one server. Those of cmd/freshet run the whole stack.

func newWriteDBOptions(dir string) Options {
	return Options{Dir: dir, FreePorts: true, Only: []Component{WriteDB}}
}

func startTestStack(t *testing.T, options Options) *Stack {
	t.Helper()
	s, err := StartStack(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.StopAllComponents()) })
	return s
}

func TestDataPersistsAcrossCrashesRestartsAndMoves(t *testing.T) {
	private := t.TempDir()
	require.NoError(t, os.Chmod(private, 0o700))
	s := startTestStack(t, newWriteDBOptions(filepath.Join(private, "a stäck")))
	queryText(t, s, `create table kept as select lower('É') as text`)
	expectTableKept := func() {
		t.Helper()
		if actual := queryText(t, s, `select text from kept`); actual != "é" {
			t.Errorf("got %q, expected é", actual)
		}
	}

	for _, stop := range []func(Component) error{s.KillComponent, s.StopComponent} {
		before := s.GetPID(WriteDB)
		require.NoError(t, stop(WriteDB))
		if pid := readPublishedPID(t, s, WriteDB); pid != 0 {
			t.Errorf("stack.json still has the pid %d", pid)
		}
		require.NoError(t, s.StartComponent(t.Context(), WriteDB))
		if pid := readPublishedPID(t, s, WriteDB); pid == 0 || pid == before {
			t.Errorf("stack.json has the pid %d, and had %d", pid, before)
		}
		expectTableKept()
	}

	require.NoError(t, s.StopAllComponents())
	if _, err := OpenStack(s.Dir); !errors.Is(err, ErrNotRunning) {
		t.Errorf("OpenStack after StopAll: got %v, expected ErrNotRunning", err)
	}
	moved := filepath.Join(private, "moved")
	require.NoError(t, os.Rename(s.Dir, moved))
	s = startTestStack(t, newWriteDBOptions(moved))
	expectTableKept()

	for path, expected := range map[string]os.FileMode{private: 0o700, moved: 0o700, s.joinPath(addressFile): 0o600, s.joinPath(identityFile): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != expected {
			t.Errorf("%s: got %v, %v; expected the mode %v", path, info.Mode(), err, expected)
		}
	}
}

func TestFormatZeroCreatesTablesInPublicAndFindsExistingOnes(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, identityFile), []byte(`{"name": "", "secret": "s"}`), 0o600))
	s := startTestStack(t, newWriteDBOptions(dir))
	queryText(t, s, `create schema freshet create table existing ()`)
	queryText(t, s, `create table added as select from existing`)
	if schema := queryText(t, s, `select schemaname::text from pg_tables where tablename = 'added'`); schema != "public" {
		t.Errorf("the table is in the schema %s, expected public", schema)
	}
}

func TestErrorsNameTheirCause(t *testing.T) {
	s := startTestStack(t, newWriteDBOptions(t.TempDir()))

	_, err := StartStack(t.Context(), newWriteDBOptions(s.Dir))
	expectError(t, err, "already up", "freshet down")
	queryText(t, s, `select 'the first stack still runs'`)
	expectError(t, s.StopComponent("kafak"), `"kafak"`, "write-db")

	spec, err := s.readProcessSpec(WriteDB)
	require.NoError(t, err)
	require.NoError(t, s.StopComponent(WriteDB))
	listener, err := net.Listen("tcp", spec.Listen)
	require.NoError(t, err)
	defer listener.Close()
	expectError(t, s.StartComponent(t.Context(), WriteDB), spec.Listen+" is in use")

	renamed := newWriteDBOptions(s.Dir)
	renamed.Name = "other"
	_, err = StartStack(t.Context(), renamed)
	expectError(t, err, "FRESHET_NAME")

	require.NoError(t, os.WriteFile(s.joinPath(string(WriteDB), dataDirectory, "postgresql.auto.conf"), []byte("nonsense = 1\n"), 0o600))
	_, err = StartStack(t.Context(), newWriteDBOptions(s.Dir))
	expectError(t, err, "write-db is not ready", `"nonsense"`)

	require.NoError(t, os.WriteFile(s.joinPath(string(WriteDB), dataDirectory, "PG_VERSION"), []byte("14\n"), 0o600))
	_, err = StartStack(t.Context(), newWriteDBOptions(s.Dir))
	expectError(t, err, "PostgreSQL 14", "FRESHET_PG_BIN")
}

func TestStartFailsIfPortIsInUse(t *testing.T) {
	listener, err := net.Listen("tcp", loopback+":0")
	require.NoError(t, err)
	defer listener.Close()
	defaultPort := defaultPorts[ReadDB]
	defaultPorts[ReadDB] = listener.Addr().(*net.TCPAddr).Port
	defer func() { defaultPorts[ReadDB] = defaultPort }()

	_, err = StartStack(t.Context(), Options{Dir: t.TempDir(), Only: []Component{ReadDB}})
	expectError(t, err, "read-db: "+listener.Addr().String()+" is in use", "--free-ports")
}

func TestStalePIDFilesAreIgnored(t *testing.T) {
	s := startTestStack(t, newWriteDBOptions(t.TempDir()))
	require.NoError(t, s.KillComponent(WriteDB))

	unrelatedProcess := exec.Command("sleep", "60")
	unrelatedProcess.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	unrelatedProcess.SysProcAttr.Credential, _ = getDatabaseCredential()
	unrelatedProcess.Dir = "/"
	require.NoError(t, unrelatedProcess.Start())
	pid := []byte(strconv.Itoa(unrelatedProcess.Process.Pid))
	require.NoError(t, os.WriteFile(s.getPIDPath(WriteDB), pid, 0o600))
	require.NoError(t, os.WriteFile(s.joinPath(string(WriteDB), dataDirectory, "postmaster.pid"), pid, 0o600))

	require.NoError(t, s.KillComponent(WriteDB))
	require.NoError(t, s.StopAllComponents())
	queryText(t, startTestStack(t, newWriteDBOptions(s.Dir)), `select 'the server has started'`)

	require.NoError(t, unrelatedProcess.Process.Signal(syscall.SIGUSR1))
	_ = unrelatedProcess.Wait()
	if signal := unrelatedProcess.ProcessState.Sys().(syscall.WaitStatus).Signal(); signal != syscall.SIGUSR1 {
		t.Errorf("the unrelated process was terminated by %v", signal)
	}
}

func TestCanceledStartLeavesNoProcess(t *testing.T) {
	options := Options{Dir: t.TempDir(), FreePorts: true, Only: []Component{WriteDB, Kafka}}
	s := &Stack{Dir: options.Dir}
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for ctx.Err() == nil && s.GetPID(WriteDB) == 0 {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	t.Cleanup(func() { require.NoError(t, s.StopAllComponents()) })
	if _, err := StartStack(ctx, options); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected context.Canceled", err)
	}
	if pids := s.listPIDs(); len(pids) > 0 {
		t.Errorf("still running: %v", pids)
	}
}

func TestDeletingDirectoryStopsWaitingStack(t *testing.T) {
	s := startTestStack(t, newWriteDBOptions(filepath.Join(t.TempDir(), "stack")))
	pid := s.GetPID(WriteDB)
	require.NoError(t, os.RemoveAll(s.Dir))
	s.WaitForShutdown(t.Context())
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("the server still runs: %v", err)
	}
}

func TestOneErrorListsAllMissingPrograms(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("JAVA_HOME", "")
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", "")
	_, err := StartStack(t.Context(), Options{Dir: t.TempDir(), FreePorts: true, Only: []Component{Kafka}})
	expectError(t, err, "Java 25 or later and Maven", " install ", "micromamba")
}

// queryText runs sql on the write database and returns its one text value, if it has one.
func queryText(t *testing.T, s *Stack, sql string) (value string) {
	t.Helper()
	db, err := pgx.Connect(t.Context(), s.WriteDB)
	require.NoError(t, err)
	defer db.Close(t.Context())
	if err := db.QueryRow(t.Context(), sql).Scan(&value); !errors.Is(err, pgx.ErrNoRows) {
		require.NoError(t, err)
	}
	return value
}

func readPublishedPID(t *testing.T, s *Stack, component Component) int {
	t.Helper()
	var published struct{ PIDs map[Component]int }
	require.NoError(t, readJSON(s.joinPath(addressFile), &published))
	return published.PIDs[component]
}

func expectError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, expected an error with %q", err, phrase)
		}
	}
}
