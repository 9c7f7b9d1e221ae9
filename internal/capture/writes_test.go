package capture_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
)

const itemColumns = `(id int primary key deferrable, parent_id int references parents on delete cascade on update cascade, code int, note text, secret text)`

// tableLayouts has the schemas that get statement triggers and row triggers.
var tableLayouts = []struct{ name, table, schemaSQL string }{
	{"plain", "app.items", `create table items ` + itemColumns},
	{"partitioned", "app.items*", `create table items ` + itemColumns + ` partition by range (id);
		create table items_low partition of items for values from (minvalue) to (10);
		create table items_high (secret text, note text, code int, parent_id int, id int not null);
		alter table items attach partition items_high default`},
	{"inherited", "app.items*", `create table items ` + itemColumns + `; create table items_child (extra int) inherits (items);
		insert into items_child (id, note) values (-1, 'child'), (-2, 'child')`},
}

func runForLayouts(t *testing.T, test func(*fixture, capture.Definition)) {
	t.Helper()
	f := newFixture(t, "")
	for _, layout := range tableLayouts {
		f.runSubtest(layout.name, `create table parents (id int primary key); insert into parents values (1), (2), (3);`+layout.schemaSQL, func(f *fixture) {
			test(f, f.install(newDefinition("shop", 1, newSource(layout.table, "id", "parent_id", "note"))))
		})
	}
}

func TestImagesSumToTheChangeOfTheTable(t *testing.T) {
	runForLayouts(t, func(f *fixture, d capture.Definition) {
		writer := f.connect(writerRole)
		f.execute(f.owner, `create unique index on items (id, code);
			create function touch() returns trigger language plpgsql as $$ begin update items set note = 'nested' where id = new.id; return null; end $$;
			create trigger a_touch after insert on items for each row when (new.note = 'touch') execute function touch()`)
		for _, statements := range []string{
			`insert into items values (1, 1, 1, E'a "b", (c)\n\\', 'hidden')`,
			`insert into items select n, 1 + n % 3, n, case when n % 2 = 0 then '' end from generate_series(2, 20) n`,
			`insert into items (id, note) select n, 'a)+(' from generate_series(1001, 1032) n`,
			`insert into items (id, note) select n, 'past the limit of small inserts' from generate_series(1101, 1133) n`,
			`insert into items (id, note) values (1201, 'small'), (1202, repeat('é', 9000))`,
			`update items set note = 'one' where id = 1`,
			`update items set note = case when id % 2 = 0 then 'even' else note end`,
			`insert into items values (1, 1, 1, 'upsert'), (21, 1, 21, 'new') on conflict (id, code) do update set note = excluded.note`,
			`insert into items values (1, 1, 1, 'ignored') on conflict (id, code) do nothing`,
			`merge into items using (values (2), (3), (22)) as v (n) on id = n when matched and n = 2 then delete
				when matched then update set note = 'merged' when not matched then insert values (n, 1, n)`,
			`with a as (update items set note = 'a' where id = 4), b as (update items set note = 'b' where id = 5),
				c as (delete from items where id = 6 returning *), d as (insert into items values (23)) insert into items select id + 100, 1 from c`,
			`update items set id = 19 - id where id in (7, 12)`,
			`update items set id = 50 where id = 8`,
			`update parents set id = id + 10`,
			`with changed as (update items set note = 'with cascade' where id = 1) delete from parents where id = 12`,
			`insert into items (id, note) values (30, 'touch'), (31, 'touch')`,
			`begin; delete from items where id = 1; savepoint s; delete from items; rollback to s; update items set note = 'kept' where id = 30; commit`,
			`begin isolation level serializable; update items set note = null where id = 31; commit`,
			`delete from items where false`,
		} {
			records := f.requireCaptured(d, func() { f.execute(writer, statements) })
			require.NotContains(f.t, strings.Join(listBodies(records), ""), "hidden")
		}
		f.requireCaptured(d, func() {
			_, err := writer.CopyFrom(f.t.Context(), pgx.Identifier{"items"}, []string{"id"}, pgx.CopyFromRows([][]any{{-5}, {60}, {61}}))
			require.NoError(f.t, err)
		})
		f.requireCaptured(d, func() {
			f.executeAsAdmin(`set local session_replication_role = replica; insert into items values (70), (71); update items set note = 'replica'; delete from items where id = 70`)
		})
		require.Empty(f.t, f.requireCaptured(d, func() {
			f.execute(writer, `update items set secret = 'x'`, `update items set note = note where id = 71`)
		}))
		f.requireCaptured(d, func() { f.execute(writer, `delete from items`) })
		f.execute(writer, `truncate items`)
		require.True(f.t, hasTruncation(f.pruneRecords()))
	})
}

func listBodies(records []capture.Record) (bodies []string) {
	for _, record := range records {
		bodies = append(bodies, string(record.Images))
	}
	return bodies
}

