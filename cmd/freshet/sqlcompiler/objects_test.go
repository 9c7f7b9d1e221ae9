package sqlcompiler_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/sqlprogram"
)

func TestNamesMayCollideWithViewsAndEngineTables(t *testing.T) {
	f := newFixture(t, `
		create type freshness as enum ('stale', 'fresh');
		create type status as enum ('open', 'done');
		create function inbox_messages(value freshness) returns text language plpgsql immutable as
			$$ declare best freshness := 'fresh'; begin return (value = best and 'open'::status < 'done')::text; end $$;
		create function orders(orders integer) returns integer language sql immutable as
			$$ select length(substring('abc' from orders)) where 0 is distinct from orders $$;
		create table aggregate_states (id integer primary key, freshness freshness, status status);
		create table orders (id integer);
		insert into aggregate_states values (1, 'fresh', 'open'); insert into orders values (1)`)
	f.queries = map[string]string{
		"status":          "select freshness, status, inbox_messages(freshness) from aggregate_states where status < 'done'::status",
		"orders":          "select orders(id), cast('stale' as freshness) as state from orders",
		`"public.orders"`: "select id from public.orders",
	}
	program, err := f.compile(fmt.Sprintf(`create materialized view status as %s; create materialized view orders as %s;
		create materialized view "public.orders" as %s; create index freshness on orders (state); create view plain as table status`,
		f.queries["status"], f.queries["orders"], f.queries[`"public.orders"`]))
	require.NoError(t, err)
	f.execute(f.readDB, `create schema generation; create table generation.freshness (); create table generation.inbox_messages ();
		create table generation.aggregate_states ()`)
	require.Zero(t, f.installProgram(program))
	f.checkChange("insert into aggregate_states values (2, 'stale', 'open'), (3, 'stale', 'done'); insert into orders values (2)")
	require.Equal(t, []string{"orders", "plain", "public.orders", "status"}, f.queryStrings(f.readDB, `
		select relname from pg_class where relnamespace = 'generation'::regnamespace and 'security_invoker=true' = any (reloptions) order by 1`))
}

func TestReadersNeedNoUsageOnTheSchema(t *testing.T) {
	f := newFixture(t, `
		create type mood as enum ('sad', 'glad');
		create function is_glad(m mood) returns boolean language sql immutable as $$ select m = 'glad'::mood $$;
		create function describe(m mood) returns text language plpgsql immutable as $$ begin return is_glad(m) || '/' || 'sad'::mood; end $$;
		create table notes (id integer primary key, team integer, mood mood); create table members (team integer, name text);
		insert into notes values (1, 1, 'glad'), (2, 2, 'glad'), (3, 1, 'sad'), (4, 3, 'sad');
		insert into members values (1, 'sqlview_reader'), (2, 'other')`)
	require.Zero(t, f.install(`
		create materialized view notes as table notes;
		create materialized view members as table members;
		create function is_member(integer) returns boolean language sql stable as 'select exists (select from members where team = $1 and name = current_user);';
		create function is_public(t integer) returns boolean language plpgsql stable security definer set search_path = public as
			'begin return not exists (select from members where team = t); end';
		create function is_visible(integer) returns boolean language sql stable as 'select is_member($1) or is_public($1) -- a comment';
		create policy own on notes using (is_visible(team) and (is_glad(mood) or id = 4));
		create view described as select id, mood, describe(mood) from notes`))
	f.execute(f.readDB, `begin; create role sqlview_reader; create schema other; grant usage on schema other to sqlview_reader;
		create view other.described with (security_invoker) as table generation.described;
		grant select on other.described, generation.described, generation.notes, generation."notes$rows", generation.members, generation."members$rows" to sqlview_reader;
		set local role sqlview_reader`)
	require.Equal(t, []string{"(1,glad,true/sad)", "(4,sad,false/sad)"}, f.listRows(f.readDB, "select * from other.described where mood >= 'sad'"))
	f.execute(f.readDB, "rollback")
}

