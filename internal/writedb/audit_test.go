package writedb_test

import (
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestReadPageRejectsReadOnlyServer(t *testing.T) {
	readOnly, err := pgxpool.New(t.Context(), testdb.New(t).Config().ConnString()+"&default_transaction_read_only=on")
	require.NoError(t, err)
	defer readOnly.Close()
	if _, err := writedb.ReadPage(t.Context(), readOnly, writedb.PageRequest{Limit: 1, MayWrite: true}); !postgres.IsOutage(err) {
		t.Errorf("got %v, expected an outage", err)
	}
	if _, err := writedb.ReadPage(t.Context(), readOnly, writedb.PageRequest{Limit: 1}); err != nil {
		t.Errorf("for a read-only role: %v", err)
	}
}

func TestReadPageOmitsSkippedTypes(t *testing.T) {
	db := testdb.New(t, "read", "unread")
	if _, err := db.Exec(t.Context(), `insert into outbox (id, aggregatetype, aggregateid, type, payload)
		select gen_random_uuid(), t, 'a', 'T', '{}' from unnest('{unread, unread, read}'::text[]) as t`); err != nil {
		t.Fatal(err)
	}
	page, err := writedb.ReadPage(t.Context(), db, writedb.PageRequest{SkippedTypes: []string{"unread"}, Limit: 2})
	if err != nil || len(page.Rows) != 1 || page.Rows[0].Aggregate.Type != "read" {
		t.Errorf("got %v, %v", page.Rows, err)
	}
}
