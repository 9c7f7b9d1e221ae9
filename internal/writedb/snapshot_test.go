package writedb_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/test/testdb"
)

func TestSnapshotQueryRequiresAccessToEveryRow(t *testing.T) {
	db := testdb.New(t)
	if _, err := db.Exec(t.Context(), `
		create table public.ungranted (id int);
		create table public.guarded as select 1 as id;
		alter table guarded enable row level security;
		create view public.owner_view as select * from guarded;
		grant select on guarded, owner_view to freshet_projector`); err != nil {
		t.Fatal(err)
	}
	projector, err := pgxpool.New(t.Context(), db.Config().ConnString()+"&role=freshet_projector")
	require.NoError(t, err)
	defer projector.Close()
	for table, expected := range map[string]string{"ungranted": "grant select", "guarded": `security policy for table "guarded"`} {
		if _, err := writedb.NewSnapshotQuery(t.Context(), projector, "ticket", "select id from "+table); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", table, err, expected)
		}
	}
	query, err := writedb.NewSnapshotQuery(t.Context(), projector, "ticket", "select id from owner_view")
	require.NoError(t, err)
	if rowCount, err := query.CountRows(t.Context()); rowCount != 1 || err != nil {
		t.Errorf("through the owner's view: got %d rows, %v", rowCount, err)
	}
}
