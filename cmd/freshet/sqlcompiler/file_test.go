package sqlcompiler_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/sqlcompiler"
	"freshet.test/freshet/internal/sqlprogram"
)

func TestFileErrorsHavePositionAndCause(t *testing.T) {
	f := newFixture(t, `
		create type reference as (target regproc);
		create table t (id integer primary key, day date, status text, catalog regclass, nested reference[]);
		create function get_one() returns integer language sql as 'select 1';
		create schema other;
		create function other.lower(integer) returns integer language sql immutable as 'select 1';
		create function parse_point(text) returns point language sql immutable as 'select point(0, 0)';
		create cast (text as point) with function parse_point;
		create function get_x(text) returns float8 language plpgsql immutable as 'begin return ($1::point)[0]; end';
		create function get_today() returns date language sql immutable as $$ select 'today'::date $$;
		create unlogged table volatile_rows (id integer);
		create view recent as select id, now() as seen from t;
		create function count_rows() returns bigint language sql stable as 'select count(*) from t';
		create function count_hidden() returns bigint language plpgsql immutable as 'begin return (select count(*) from public.t); end';
		create function get_day() returns date language sql immutable as 'select current_date';
		create function get_year() returns numeric language sql immutable as 'select extract(year from get_day())'`)
	const view = "create materialized view v as "
	// ^ marks the expected position.
	for text, cause := range map[string]string{
		"\uFEFF-- é\r\n" + view + "\r\nselect 'é', ^from t":                 "syntax error",
		view + "select '^\xff'":                                             "UTF-8",
		"^-- nothing":                                                       "no materialized view",
		view + "select 1; /* next */ ^drop table t":                         "not allowed",
		view + "select 1; create view ^v as select 2":                       "defined twice",
		view + "select 1; create index on ^t (id)":                          "not a materialized view",
		"create materialized view ^public.v as select 1":                    "has a schema",
		"^set timezone = 'Mars/Olympus';" + view + "select 1":               "Mars/Olympus",
		view + "select 'é' from public.t join t u using (id)\n where ^nope": `column "nope" does not exist`,
		view + "select * from ^missing":                                     "does not exist",
		view + "select id from t where day < ^now()":                        "plain view",
		view + "select id from t where day < ^current_date":                 "current_date",
		view + "select ^current_user":                                       "current_user",
		view + "select ^random()":                                           "random()",
		view + "select ^age(day) from t":                                    "age()",
		view + "select ^current_setting('a.b')":                             "current_setting()",
		view + "select id from t where status = 'today' and day = ^'today'": "fixed date",
		view + "select ^'tomorrow 10:00'::text::timestamp":                  "fixed date",
		"^" + view + "select seen from recent":                              "now()",
		"create materialized view ^freshness as select 1":                   "reserved",
		"create view ^inbox_messages as select 1":                           "reserved",
		"create materialized view ^aggregate_states as select 1":            "reserved",
		view + "select ^nested from t":                                      "catalog",
		view + "select id::^regclass::text from t":                          "catalog",
		view + "select status::^point from t":                               "call parse_point() instead",
		view + "select ^get_x(status) from t":                               "call parse_point() instead",
		view + "select ^other.lower(id) from t":                             "name the column with AS",
		view + "select ^get_today()":                                        "uses 'today'",
		view + "select 1; ^create function f() returns text language plpgsql as 'begin return current_user || other.lower(1); end'": "SECURITY DEFINER",
		view + "select ^ctid from t":                      "system column",
		view + "select ^catalog from t":                   "cannot be mirrored",
		view + "select id from t tablesample ^system (1)": "hash of the key",
		"^" + view + "select id from t for update":        "lock",
		view + "select relname from ^pg_class":            "cannot be captured",
		view + "select id from ^volatile_rows":            "cannot be captured",
		view + "select ^count_rows()":                     "reads table t",
		view + "select ^get_one()":                        "not IMMUTABLE",
		view + "select 1; create materialized view t as select 1; create view w as select ^count_rows()":                                           "reads table t",
		view + "select 1; create function f() returns bigint immutable return (select count(*) from v); create materialized view w as select ^f()": "reads a view",
		view + "select ^count_hidden()":                                                                "reads table public.t",
		view + "select ^get_year()":                                                                    "get_day uses current_date",
		view + "select id from t; create view w as select * from ^t":                                   "plain views",
		view + "select id from t; create index on v (id) where ^nope":                                  "nope",
		view + "select id from t; create policy p on v using (v.id = ^nope)":                           "nope",
		view + "select 1; create policy p on v using (false);\n^create materialized view w as table v": "USING (true)",
	} {
		before, after, _ := strings.Cut(text, "^")
		_, err := f.compile(before + after)
		fileErr, ok := errors.AsType[*sqlcompiler.FileError](err)
		if !assert.True(t, ok, "%s: %v", text, err) {
			continue
		}
		lines := strings.Split(before, "\n")
		assert.Equal(t, []int{len(lines), len([]rune(lines[len(lines)-1])) + 1}, []int{fileErr.Line, fileErr.Column}, "%s: %v", text, err)
		assert.ErrorContains(t, err, cause, text)
	}
}

