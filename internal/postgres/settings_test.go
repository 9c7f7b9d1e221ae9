package postgres_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/service"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const selectSettings = `select concat_ws('|', current_setting('synchronous_commit'), current_setting('transaction_isolation'),
	current_setting('statement_timeout'), current_setting('gin_fuzzy_search_limit'), length('é'),
	to_json(row(interval '1 day', 0.1::float8 + 0.2, '\x01'::bytea, timestamptz '2030-01-31 12:00Z'::text)))`

const expectedSettings = `on|read committed|0|0|1|{"f1":"1 day","f2":0.30000000000000004,"f3":"\\x01","f4":"2030-01-31 12:00:00+00"}`

// createDatabaseWithCustomDefaults returns a database whose defaults would each change a result.
func createDatabaseWithCustomDefaults(t *testing.T) service.Database {
	t.Helper()
	db := testdb.New(t, "ticket")
	for _, setting := range []string{
		"synchronous_commit = off", "default_transaction_isolation = serializable", "statement_timeout = '1min'", "gin_fuzzy_search_limit = 1",
		"client_encoding = latin1", "intervalstyle = iso_8601", "extra_float_digits = -5", "bytea_output = escape", "datestyle = german",
		"timezone = 'Asia/Kathmandu'",
	} {
		if _, err := db.Exec(t.Context(), "alter database "+db.Config().ConnConfig.Database+" set "+setting); err != nil {
			t.Fatal(err)
		}
	}
	return service.Database(db.Config().ConnString())
}

func openPool(t *testing.T, database service.Database) *pgxpool.Pool {
	t.Helper()
	pool, err := database.Open(t.Context())
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func TestRequiredSettingsOverrideDatabaseDefaults(t *testing.T) {
	ctx, database := t.Context(), createDatabaseWithCustomDefaults(t)
	pool := openPool(t, database)
	var actual string
	scanRow := func(row pgx.Row) error { return row.Scan(&actual) }
	commitBatch := func(batch *pgx.Batch) error {
		batch.Queue(selectSettings).QueryRow(scanRow)
		return postgres.RunWithConnection(ctx, pool, func(conn *pgxpool.Conn) error { return postgres.CommitBatch(ctx, conn, batch) })
	}
	for name, readSettings := range map[string]func() error{
		"BeginBatch":   func() error { return commitBatch(postgres.BeginBatch()) },
		"BeginCommand": func() error { return commitBatch(postgres.BeginCommand()) },
		"RunInTransaction": func() error {
			return postgres.RunInTransaction(ctx, pool, func(tx pgx.Tx) error { return scanRow(tx.QueryRow(ctx, selectSettings)) })
		},
		"a single statement": func() error {
			fixed, err := database.OpenWithFixedSettings(ctx)
			if err != nil {
				return err
			}
			defer fixed.Close()
			return scanRow(fixed.QueryRow(ctx, selectSettings))
		},
	} {
		if err := readSettings(); err != nil || actual != expectedSettings {
			t.Errorf("%s: got %s, %v\nexpected %s", name, actual, err, expectedSettings)
		}
	}
	// The application's own statements on a shared pool keep the defaults that its team chose.
	if err := scanRow(pool.QueryRow(ctx, `show transaction_isolation`)); err != nil || actual != "serializable" {
		t.Errorf("got %s, %v; expected serializable", actual, err)
	}
}

func TestAppendMakesTheCommitDurable(t *testing.T) {
	ctx, pool := t.Context(), openPool(t, createDatabaseWithCustomDefaults(t))
	for initial, expected := range map[string]string{"off": "on", "local": "local", "remote_apply": "remote_apply"} {
		var actual string
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "set local synchronous_commit = "+initial); err != nil {
				return err
			}
			if _, err := outbox.Append(ctx, tx, outbox.Event{Aggregate: event.Aggregate{Type: "ticket", ID: "1"}, Type: "Changed"}); err != nil {
				return err
			}
			return tx.QueryRow(ctx, `show synchronous_commit`).Scan(&actual)
		})
		if err != nil || actual != expected {
			t.Errorf("with %s: got %s, %v; expected %s", initial, actual, err, expected)
		}
	}
}