func TestWritesThatNameALeafOrItsParentAreCaptured(t *testing.T) {
	f := newFixture(t, `create table items (id int, note text) partition by list (id); create table items_1 partition of items for values in (1);
		create table items_2 partition of items for values in (2)`)
	parent := f.install(newDefinition("shop", 1, newSource("public.items*", "id", "note")))
	leaf := f.install(newDefinition("other", 1, newSource("public.items_1", "id", "note")))
	f.execute(f.owner, `create table items_3 (note text, id int); alter table items attach partition items_3 for values in (3)`)
	for _, d := range []capture.Definition{parent, leaf} {
		f.requireCaptured(d, func() {
			f.execute(f.owner, `insert into items values (1, 'a'), (1, 'a'), (2, 'b'); insert into items_1 values (1, 'c'); insert into items_3 values ('d', 3);
				update items set id = 3 - id where id < 3 and note <> 'c'`)
		})
		require.NoError(t, f.checkDefinition(d))
	}
	f.execute(f.owner, `truncate items_2`)
	require.True(t, hasTruncation(f.pruneRecords()))
}

func TestSelfReferencingCascadeIsCaptured(t *testing.T) {
	f := newFixture(t, `create table nodes (id int primary key, parent_id int references nodes on delete cascade on update cascade);
		insert into nodes select n, nullif(n / 2, 0) from generate_series(1, 40) n`)
	d := f.install(newDefinition("shop", 1, newSource("public.nodes", "id", "parent_id")))
	f.requireCaptured(d, func() {
		f.execute(f.owner, `update nodes set id = id + 100 where id < 4`, `delete from nodes where id = 102`)
	})
}

func TestRowsAreCapturedOnceAfterAllTriggersAreEnabled(t *testing.T) {
	f := newFixture(t, `create table items (id int)`)
	f.install(newDefinition("shop", 1, newSource("public.items", "id")))
	f.execute(f.owner, `alter table items disable trigger user; alter table items enable trigger user`, `insert into items values (5)`)
	require.Equal(t, []string{"+(5)"}, listBodies(f.pruneRecords()))
}

func TestSourceWithoutColumnsCountsRows(t *testing.T) {
	f := newFixture(t, `create table items (id int)`)
	d := f.install(newDefinition("shop", 1, newSource("public.items")))
	f.execute(f.owner, `insert into items values (1), (2)`, `update items set id = 3 where id = 1`, `delete from items where id = 2`)
	require.Equal(t, []string{"+()+()", "-()"}, listBodies(f.pruneRecords()))
	require.Equal(t, []string{"()"}, f.readRows(d))
}

func TestImagesDoNotDependOnSessionSettings(t *testing.T) {
	f := newFixture(t, `create domain day as date; create type period as (length interval); create type mood as enum ('ok');
		create table "odd ""name" ("select" day[], body period, "a%s\'b" float8, r numeric, tg_op json, old_image bytea, price money, during tstzmultirange, spot point, new mood);
		create table plain (id int, note text, created_at timestamptz);
		create schema hijack; grant usage on schema hijack to public; create domain hijack.text as int; create table hijack.pg_inherits ();
		create function hijack.fail(text, text) returns boolean language plpgsql as $$ begin raise 'hijacked'; end $$;
		create operator hijack.= (leftarg = text, rightarg = text, function = hijack.fail);
		create operator hijack.<> (leftarg = text, rightarg = text, function = hijack.fail);
		create operator hijack.|| (leftarg = text, rightarg = text, function = hijack.fail);
		create function hijack.concat(text, text) returns text return 'hijacked'; create function hijack.now() returns timestamptz return 'epoch'::timestamptz`)
	d := f.install(newDefinition("shop", 1,
		newSource(`public.odd "name`, "select", "body", `a%s\'b`, "r", "tg_op", "old_image", "price", "during", "spot", "new"), newSource("public.plain", "id", "note")))
	const insert = `insert into public."odd ""name" select '{2001-02-03}', '("-1 day -2 hours")', 0.1::float8 + 0.2, 1.0, '{"a": 1}', decode('00ff5c', 'hex'), 1.5,
		'{[2001-02-03 04:05:06.789+00,)}', point(1 / 3::float8, 0), 'ok' from generate_series(1, %d)`
	for _, role := range []string{"origin", "replica"} {
		writer := f.connect(superuser)
		f.execute(writer, `set session_replication_role = `+role+`; set role shop_writer; set datestyle = 'SQL, DMY'; set intervalstyle = sql_standard;
			set extra_float_digits = -5; set bytea_output = escape; set timezone = 'Asia/Kolkata'; set client_encoding = 'LATIN1'; set search_path = hijack, pg_catalog;
			set standard_conforming_strings = off; set plpgsql.extra_errors = 'all'; set transform_null_equals = on; set array_nulls = off; set row_security = off`)
		for _, statement := range []string{
			fmt.Sprintf(insert, 1), `update public."odd ""name" set r = 1.00`, `update public."odd ""name" set tg_op = '{"a":1}'`, fmt.Sprintf(insert, 3), `delete from public."odd ""name"`,
		} {
			require.NotEmpty(t, f.requireCaptured(d, func() { f.execute(writer, statement) }), statement)
		}
	}
	require.Equal(t, []string{"{DateStyle=iso,extra_float_digits=1,IntervalStyle=postgres,lc_monetary=C}", ""},
		f.queryStrings(`select concat(proconfig) from pg_proc where proname ~ '^capture_' order by proconfig`))
}