const librarySchema = `
	create schema other;
	create type other.mood as enum ('sad', 'calm', 'glad');
	create domain year as integer check (value > 1900);
	create function other.join_text(text, text) returns text language sql immutable as $$ select concat_ws('+', $1, $2) $$;
	create function append_text(text, text) returns text language plpgsql immutable set search_path = public as $$ begin return other.join_text($1, $2); end $$;
	create aggregate concat_all(text) (sfunc = append_text, stype = text);
	create table other."Books" (id integer primary key, "The Title" text, mood other.mood, published year, secret text, added timestamptz);
	create table loans (book_id integer, day date, borrower text) partition by range (day);
	create table loans_old partition of loans for values from (minvalue) to ('2020-01-01');
	create table loans_new partition of loans default;
	create view books as select *, now() as seen from other."Books";
	create materialized view loan_counts as select book_id, count(*) from loans group by 1 with no data;
	insert into other."Books" values (1, 'a', 'glad', 1990, 'x', '2020-01-01 20:00Z'), (2, 'b', 'sad', 1990, 'y', '2020-01-02 01:00Z');
	insert into loans values (1, '2019-01-01', 'x'), (1, '2021-01-01', 'y')`

const libraryFile = "\uFEFF-- A comment; with a semicolon.\r\n" + `set timezone = 'Asia/Tokyo';
	create function describe(m other.mood) returns text language sql immutable as $$ select other.join_text('is', m::text) $$;
	create materialized view if not exists "Books" (id, "The Title") with (fillfactor = 90) as
		select id, "The Title", describe(mood), added::date from books b where exists (select * from public.loans where public.loans.book_id = b.id) with no data;
	create unique index concurrently by_id on "Books" (id);
	create policy first_only on "Books" using ("Books".id = current_setting('app.id')::integer);
	create materialized view by_year as select published, max(mood), concat_all("The Title" order by id), sum(count)
		from books left join loan_counts on book_id = id group by published;
	create view recent as select * from "Books" where added < now();
	create view years as select published from by_year;
	create materialized view year_count as select count(*) from years /* no semicolon */`

func TestFileFeatures(t *testing.T) {
	f := newFixture(t, librarySchema)
	const listObjects = "select count(*)::text from pg_class union all select count(*)::text from pg_namespace"
	objectCounts := f.queryStrings(f.readDB, listObjects)
	program, err := f.compile(libraryFile)
	require.NoError(t, err)
	assert.Equal(t, objectCounts, f.queryStrings(f.readDB, listObjects))
	assert.Equal(t, []sqlprogram.Source{
		{Schema: "other", Table: "Books", Mirror: "other.Books", PrimaryKey: []string{"id"}, Columns: []sqlprogram.Column{
			{Name: "id", Type: "integer"}, {Name: "The Title", Type: "text"}, {Name: "mood", Type: `"other.mood"`},
			{Name: "published", Type: "year"}, {Name: "added", Type: "timestamp with time zone"},
		}},
		{Schema: "public", Table: "loans", Mirror: "public.loans", IncludesDescendants: true, PrimaryKey: []string{}, Columns: []sqlprogram.Column{{Name: "book_id", Type: "integer"}}},
	}, program.Sources)

	other := newFixture(t, "create table unrelated (id integer);"+librarySchema)
	other.execute(other.readDB, "set timezone = 'America/Lima'; set datestyle = 'German'")
	recompiled, err := other.compile(strings.ReplaceAll(libraryFile, ";\n", ";\r\n-- another comment\r\n"))
	require.NoError(t, err)
	assert.Equal(t, program, recompiled)
	changed, err := f.compile(strings.Replace(libraryFile, "Asia/Tokyo", "UTC", 1))
	require.NoError(t, err)
	assert.NotEqual(t, program.Fingerprint, changed.Fingerprint)

	require.Zero(t, f.installProgram(program))
	assert.Equal(t, []string{"(1,a,is+glad,2020-01-02)"}, f.readView(`"Books"`))
	require.Zero(t, f.applyChange(`update loans set day = '2022-01-01'; insert into loans_old values (2, '2000-01-01');
		insert into other."Books" values (3, 'c', 'calm', 2000)`))
	assert.Equal(t, []string{"(1990,glad,a+b,3)", "(2000,calm,c,)"}, f.readView("by_year"))
	assert.Equal(t, []string{"(2)"}, f.readView("year_count"))
	assert.Len(t, f.readView("recent"), 2)

	f.execute(f.readDB, `begin; create role sqlview_reader; grant usage on schema generation to sqlview_reader;
		grant select on generation.recent, generation."Books", generation."`+program.Views[0].Table+`" to sqlview_reader;
		set local role sqlview_reader; set local app.id = 2`)
	assert.Equal(t, []string{"(2,b,is+sad,2020-01-02)"}, f.readView("recent"))
	f.execute(f.readDB, "rollback")
}
