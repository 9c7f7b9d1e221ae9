package e2e

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/monitor"
)

func alterUnusedColumns(s sqlFixture) {
	generation := s.getGenerationSchema()
	for _, action := range []string{"add added float8 default random()", "rename unused to renamed", "alter renamed type text", "drop renamed"} {
		s.checkDDL("alter table parents " + action + "; update parents set name = name || '.'")
	}
	execSQL(s.t, s.writeDB, `vacuum full catalog_source.children`)
	s.checkChange(`update children set amount = amount + 1`)
	require.Equal(s.t, generation, s.getGenerationSchema(), "no rebuild is needed")
}

func checkUsedColumnIsProtected(s sqlFixture) {
	for _, statement := range []string{
		`alter table catalog_source.children drop amount`, `alter table catalog_source.children alter amount type integer`, `drop table catalog_source.tags`,
	} {
		_, err := s.writeDB.Exec(s.t.Context(), statement)
		serverError, isServerError := errors.AsType[*pgconn.PgError](err)
		require.True(s.t, isServerError, "%s: got %v", statement, err)
		require.Contains(s.t, serverError.Detail, "freshet.catalog_v", statement)
	}
}

// breakCapture commits ddl and then change. It returns the reason, which must name the file and cause, while nothing covers the change.
func (s sqlFixture) breakCapture(ddl, change, cause string) monitor.Reason {
	s.commitChange(ddl)
	token, committedAt := s.commitChange(change), time.Now()
	reason := s.waitForReason(s.t, "capture-broken")
	checkMessage(s.t, reason, cause)
	require.Contains(s.t, reason.Fix, s.filePath)
	s.requireNotCovered(token, committedAt)
	return reason
}

func renameUsedColumn(s sqlFixture) {
	reason := s.breakCapture(`alter table children rename amount to price`, `update children set price = price + 1`, "amount")
	renamed := s
	renamed.views = slices.Clone(s.views)
	renamed.views[0].Query = strings.Replace(s.views[0].Query, "amount", "price", 1)
	renamed.writeFile()
	s.runPrintedFix(s.t, reason)
	renamed.checkChange(`update children set price = price * 2`)
	s.commitChange(`alter table children rename price to amount`)
	s.applyFile()
}

// The table gets its name back, which needs no apply.
func renameSourceTable(s sqlFixture) {
	s.breakCapture(`alter table ranks rename to positions`, `truncate positions; insert into positions values (7, 'renamed')`, "catalog_source.ranks")
	s.checkDDL(`alter table positions rename to ranks`)
}

func disableCaptureTriggers(s sqlFixture) {
	reason := s.breakCapture(`alter table parents disable trigger user`, `update parents set name = 'unseen'`, "disabled")
	s.requireNotCovered(s.commitChange(`update parents set name = 'half unseen'; update children set amount = amount + 1`), time.Now())
	s.runPrintedFix(s.t, reason)
	s.checkChange(`update parents set divisor = 2`)

	// No poll can see triggers that are disabled within one transaction.
	trigger := queryScalar[string](s.t, s.writeDB, `select tgname from pg_trigger where tgrelid = 'catalog_source.parents'::regclass and tgname like 'freshet%update'`)
	s.checkDDL(`alter table parents disable trigger ` + trigger + `; update parents set name = 'briefly unseen'; alter table parents enable trigger ` + trigger)
}