func TestBulkStatementIsPackedAndLargeRowIsFragmented(t *testing.T) {
	f := newFixture(t, `create table items (id int, note text)`)
	d := f.install(newDefinition("shop", 1, newSource("public.items", "id", "note")))
	records := f.requireCaptured(d, func() {
		f.execute(f.owner, `insert into items select n, md5(n::text) from generate_series(1, 20000) n`)
	})
	require.Len(t, records, 4)
	f.execute(f.owner, `truncate items`)
	for _, statement := range []string{`insert into items values (1, repeat('😀é"', 300000))`, `insert into items values (2, 'small'), (3, repeat('€', 700000))`} {
		records = f.requireCaptured(d, func() { f.execute(f.owner, statement) })
		require.Len(t, records, 3)
		for i, record := range records {
			require.Equal(t, [2]int{i, 3}, [2]int{record.FragmentIndex, record.FragmentCount})
		}
	}
}

func TestCaptureLeavesTheWritersSessionUnchanged(t *testing.T) {
	f := newFixture(t, `create table items (id serial, day date)`)
	f.install(newDefinition("shop", 1, newSource("public.items", "id", "day")))
	f.execute(f.owner, `begin; set local datestyle = german; insert into items default values; insert into items (day) values (null), (null)`)
	var state string
	require.NoError(t, f.owner.QueryRow(t.Context(), `select concat_ws(' ', lastval(), current_setting('datestyle'), (select count(*) from pg_cursors where name <> ''))`).Scan(&state))
	require.Equal(t, "3 German, DMY 0", state)
	f.execute(f.owner, `commit`)
	require.Equal(t, []string{"true"}, f.queryStrings(`select bool_and(xmin = transaction_id::xid)::text from freshet.captured_rows`), "a subtransaction got an id")
}

func TestSerializableWritersOfDistinctRowsDoNotConflict(t *testing.T) {
	runForLayouts(t, func(f *fixture, d capture.Definition) {
		first, second := f.connect(writerRole), f.connect(writerRole)
		f.requireCaptured(d, func() {
			const begin = `begin isolation level serializable; set local lock_timeout = '5s';`
			f.execute(first, begin+`insert into items values (1)`)
			f.execute(second, begin+`insert into items values (2), (12)`)
			f.execute(first, `insert into items values (3), (13)`)
			f.execute(second, `insert into items values (4)`, `commit`)
			f.execute(first, `commit`)
		})
	})
}

func TestWriterCannotReadOrForgeRecords(t *testing.T) {
	f := newFixture(t, `create table items (id int)`)
	d := f.install(newDefinition("shop", 1, newSource("public.items", "id")))
	function := f.queryStrings(`select oid::regproc::text from pg_proc where proname ~ '^capture_'`)[0]
	writer := f.connect(writerRole)
	f.execute(writer, `create temporary table own (id int)`)
	for _, statement := range []string{
		`table freshet.captured_rows`, `insert into freshet.captured_rows default values`, `delete from freshet.sql_projections`, `table ` + d.ListRelations()[0],
		`select freshet.write_body('', '', null, null)`, `select freshet.remove_definitions('shop', null)`,
		`create trigger forge after insert on own for each row execute function ` + function + `()`,
		`create trigger forge after delete on own referencing old table as old_rows execute function freshet.detect_captured_row_removal()`,
	} {
		_, err := writer.Exec(t.Context(), statement)
		require.ErrorContains(t, err, "permission denied", statement)
	}
}

func TestRemovalOfRecordsOutsideAPruneIsRecorded(t *testing.T) {
	f := newFixture(t, `create table items (id int)`)
	f.install(newDefinition("shop", 1, newSource("public.items", "id")))
	for statement, expected := range map[string]string{
		`update freshet.prunes set number = number + 1; delete from freshet.captured_rows`: "false",
		`delete from freshet.captured_rows where false`:                                    "false",
		`delete from freshet.captured_rows`:                                                "true",
		`update freshet.captured_rows set payload = ''`:                                    "true",
		`truncate freshet.captured_rows`:                                                   "true",
	} {
		f.execute(f.owner, `insert into items values (1); update freshet.prunes set removed_at = null`, statement)
		require.Equal(t, []string{expected}, f.queryStrings(`select (removed_at is not null)::text from freshet.prunes`), statement)
	}
}

func TestGetTokenNamesTheTransaction(t *testing.T) {
	f := newFixture(t, "")
	conn := f.connect("shop_heir")
	for _, begin := range []string{`begin`, `begin read only`} {
		f.execute(conn, begin)
		expected := event.Token{Type: event.RowsType, Version: 1}
		var actual string
		require.NoError(t, conn.QueryRow(t.Context(), `select freshet.get_token(), coalesce(pg_current_xact_id_if_assigned()::text, '0'), now()`).
			Scan(&actual, &expected.ID, &expected.OccurredAt))
		require.Equal(t, expected.String(), actual)
		require.Equal(t, strings.HasSuffix(begin, "read only"), expected.ID == "0")
		f.execute(conn, `commit`)
	}
}
