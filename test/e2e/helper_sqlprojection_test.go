package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/sampledata"
	"freshet.test/freshet/test/testutil"
)

// sqlFixture is one test's client of a SQL projection. The source tables are in the schema NAME_source of the write database.
type sqlFixture struct {
	*fixture
	name, filePath string
	views          []sampledata.View
	// otherStatements follow the materialized views in the file.
	otherStatements string
}

// newSQLFixture creates the source schema. On the shared stack it is dropped, with the projection, when the test ends.
func (f *fixture) newSQLFixture(name string) sqlFixture {
	s := sqlFixture{fixture: f, name: name, filePath: filepath.Join(f.t.TempDir(), name+".sql")}
	execSQL(f.t, f.writeDB, "create schema "+s.getSourceSchema())
	if f.Dir != getSharedStackDir() {
		return s
	}
	f.t.Cleanup(func() {
		if _, err := os.Stat(s.filePath); err == nil {
			f.mustRunCLI(f.t, "projection", "drop", name)
		}
		execSQL(f.t, f.writeDB, "drop schema "+s.getSourceSchema()+" cascade")
	})
	return s
}

func (s sqlFixture) getSourceSchema() string { return s.name + "_source" }

// bindFixture returns a client of the same projection for the subtest of f.
func (s sqlFixture) bindFixture(f *fixture) sqlFixture {
	s.fixture = f
	return s
}

// writeFile returns the path of the projection's file.
func (s sqlFixture) writeFile() string {
	var text strings.Builder
	for _, view := range s.views {
		fmt.Fprintf(&text, "create materialized view %s as %s;\n", view.Name, view.Query)
	}
	require.NoError(s.t, os.WriteFile(s.filePath, []byte(text.String()+s.otherStatements), 0o600))
	return s.filePath
}

func (s sqlFixture) applyFile() {
	s.t.Helper()
	s.mustRunCLI(s.t, "projection", "apply", s.writeFile())
}

// getGenerationSchema returns the schema name of the serving generation.
func (s sqlFixture) getGenerationSchema() string {
	return queryScalar[string](s.t, s.readDB, `select schema_name from freshet.generations where state = 'serving' and projection = $1`, s.name)
}

// commitChange runs statements in one transaction with the source schema as search_path, and returns its token.
func (s sqlFixture) commitChange(statements string) (token string) {
	s.t.Helper()
	require.NoError(s.t, pgx.BeginFunc(s.t.Context(), s.writeDB, func(tx pgx.Tx) error {
		if _, err := tx.Exec(s.t.Context(), "set local search_path = "+s.getSourceSchema()+"; "+statements); err != nil {
			return err
		}
		return tx.QueryRow(s.t.Context(), `select freshet.get_token()`).Scan(&token)
	}), "%.2000s", statements)
	return token
}

// checkChange commits statements. Once the token or the freshness covers them, the first comparison must succeed.
func (s sqlFixture) checkChange(statements string) {
	s.t.Helper()
	token, committedAt := s.commitChange(statements), time.Now()
	testutil.WaitUntil(s.t, func() error {
		if err := s.waitForToken(token, 50*time.Millisecond); err != nil && s.checkViewsFreshAfter(committedAt) != nil {
			return fmt.Errorf("after %.300s: %w; monitor status: %v", statements, err, s.getStatusSummary())
		}
		return nil
	})
	require.NoError(s.t, s.compareViews(), "after %.2000s", statements)
	require.NoError(s.t, s.waitForToken(token, testutil.Timeout))
}

// checkDDL is checkChange for DDL, which only a later token covers.
func (s sqlFixture) checkDDL(statements string) {
	s.t.Helper()
	s.commitChange(statements)
	s.checkChange("-- " + strings.Join(strings.Fields(statements), " "))
}

const waitForTokenSQL = `select freshet.wait_for_token($1, $2, $3)`

func (s sqlFixture) waitForToken(token string, timeout time.Duration) error {
	_, err := s.readDB.Exec(s.t.Context(), waitForTokenSQL, s.name, token, timeout)
	return err
}

func getSQLState(err error) string {
	if serverError, ok := errors.AsType[*pgconn.PgError](err); ok {
		return serverError.Code
	}
	return ""
}

// requireNotCovered checks that neither token nor the freshness covers a commit, after two more audit rounds.
func (s sqlFixture) requireNotCovered(token string, committedAt time.Time) {
	s.t.Helper()
	require.ErrorContains(s.t, s.waitForToken(token, 2500*time.Millisecond), "did not include the token")
	require.Error(s.t, s.checkViewsFreshAfter(committedAt))
}

func (s sqlFixture) checkViewsFreshAfter(commitTime time.Time) error {
	var freshAsOf time.Time
	err := s.readDB.QueryRow(s.t.Context(), `select coalesce(fresh_as_of, 'epoch') from `+s.name+`.freshness`).Scan(&freshAsOf)
	if err == nil && !freshAsOf.After(commitTime) {
		return fmt.Errorf("%s has fresh_as_of %v; monitor status: %v", s.name, freshAsOf, s.getStatusSummary())
	}
	return err
}

// waitUntilViewsFresh waits until the freshness covers every commit so far.
func (s sqlFixture) waitUntilViewsFresh() {
	s.t.Helper()
	now := time.Now()
	testutil.WaitUntil(s.t, func() error { return s.checkViewsFreshAfter(now) })
}

// requireEqualOnceFresh needs the writers to have stopped.
func (s sqlFixture) requireEqualOnceFresh() {
	s.t.Helper()
	s.waitUntilViewsFresh()
	require.NoError(s.t, s.compareViews())
}

// compareViews returns an error if a view differs from its query on the write database.
func (s sqlFixture) compareViews() error {
	for _, view := range s.views {
		prefix := "select " + cmp.Or(view.ComparedColumns, "*") + " from "
		// The view is read first, so that the time for its query cannot hide a premature token.
		actual, readErr := listRows(s.t.Context(), s.readDB, prefix+s.name+"."+view.Name)
		expected, writeErr := listRows(s.t.Context(), s.writeDB, prefix+"("+cmp.Or(view.ExpectedQuery, view.Query)+") q")
		if err := errors.Join(readErr, writeErr); err != nil {
			return fmt.Errorf("view %s: %w", view.Name, err)
		}
		actual, expected = append(actual, "no row"), append(expected, "no row")
		for i := range min(len(expected), len(actual)) {
			if expected[i] != actual[i] {
				return fmt.Errorf("view %s, row %d: expected %.500s, got %.500s", view.Name, i, expected[i], actual[i])
			}
		}
	}
	return nil
}

// listRows returns the sorted rows of query as record text.
func listRows(ctx context.Context, db *pgxpool.Pool, query string) ([]string, error) {
	rows, _ := db.Query(ctx, `select row("$row".*)::text from (`+query+`) "$row"`, pgx.QueryExecModeExec)
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	slices.Sort(texts)
	return texts, err
}

// sqlStep is a subtest on a shared projection. It must leave the views converging, and no writer running.
type sqlStep struct {
	name string
	run  func(sqlFixture)
}

func (s sqlFixture) runSteps(steps []sqlStep) {
	for _, step := range steps {
		s.runStep(s.t, step.name, func(_ *testing.T, f *fixture) {
			s := s.bindFixture(f)
			step.run(s)
			s.requireEqualOnceFresh()
			s.waitUntilHealthy()
		})
	}
}
