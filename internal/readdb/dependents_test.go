package readdb_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/readdb"
)

func TestDropNamesEveryForeignDependent(t *testing.T) {
	db := newReadDatabase(t)
	require.NoError(t, db.serveSchema(`
		create type mood as enum ('ok'); create function is_open(mood) returns boolean return true;
		create table tickets (id serial primary key, mood mood check (is_open(mood))); create policy open_only on tickets using (is_open(mood));
		create view moods as select mood from tickets`))
	require.NoError(t, readdb.CheckDropIsSafe(t.Context(), db.pool, "desk"))

	db.executeSQL(`
		create view public.titles as select id from desk.tickets; create table public.copied as select mood from desk.tickets;
		create table public.guarded (id int); create policy known on public.guarded using (id in (select id from desk.tickets));
		create function public.count_tickets() returns bigint return (select count(*) from desk.tickets); create view desk.own_report as select 1`)
	require.ErrorContains(t, readdb.CheckDropIsSafe(t.Context(), db.pool, "desk"),
		"desk: function public.count_tickets(), table public.copied, table public.guarded, view desk.own_report, view public.titles;")
}