func TestUserDefinedObjectsKeepTheirMeaning(t *testing.T) {
	f := newFixture(t, `
		create schema other;
		create collation other.caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		create collation numbers (provider = icu, locale = 'und-u-kn');
		create type size as enum ('small', 'large');
		create function get_label(size) returns text language sql immutable as $$ select case $1 when 'small' then 'S' else 'L' end $$;
		create function get_json(size) returns json language sql immutable as 'select to_json(get_label($1))';
		create cast (size as text) with function get_label; create cast (size as json) with function get_json;
		create domain code as text;
		create function is_same(code, code) returns boolean language sql immutable as 'select lower($1) is not distinct from lower($2)';
		create operator = (function = is_same, leftarg = code, rightarg = code);
		create function add_text(integer, text) returns text language sql immutable as $$ select $1::text || '+' || $2 $$;
		create operator || (function = add_text, leftarg = integer, rightarg = text);
		create function max(integer, integer) returns integer language sql immutable as 'select greatest($1, $2)';
		create aggregate other.sum(integer) (sfunc = int4mul, stype = integer);
		create function get_shorter(code, code) returns code language sql immutable strict as 'select case when length($1) < length($2) then $1 else $2 end';
		create aggregate max(code) (sfunc = get_shorter, stype = code);
		create function other.length(varchar) returns integer language sql immutable as 'select -1';
		create function get_factor() returns integer language sql immutable as 'select 2';
		create function other.get_factor() returns integer language sql immutable as 'select 3';
		create function multiply(integer) returns integer language plpgsql immutable set search_path = other, pg_temp as 'begin return $1 * get_factor(); end';
		create type unused as enum ('a');
		create table t (id integer primary key, name text collate other.caseless, label varchar, size size, code code, extra unused);
		create view sized as select id, size from t;
		insert into t values (2, 'a', 'x10', 'small', 'k'), (3, 'A', 'x9', 'large', 'kkk'), (4, 'b', 'x8', 'large', null)`)
	f.installQueries(
		"collations", "select count(*), max(label collate numbers) from t group by name",
		"caseless_join", "select a.id, b.id as other from t a join t b on a.name = b.name",
		"casts", "select size::text as label, to_jsonb(size) from sized",
		"operators", "select a.id || 'x'::text as label, b.id from t a left join t b using (code)",
		"scalar_max", "select max(id, 3) from t",
		"aggregates", "select other.sum(id) as product, sum(id), max(code) from t",
		"overloads", "select length(label), other.length(label) as other, get_factor(), multiply(id) from t")
	f.checkViews("the load")
	f.checkChange("insert into t values (5, 'B', 'x100', 'small', 'KKK'), (6, null, null, null, null)")
	f.checkChange("delete from t where id = 3")
	dependencies := f.generation.Program.Dependencies
	require.Subset(t, dependencies, []sqlprogram.Dependency{
		{Kind: "view", Identity: "public.sized"},
		{Kind: "type", Identity: "public.size"},
		{Kind: "function", Identity: "other.get_factor()"},
		{Kind: "aggregate", Identity: "other.sum(integer)"},
	})
	require.NotContains(t, dependencies, sqlprogram.Dependency{Kind: "type", Identity: "public.unused"})
}

func TestUnusedColumnsAreNotCaptured(t *testing.T) {
	f := newFixture(t, "create table t (id integer, parent integer, secret text); insert into t values (1, 2, 'a'), (2, 1, 'b')")
	f.installQueries(
		"shared_cte", "with c as (select * from t) select a.id, b.parent from c a join c b on b.id = a.parent",
		"renamed", "with c (x, y) as (select secret, * from t) select a.y, b.q from c a join c b (p, q) on b.q = a.parent",
		"union_all", "select id from (select * from t union all select * from t where parent > 1) u",
		"recursive_cte", "with recursive c as (select * from t where id = 2 union all select t.* from t join c on t.id = c.parent and t.id < c.id) select id from c")
	require.Equal(t, []sqlprogram.Column{{Name: "id", Type: "integer"}, {Name: "parent", Type: "integer"}}, f.generation.Program.Sources[0].Columns)
	f.checkChange("insert into t values (3, 3, 'c')")
}

func TestHugeKeysAreMirrored(t *testing.T) {
	// Each primary key fits a B-tree entry only under its own compression method.
	const inserts = `
		insert into a select repeat('%s', 400000), (select string_agg((i * i)::text, '') from generate_series(1, 9000) i)::numeric,
			(select string_agg(md5(i::text), '') from generate_series(1, 20000) i);
		insert into b select (select string_agg('%[1]sxy' || chr(65 + abs(hashint4(i)) %% 26), '') from generate_series(1, 1000) i), n, s, s::bytea from a limit 1`
	f := newFixture(t, `create table a (id text compression lz4 primary key, n numeric, s text);
		create table b (id text compression pglz primary key, n numeric, s text, bytes bytea);`+fmt.Sprintf(inserts, "k"))
	f.execute(f.readDB, "set default_toast_compression = lz4")
	f.installQueries("numbers", "select length(a.id) from a join b using (n)", "texts", "select length(b.id) from a join b using (s)",
		"binaries", "select count(*) from a join b on bytes = a.s::bytea")
	f.execute(f.readDB, "set default_toast_compression = pglz")
	f.checkChange(fmt.Sprintf(inserts, "l"))
	f.checkChange("delete from a where id < 'l'; delete from b where id > 'l'")
}

func TestDatabasesMustAgreeOnLocaleAndEncoding(t *testing.T) {
	f := newFixture(t, "")
	for options, expected := range map[string]string{
		"locale_provider icu icu_locale 'sv'": "create the read database with TEMPLATE template0 LOCALE_PROVIDER icu",
		"encoding 'LATIN1' locale 'C'":        "the write database has encoding LATIN1, and the read database UTF8",
	} {
		config := f.readDB.Config()
		config.Database = strings.Fields(options)[0] + "_test"
		f.execute(f.readDB, "create database "+config.Database+" template template0 "+options)
		var err error
		f.writeDB, err = pgx.ConnectConfig(f.ctx, config)
		require.NoError(t, err)
		_, err = f.compile("create materialized view v as select 1")
		require.ErrorContains(t, err, expected)
		require.NoError(t, f.writeDB.Close(f.ctx))
		f.execute(f.readDB, "drop database "+config.Database)
	}
}
