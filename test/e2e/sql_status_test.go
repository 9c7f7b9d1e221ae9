package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/test/testutil"
)

// sqlStatusFixture has SQL projections that each read one table of the same name.
type sqlStatusFixture struct {
	*fixture
	fileDir string
}

// writeProjectionFile writes a file whose view has expression as its column ratio, and returns its path.
func (f sqlStatusFixture) writeProjectionFile(name, expression string) string {
	path := filepath.Join(f.fileDir, name+".sql")
	require.NoError(f.t, os.WriteFile(path, fmt.Appendf(nil, "create materialized view ratios as select id, %s as ratio from %s;", expression, name), 0o600))
	return path
}

// TestSQLProjectionReasonsAndFixes causes its faults at the same time, since most take the freshness window to be reported.
func TestSQLProjectionReasonsAndFixes(t *testing.T) {
	f := sqlStatusFixture{newFixture(t), t.TempDir()}
	names := []string{"divided", "uncaptured", "undefined", "truncated"}
	t.Cleanup(func() {
		for _, name := range names {
			f.mustRunCLI(t, "projection", "drop", name)
			execSQL(t, f.writeDB, "drop table "+name)
		}
		f.waitUntilHealthy()
	})
	for _, name := range names {
		execSQL(t, f.writeDB, fmt.Sprintf(`create table %[1]s (id integer primary key, divisor integer); insert into %[1]s values (1, 5)`, name))
	}

	startProjectors := f.stopComponents(t, f.StopComponent, bothProjectors...)
	apply, _ := f.startCLI(t, "projection", "apply", f.writeProjectionFile(names[0], "10 / divisor"))
	reason := f.waitForReason(t, "projection-unbuilt")
	checkMessage(t, reason, "divided, version 1")
	f.runPrintedFix(t, reason)
	startProjectors()
	_ = apply.Wait() // it may have reported that no projector runs
	for _, name := range names {
		f.mustRunCLI(t, "projection", "apply", f.writeProjectionFile(name, "10 / divisor"))
	}
	f.expectCLIOutput(0, []string{"explain", "divided", "1"}, "public.divided 1: fresh")

	// The trigger delays the comparison's temporary tables. It polls, since a wait for the lock would be reported as a blocking session.
	execWithUndo(t, f.readDB, `
		create function public.delay_comparison() returns event_trigger language plpgsql as $$ begin
			while current_query() like '%temporary table "$source"%' and exists (select from pg_locks where locktype = 'advisory' and objid = 42) loop
				perform pg_sleep(0.1);
			end loop;
		end $$;
		create event trigger delay_comparison on ddl_command_start execute function public.delay_comparison()`, `drop function public.delay_comparison cascade`)
	resumeComparisons := holdLocks(t, f.readDB, `select pg_advisory_xact_lock(42)`)
	execSQL(t, f.writeDB, `truncate truncated; alter table uncaptured disable trigger user; update uncaptured set divisor = 2`)
	require.NoError(t, f.writeDB.AcquireFunc(t.Context(), func(conn *pgxpool.Conn) error { // as a restore to an earlier time does
		return capture.RemoveVersions(t.Context(), conn.Conn(), "undefined", []int32{})
	}))
	transactionID := queryScalar[string](t, f.writeDB, `update divided set divisor = 0 returning pg_current_xact_id()::text`)

	viewFailing, captureBroken := f.waitForReason(t, "view-failing"), f.waitForReason(t, "capture-broken")
	definitionMissing, comparing := f.waitForReason(t, "definition-missing"), f.waitForReason(t, "sources-comparing")
	checkMessage(t, viewFailing, "ratios of divided", "division by zero")
	checkMessage(t, captureBroken, "public.uncaptured", "disabled")
	checkMessage(t, comparing, "of truncated")
	status := runJSONCommand[monitor.Status](t, f.pipeline, 1, "status")
	require.Len(t, status.Reasons, len(names), "%+v", status.Reasons)
	waitForMetrics(t, f.MonitorURL, map[string]float64{`freshet_view_failing{freshet_projection="divided"}`: 1, `freshet_view_failing{freshet_projection="orders"}`: 0})
	f.expectCLIOutput(0, []string{"explain", "uncaptured", "1"}, "drifted", captureBroken.Fix)
	f.expectCLIOutput(0, []string{"explain", "truncated", "1"}, "waiting", comparing.Fix)
	var explanation monitor.Explanation
	require.NoError(t, sendRequest(http.MethodGet, f.MonitorURL+"/v1/explain/"+event.RowsType+"/"+transactionID, nil).decodeJSON(&explanation))
	require.Equal(t, monitor.Waiting, explanation.Verdict)
	require.Contains(t, explanation.Message, "division by zero")

	resumeComparisons()
	f.writeProjectionFile("divided", "10 / nullif(divisor, 0)")
	definitionMissing.Fix = "cd " + f.fileDir + " && " + definitionMissing.Fix // the file's path was lost with the definition
	for _, reason := range []monitor.Reason{comparing, viewFailing, captureBroken, definitionMissing} {
		f.runPrintedFix(t, reason)
	}
	f.waitUntilHealthy()
	testutil.WaitUntil(t, func() error {
		query := "select concat_ws(', ', array(select ratio from " + strings.Join(names, ".ratios), array(select ratio from ") + ".ratios))"
		if actual, expected := queryScalar[string](t, f.readDB, query), "{NULL}, {5}, {2}, {}"; actual != expected {
			return fmt.Errorf("expected the ratios %s, got %s", expected, actual)
		}
		return nil
	})
}
