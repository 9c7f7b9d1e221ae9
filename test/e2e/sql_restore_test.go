package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/sampledata"
	"freshet.test/freshet/test/testutil"
)

func restoreReadDatabase(s sqlFixture, checker *transferChecker) {
	backup := s.createBackup(s.t, stack.ReadDB)
	checker.waitForTransfers()
	s.waitUntilViewsFresh()
	checker.allowsRegression.Store(true)
	s.restoreBackup(s.t, stack.ReadDB, backup)
}

func newReadDatabaseFault(statement string) func(sqlFixture, *transferChecker) {
	return func(s sqlFixture, checker *transferChecker) {
		checker.allowsRegression.Store(true)
		s.execWithRetry(s.t, statement)
	}
}

// checkReusedTransactionIDs follows a replacement of the write database. The read database has applied other transactions with the
// ids of the next ones, or has a horizon above them.
func (s sqlFixture) checkReusedTransactionIDs(previousID int64) {
	require.Less(s.t, s.getNextTransactionID(), previousID)
	s.checkChange(`select transfer(0, 1, 1, 1000)`) // a reverted transfer changed the same rows
	s.startTransfers(transferRate).stopAndVerify()
	s.mustRunCLI(s.t, "verify", s.name)
}

func (s sqlFixture) getNextTransactionID() int64 {
	return queryScalar[int64](s.t, s.writeDB, `select pg_snapshot_xmax(pg_current_snapshot())::text::bigint`)
}

func restoreWriteDatabase(s sqlFixture) {
	backup, checker := s.createBackup(s.t, stack.WriteDB), s.startTransfers(4*transferRate)
	for range 10 {
		checker.waitForTransfers()
	}
	checker.stopAndVerify()
	s.checkChange(oneTransferSQL)
	previousID := s.getNextTransactionID()
	s.restoreBackup(s.t, stack.WriteDB, backup)
	s.checkReusedTransactionIDs(previousID)
}

// The dump is restored into a new server, which then replaces the stack's.
func moveWriteDatabase(s sqlFixture) {
	t, dir := s.t, s.t.TempDir()
	binDir, dump := queryScalar[string](t, s.writeDB, `select setting from pg_config where name = 'BINDIR'`), filepath.Join(t.TempDir(), "dump")
	testutil.MustRunCommand(t, exec.Command(filepath.Join(binDir, "pg_dump"), "--format=custom", "--file", dump, s.WriteDB))
	s.startTransfers(4 * transferRate).stopAndVerify()

	require.NoError(t, os.Link(filepath.Join(s.Dir, "identity.json"), filepath.Join(dir, "identity.json")))
	server, err := stack.StartStack(t.Context(), stack.Options{Dir: dir, FreePorts: true, Only: []stack.Component{stack.WriteDB}})
	require.NoError(t, err)
	_, _, err = testutil.RunCommand(exec.Command(filepath.Join(binDir, "pg_restore"), "--exit-on-error", "--dbname", server.WriteDB, dump))
	require.NoError(t, server.StopAllComponents())
	require.NoError(t, err)
	s.checkChange(oneTransferSQL)
	previousID := s.getNextTransactionID()
	// The configuration has the port.
	require.NoError(t, os.Rename(filepath.Join(getDataDir(s.Dir, stack.WriteDB), "postgresql.conf"), filepath.Join(getDataDir(dir, stack.WriteDB), "postgresql.conf")))
	s.restoreBackup(t, stack.WriteDB, dir)
	s.checkReusedTransactionIDs(previousID)
}

func commitPreparedTransaction(s sqlFixture) {
	setServerParameter(s.t, s.writeDB, "max_prepared_transactions", "1")
	s.stopComponents(s.t, s.StopComponent, stack.WriteDB)()
	s.writeDB.Reset()
	conn := connectSession(s.t, s.WriteDB)
	var token string
	execInSession(s.t, conn, `begin; select bank_source.transfer(0, 1, 1, 7)`)
	require.NoError(s.t, conn.QueryRow(s.t.Context(), `select freshet.get_token()`).Scan(&token))
	execInSession(s.t, conn, `prepare transaction 'transfer'`)
	s.checkChange(`select transfer(1, 2, 2, 7)`)
	s.requireEqualOnceFresh()
	require.ErrorContains(s.t, s.waitForToken(token, time.Second), "did not include the token")
	execInSession(s.t, conn, `commit prepared 'transfer'`)
	require.NoError(s.t, s.waitForToken(token, testutil.Timeout))
	require.NoError(s.t, s.compareViews())
}

// The write database sorts "B" before "a", and ICU after it.
func recreateReadDatabaseWithICU(s sqlFixture) {
	server := connectSession(s.t, strings.Replace(s.ReadDB, "/freshet?", "/postgres?", 1))
	execInSession(s.t, server, `drop database freshet with (force)`)
	execInSession(s.t, server, `create database freshet template template0 locale_provider icu icu_locale 'en-US'`)
	s.readDB.Reset()
	s.mustRunCLI(s.t, "migrate")
	const isUpperCaseFirst = `select 'B' < 'a'`
	require.NotEqual(s.t, queryScalar[bool](s.t, s.writeDB, isUpperCaseFirst), queryScalar[bool](s.t, s.readDB, isUpperCaseFirst))

	sorted := s
	sorted.filePath = filepath.Join(s.t.TempDir(), "sorted.sql")
	sorted.views = []sampledata.View{{Name: "names", Query: `select min(name) from bank_source.branches`}}
	s.expectCLIFailure(s.t, "text would compare differently", "projection", "plan", sorted.writeFile())
}
