package migrate_test

import (
	"testing"

	"freshet.test/freshet/service/migrate"
	"freshet.test/freshet/sql"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestRoleNamedFreshetCreatesTablesInPublicSchema(t *testing.T) {
	db := testdb.New(t)
	for range 2 {
		if err := migrate.Apply(t.Context(), db.Config().ConnString(), sql.OrdersWrite); err != nil {
			t.Fatal(err)
		}
	}
	var actual string
	err := db.QueryRow(t.Context(), `select current_user || ': ' || string_agg(schemaname, ' ') from pg_tables where tablename = 'orders'`).Scan(&actual)
	if expected := "freshet: public"; err != nil || actual != expected {
		t.Errorf("actual %q, %v; expected %q", actual, err, expected)
	}
}

func TestGrantsAllowInsertIntoSerialColumn(t *testing.T) {
	db := testdb.New(t)
	for _, statement := range []string{
		`create table public.tickets (id bigserial); create table public."It's" (id serial); create table public.other (id serial)`,
		migrate.Grants("tickets", "public.It's"),
		`set local role freshet_command; insert into tickets default values; insert into "It's" default values`,
	} {
		if _, err := db.Exec(t.Context(), statement); err != nil {
			t.Fatal(err)
		}
	}
	var granted bool
	if err := db.QueryRow(t.Context(), `select has_sequence_privilege('freshet_command', 'other_id_seq', 'usage')`).Scan(&granted); granted || err != nil {
		t.Errorf("another table's sequence: actual %v, %v", granted, err)
	}
}
