package e2e

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

func (p *pipeline) getPool(component stack.Component) *pgxpool.Pool {
	if component == stack.WriteDB {
		return p.writeDB
	}
	return p.readDB
}

func queryScalar[T any](t *testing.T, db *pgxpool.Pool, query string, args ...any) (value T) {
	t.Helper()
	require.NoError(t, db.QueryRow(t.Context(), query, args...).Scan(&value))
	return value
}

func execSQL(t *testing.T, db *pgxpool.Pool, statements string) {
	t.Helper()
	_, err := db.Exec(context.WithoutCancel(t.Context()), statements)
	require.NoError(t, err)
}

// execWithRetry runs statement on the read database, and retries on errors such as a deadlock with the services.
func (p *pipeline) execWithRetry(t *testing.T, statement string) {
	t.Helper()
	testutil.WaitUntil(t, func() error {
		_, err := p.readDB.Exec(t.Context(), statement)
		return err
	})
}

// execWithUndo runs statement now, and undoStatement when undo is called or the test ends.
func execWithUndo(t *testing.T, db *pgxpool.Pool, statement, undoStatement string) (undo func()) {
	t.Helper()
	execSQL(t, db, statement)
	undo = wrapOnce(func() { execSQL(t, db, undoStatement) })
	t.Cleanup(undo)
	return undo
}

// holdLocks runs statement in a transaction that stays open until release is called or the test ends.
func holdLocks(t *testing.T, db *pgxpool.Pool, statement string) (release func()) {
	t.Helper()
	tx, err := db.Begin(t.Context())
	require.NoError(t, err)
	release = wrapOnce(func() { require.NoError(t, tx.Rollback(context.Background())) })
	t.Cleanup(release)
	_, err = tx.Exec(t.Context(), statement)
	require.NoError(t, err)
	return release
}

// connectSession returns a connection that is closed when the test ends.
func connectSession(t *testing.T, databaseURL string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), databaseURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) }) // the session may have been terminated
	return conn
}

func execInSession(t *testing.T, conn *pgx.Conn, statements string) {
	t.Helper()
	_, err := conn.Exec(t.Context(), statements)
	require.NoError(t, err)
}

// openTransaction runs statement in a transaction that stays open until the test ends, and returns the session's pid.
func openTransaction(t *testing.T, databaseURL, statement string) uint32 {
	t.Helper()
	conn := connectSession(t, databaseURL)
	execInSession(t, conn, "begin; "+statement)
	return conn.PgConn().PID()
}

func waitUntilTrue(t *testing.T, db *pgxpool.Pool, query string, args ...any) {
	t.Helper()
	testutil.WaitUntil(t, func() error {
		var isSatisfied bool
		if err := db.QueryRow(t.Context(), query, args...).Scan(&isSatisfied); err != nil || !isSatisfied {
			return errors.Join(errors.New("not true: "+query), err)
		}
		return nil
	})
}

// setServerParameter sets a server parameter, also for open sessions, until reset is called or the test ends.
func setServerParameter(t *testing.T, db *pgxpool.Pool, name, value string) (reset func()) {
	t.Helper()
	const reload = `select pg_reload_conf()`
	reset = func() {}
	t.Cleanup(func() { reset() })
	undo := execWithUndo(t, db, "alter system set "+name+" = '"+value+"'", "alter system reset "+name)
	reset = wrapOnce(func() { undo(); execSQL(t, db, reload) })
	execSQL(t, db, reload)
	return reset
}

// formatTruncateSQL returns a statement that truncates the tables of the schemas that match schemaPattern.
func formatTruncateSQL(schemaPattern string) string {
	return `do $$ begin execute (select 'truncate ' || string_agg(format('%I.%I', schemaname, tablename), ', ')
		from pg_tables where schemaname ~ '` + schemaPattern + `' and tablename !~ 'migrations'); end $$`
}

func formatDropSchemasSQL(schemaPattern string) string {
	return `do $$ begin execute (select 'drop schema ' || string_agg(nspname, ', ') || ' cascade' from pg_namespace where nspname ~ '` + schemaPattern + `'); end $$`
}

// createBackup returns a stack directory that contains only a base backup of the database server component.
func (p *pipeline) createBackup(t *testing.T, component stack.Component) (dir string) {
	t.Helper()
	dir, db := t.TempDir(), p.getPool(component)
	waitUntilTrue(t, db, `select true`) // discards pooled connections that an earlier fault broke
	program := filepath.Join(queryScalar[string](t, db, `select setting from pg_config where name = 'BINDIR'`), "pg_basebackup")
	testutil.MustRunCommand(t, exec.Command(program, "--checkpoint=fast", "--no-sync", "-d", db.Config().ConnString(), "-D", getDataDir(dir, component)))
	require.NoError(t, os.Truncate(filepath.Join(getDataDir(dir, component), "postgresql.auto.conf"), 0))
	require.NoError(t, os.Link(filepath.Join(p.Dir, "identity.json"), filepath.Join(dir, "identity.json")))
	original, err := os.Stat(getDataDir(p.Dir, component))
	require.NoError(t, err)
	owner := original.Sys().(*syscall.Stat_t)
	require.NoError(t, filepath.WalkDir(filepath.Join(dir, string(component)), func(path string, _ fs.DirEntry, _ error) error {
		return os.Lchown(path, int(owner.Uid), int(owner.Gid))
	}))
	return dir
}

func getDataDir(dir string, component stack.Component) string {
	return filepath.Join(dir, string(component), "data")
}

// restoreBackup replaces the data directory of component by moving the one in backup.
func (p *pipeline) restoreBackup(t *testing.T, component stack.Component, backup string) {
	t.Helper()
	start := p.stopComponents(t, p.KillComponent, component)
	require.NoError(t, os.RemoveAll(getDataDir(p.Dir, component)))
	require.NoError(t, os.Rename(getDataDir(backup, component), getDataDir(p.Dir, component)))
	start()
	p.getPool(component).Reset()
}
