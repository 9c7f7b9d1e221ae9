package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/sampledata"
)

func rebuildUnderReaders(s sqlFixture, checker *transferChecker) {
	previous := s.getGenerationSchema()
	s.mustRunCLI(s.t, "rebuild", s.name)
	require.NotEqual(s.t, previous, s.getGenerationSchema())
	checker.waitForTransfers()
	require.NoError(s.t, checker.getLastError())
}

// The edits are to rows and columns that the transfers neither write nor check, so only verify finds them.
func editMirrorAndView(s sqlFixture) {
	checker := s.startTransfers(transferRate)
	runVerify := func(expectedExitCode int, flags ...string) verification {
		return runJSONCommand[[]verification](s.t, s.pipeline, expectedExitCode, append([]string{"verify", s.name}, flags...)...)[0]
	}
	runVerify(0)
	for _, c := range []struct{ edit, expectedTable, expectedRow string }{
		{`insert into %s."bank_source.branches" (id, name) values (9, 'stray')`, "branches", "stray"},
		{`insert into %s.holdings (kind) values ('stray')`, "holdings", "stray"},
	} {
		execSQL(s.t, s.readDB, fmt.Sprintf(c.edit, s.getGenerationSchema()))
		report := runVerify(1)
		require.Len(s.t, report.Differences, 1)
		require.Contains(s.t, report.Differences[0].Table, c.expectedTable)
		require.Contains(s.t, report.Differences[0].Read, c.expectedRow)
		s.waitForCondition("drift", func(status statusSummary) bool { return status.Drift == 1 && status.State != "ok" })
		require.Zero(s.t, runVerify(0, "--repair").Remaining)
		runVerify(0)
	}
	checker.stopAndVerify()
	require.NoError(s.t, checker.getLastError())
}

const isInstallationWaitingSQL = `select exists (select from pg_stat_activity where query like '%advance_installation%' and wait_event = 'PgSleep' and pid <> pg_backend_pid())`

var notesView = sampledata.View{Name: "notes", Query: `select id, note from bank_source.accounts`}

// The open transaction has changed a column that only the new version captures.
func applyVersionUnderOpenTransaction(s sqlFixture) {
	s.commitChange(`insert into accounts values (101, 0, 0), (102, 0, 0)`)
	checker, open, writer := s.startTransfers(transferRate), connectSession(s.t, s.WriteDB), connectSession(s.t, s.WriteDB)
	execInSession(s.t, open, `begin; update bank_source.accounts set note = -1 where id = 101`)
	execInSession(s.t, writer, `set lock_timeout = '1 s'`)
	stopWriter := s.startWorkers(1, func(int) {
		if _, err := writer.Exec(s.t.Context(), `update bank_source.accounts set note = note + 1 where id = 102; select pg_sleep(0.02)`); err != nil {
			s.t.Errorf("a write during the installation: %v", err)
		}
	})

	s.views = append(slices.Clone(s.views), notesView)
	apply, output := s.startCLI(s.t, "projection", "apply", s.writeFile())
	waitUntilTrue(s.t, s.writeDB, isInstallationWaitingSQL)
	time.Sleep(1500 * time.Millisecond) // longer than the writer's lock_timeout
	execInSession(s.t, open, "commit")
	err := apply.Wait()
	require.NoError(s.t, err, output.String())
	require.Contains(s.t, output.String(), fmt.Sprint("session ", open.PgConn().PID()))
	stopWriter()
	checker.stopAndVerify()
	require.NoError(s.t, checker.getLastError())
}

func killAndRepeatApply(s sqlFixture, checker *transferChecker) {
	first, second := s.newSQLFixture("first"), s.newSQLFixture("second")
	first.views, second.views = []sampledata.View{notesView}, append([]sampledata.View{notesView}, s.views...)
	release := holdLocks(s.t, s.writeDB, `lock table bank_source.accounts in row exclusive mode`)
	killed, _ := s.startCLI(s.t, "projection", "apply", first.writeFile())
	waitUntilTrue(s.t, s.writeDB, isInstallationWaitingSQL)
	require.NoError(s.t, killed.Process.Kill())
	require.Error(s.t, killed.Wait())
	release()

	outputs := map[*exec.Cmd]*strings.Builder{}
	for _, path := range []string{first.filePath, first.filePath, second.writeFile()} {
		apply, output := s.startCLI(s.t, "projection", "apply", path)
		outputs[apply] = output
	}
	for apply, output := range outputs {
		err := apply.Wait()
		require.NoError(s.t, err, output.String())
	}
	checker.waitForTransfers()
	checker.stopWriting()
	first.requireEqualOnceFresh()
	second.requireEqualOnceFresh()
	require.NoError(s.t, checker.getLastError())
}
