package readdb_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

type readDatabase struct {
	t    *testing.T
	pool *pgxpool.Pool
}

func newReadDatabase(t *testing.T) readDatabase {
	db := readDatabase{t, testdb.New(t)}
	db.executeSQL(`do $$ begin if to_regrole('freshet_query') is null then create role freshet_query; create role analyst; end if; end $$`)
	return db
}

func (db readDatabase) executeSQL(statements string) {
	db.t.Helper()
	_, err := db.pool.Exec(db.t.Context(), statements)
	require.NoError(db.t, err)
}

// serveSchema creates a generation of the projection desk, and cuts over to it.
func (db readDatabase) serveSchema(ddl string) error {
	ctx := db.t.Context()
	return postgres.RunInTransaction(ctx, db.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `update freshet.generations set state = 'retired'`); err != nil {
			return err
		}
		g, err := readdb.CreateGeneration(ctx, tx, readdb.Generation{Projection: "desk", AggregateTypes: []string{"ticket"}}, ddl)
		if err != nil {
			return err
		}
		return readdb.PublishGeneration(ctx, tx, g)
	})
}

// expectAsRole checks that query returns expected, or fails with an error that starts with expected.
func (db readDatabase) expectAsRole(role, query, expected string) {
	db.t.Helper()
	ctx, actual := db.t.Context(), ""
	if err := pgx.BeginFunc(ctx, db.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "set local role "+role); err != nil {
			return err
		}
		return tx.QueryRow(ctx, "select ("+query+")::text").Scan(&actual)
	}); actual != expected && (err == nil || !strings.HasPrefix(err.Error(), "ERROR: "+expected)) {
		db.t.Errorf("%s as %s: got %q, %v; expected %q", query, role, actual, err, expected)
	}
}

func TestReadersSeeOnlyTheDeclaredTables(t *testing.T) {
	db := newReadDatabase(t)
	require.NoError(t, db.serveSchema(`create table tickets (id text primary key); insert into aggregate_states values ('ticket', 'T-1', 3, now(), 'secret')`))
	db.executeSQL(`grant usage on schema desk to analyst; grant select on all tables in schema desk to analyst`)

	db.expectAsRole("freshet_query", `select count(*) from desk.tickets`, "0")
	db.expectAsRole("freshet_query", `select version from desk.read_stamps('ticket', '{T-1,T-2}')`, "3")
	db.expectAsRole("freshet_query", `select aggregate_id from desk.aggregate_states`, "permission denied")
	db.expectAsRole("freshet_query", `select state from desk_g1.aggregate_states`, "permission denied")
	db.expectAsRole("freshet_query", `select event_id from desk.inbox_messages`, `relation "desk.inbox_messages" does not exist`)
	db.expectAsRole("analyst", `select state from desk.aggregate_states`, `column "state" does not exist`)
}

func TestPoliciesApplyToReaders(t *testing.T) {
	const tables = `
		create table tickets (id text primary key, team text) partition by hash (id);
		create table tickets_0 partition of tickets for values with (modulus 1, remainder 0);
		create view ticket_count as select count(*) from tickets;
		insert into tickets values ('T-1', 'freshet_query'), ('T-2', 'analyst'), ('T-3', 'other');`
	const policy = `create policy own_team on tickets using (team = current_user);`
	for _, enableSQL := range []string{"", "alter table tickets enable row level security, force row level security"} {
		db := newReadDatabase(t)
		require.NoError(t, db.serveSchema(tables))
		db.executeSQL(`grant usage on schema desk to analyst; grant select on desk.tickets to analyst`)
		db.expectAsRole("analyst", `select count(*) from desk.tickets`, "3")

		require.NoError(t, db.serveSchema(tables+policy+enableSQL))
		db.expectAsRole("freshet_query", `select string_agg(id, ' ') from desk.tickets`, "T-1")
		db.expectAsRole("analyst", `select string_agg(id, ' ') from desk.tickets`, "T-2")
		db.expectAsRole("freshet_query", `table desk.ticket_count`, "1")
		db.expectAsRole("freshet_query", `select count(*) from desk.tickets_0`, `relation "desk.tickets_0" does not exist`)
		db.expectAsRole("freshet_query", `select count(*) from desk_g2.tickets_0`, "permission denied")
	}
}

func TestCutoverReportsDependentsAndKeepsGrants(t *testing.T) {
	const reordered = `create table tickets (title text, id text primary key); create table teams (id text primary key)`
	db := newReadDatabase(t)
	require.NoError(t, db.serveSchema(`create table tickets (id text primary key, title text); create table teams (id text primary key, name text)`))
	db.executeSQL(`grant usage on schema desk to analyst; grant select on desk.tickets to analyst; grant select (id, name) on desk.teams to analyst;
		create view public.titles as select title from desk.tickets; create view desk.own_report as select 1`)

	require.NoError(t, db.serveSchema(`create table tickets (id text primary key, title text, added text); create table teams (id text primary key, name text)`))
	if err := db.serveSchema(reordered); !errors.Is(err, readdb.ErrDependentObjects) || !strings.Contains(err.Error(), "view public.titles (on desk.tickets)") {
		t.Fatalf("got %v, expected the dependent view's name", err)
	}
	db.executeSQL(`drop view public.titles`)
	require.NoError(t, db.serveSchema(reordered))
	db.expectAsRole("analyst", `select count(title) from desk.tickets`, "0")
	db.expectAsRole("analyst", `select count(id) from desk.teams`, "0")
	db.expectAsRole("none", `table desk.own_report`, "1")
}

func TestViewGrantsAloneDecideAccessUnderPolicies(t *testing.T) {
	const schema = `
		create table tickets (id text primary key); create policy nothing on tickets using (false);
		create table customers (id text primary key, name text); insert into customers values ('c-1', 'Acme'), ('c-2', 'Zenith'); analyze customers`
	db := newReadDatabase(t)
	require.NoError(t, db.serveSchema(schema))
	db.expectAsRole("analyst", `select count(*) from desk.customers`, "permission denied")
	db.executeSQL(`grant usage on schema desk to analyst; grant select (id) on desk.customers to analyst;
		update desk_g1.freshness set held = '{ticket/T-1}', others_as_of = now()`)

	db.expectAsRole("freshet_query", `select (held, others_as_of = fresh_as_of) from desk.freshness`, "({},t)")
	for range 2 { // before and after a rebuild
		db.expectAsRole("analyst", `select count(id) from desk.customers`, "2")
		db.expectAsRole("analyst", `select max(name) from desk.customers`, "permission denied")
		db.expectAsRole("analyst", `select max(name) from desk_g1.customers`, "permission denied")
		db.expectAsRole("analyst", `select count(*) from pg_stats where tablename = 'customers'`, "0")
		require.NoError(t, db.serveSchema(schema))
	}
}

func TestCutoverKeepsRevocations(t *testing.T) {
	db := newReadDatabase(t)
	require.NoError(t, db.serveSchema(`create table tickets (id text primary key); create table teams (id text primary key, name text)`))
	db.executeSQL(`revoke select on desk.tickets, desk.teams from freshet_query`)
	require.NoError(t, db.serveSchema(`create table tickets (id text primary key); create table teams (id text primary key); create table added (id text)`))
	db.expectAsRole("freshet_query", `select count(*) from desk.tickets`, "permission denied")
	db.expectAsRole("freshet_query", `select count(*) from desk.teams`, "permission denied")
	db.expectAsRole("freshet_query", `select count(*) from desk.added`, "0")
}
