package main

import (
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
)

func (t cliFixture) checkTablesAreCreatedInPublic() {
	for _, databaseURL := range []string{t.readStackFile().WriteDB, t.readStackFile().ReadDB} {
		t.queryText(databaseURL, `create table notes ()`)
		if schema := t.queryText(databaseURL, `select schemaname::text from pg_tables where tablename = 'notes'`); schema != "public" {
			t.Errorf("the table is in the schema %s, expected public", schema)
		}
	}
}

// checkKilledUp leaves the components of a killed `up` running.
func (t cliFixture) checkKilledUp() {
	up := t.newCommand("up --free-ports")
	require.NoError(t, up.Start())
	t.Cleanup(func() { _ = up.Process.Kill() })
	for deadline := time.Now().Add(time.Minute); (&stack.Stack{Dir: t.dir}).GetPID(stack.WriteDB) == 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("up has not started write-db")
		}
	}
	t.expectCommand("status", 1, "is starting or stopping the stack")
	require.NoError(t, up.Process.Kill())
	_ = up.Wait() // the error only reports the signal
	t.expectCommand("status", 1, "was interrupted", "write-db", "`freshet up")
}

func (t cliFixture) checkStartReportsExit() {
	readDB := t.readStackFile().ReadDB
	t.expectCommand("stack stop projector", 0)
	t.queryText(readDB, `update freshet.generations set version = version + 1`)
	for range 3 { // the projector may answer /healthz before it exits
		t.expectCommand("stack start projector", 1, "the process has exited", "higher Version")
	}
	t.queryText(readDB, `update freshet.generations set version = version - 1`)
	t.expectCommand("stack start projector", 0, "projector is running")

	t.expectCommand("stack stop read-db", 0)
	t.expectCommand("stack start queryapi", 0, "queryapi is running, but not ready", "503")
}
