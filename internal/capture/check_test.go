package capture_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/sqlprogram"
)

const shopSchema = `create type mood as enum ('sad', 'happy'); create domain amount as numeric check (value > 0);
	create table items (unused int, id int primary key, total amount, note text, mood mood); insert into items values (1, 1, 1, 'a', 'sad');
	create function double(int) returns int immutable return $1 * 2; create aggregate total(int) (sfunc = int4pl, stype = int);
	create view recent as select id from items where date '2001-02-03' + id > '2001-03-04'`

func newShopDefinition() capture.Definition {
	d := newDefinition("shop", 1, newSource("app.items", "id", "total", "note", "mood"))
	d.Program.Sources[0].PrimaryKey = []string{"id"}
	d.Program.Dependencies = []sqlprogram.Dependency{
		{Kind: "aggregate", Identity: "app.total(integer)"}, {Kind: "function", Identity: "app.double(integer)"},
		{Kind: "type", Identity: "app.amount"}, {Kind: "type", Identity: "app.mood"}, {Kind: "view", Identity: "app.recent"},
	}
	return d
}

// expandNames replaces TRIGGER_ and FUNCTION_ID in statements with the names of the only captured source.
func (f *fixture) expandNames(statements string) string {
	id := f.queryStrings(`select id from freshet.captured_sources`)[0]
	return strings.NewReplacer("TRIGGER_", "freshet_"+id+"_", "FUNCTION_ID", "freshet.capture_"+id).Replace(statements)
}

func TestHarmlessChangesNeedNoComparison(t *testing.T) {
	newFixture(t, "").runSubtest("shop", shopSchema, func(f *fixture) {
		d := f.install(newShopDefinition())
		before := f.readFingerprint(d)
		for _, statement := range []string{
			`analyze items`, `vacuum (freeze) items`, `grant select on items to shop_heir`, `create index on items (note)`, `alter table items add extra int default 1`,
			`alter table items rename extra to other`, `alter table items drop unused`, `comment on table items is 'x'`, `alter table items enable row level security`,
		} {
			f.execute(f.owner, statement)
			require.Equal(f.t, before, f.readFingerprint(d), statement)
			f.requireCaptured(d, func() { f.execute(f.owner, `update items set total = total + 1`) })
		}
		f.execute(f.projector, `set datestyle = german; set quote_all_identifiers = on`)
		require.NoError(f.t, f.checkDefinition(d))
		f.execute(f.projector, `reset datestyle; reset quote_all_identifiers`)

		f.install(newDefinition("other", 1, newSource("app.items", "other")))
		require.False(f.t, f.needsComparison(d, before), "after widening")
		require.NoError(f.t, capture.RemoveVersions(f.t.Context(), f.owner, "other", nil))
		require.Equal(f.t, before, f.readFingerprint(d), "after narrowing")
	})
}

func TestRevertedAndInvisibleChangesNeedComparison(t *testing.T) {
	newFixture(t, "").runSubtest("shop", shopSchema, func(f *fixture) {
		d := f.install(newShopDefinition())
		const swapColumns = `alter table items rename note to x; alter table items rename total to note; alter table items rename x to total;`
		for _, statements := range []string{
			`truncate items`, `vacuum full items`, `alter table items alter unused type bigint`, swapColumns + swapColumns,
			`alter table items disable trigger TRIGGER_update; alter table items enable trigger TRIGGER_update`,
			`alter function FUNCTION_ID security invoker; alter function FUNCTION_ID security definer`,
			`alter type mood rename value 'sad' to 'x'; alter type mood rename value 'x' to 'sad'`,
			`create table parent (like items) partition by list (id); alter table parent attach partition items default; alter table parent detach partition items`,
			`create table ancestor (id int); alter table items inherit ancestor; alter table items no inherit ancestor`,
			`alter table freshet.captured_rows disable trigger freshet_detect_delete; alter table freshet.captured_rows enable always trigger freshet_detect_delete`,
		} {
			before := f.readFingerprint(d)
			f.execute(f.owner, f.expandNames(statements))
			require.True(f.t, f.needsComparison(d, before), statements)
			require.NoError(f.t, f.checkDefinition(d), statements)
		}
	})
}

func TestRowOfTransientChildIsNotSentAsAnImage(t *testing.T) {
	f := newFixture(t, `create table items (id int, note text); insert into items values (1, 'parent'); create table child (like items); insert into child values (1, 'child')`)
	d := f.install(newDefinition("shop", 1, newSource("public.items", "id")))
	before := f.readFingerprint(d)
	const write = `update items set id = id + 1 where note = `
	stale := f.connect(ownerRole)
	f.execute(f.owner, write+`'parent'`) // caches the trigger's plan
	f.execute(stale, `begin isolation level repeatable read; select`)
	f.execute(f.owner, `alter table child inherit items`)
	f.execute(stale, write+`'parent'`, `commit`) // plans with a snapshot that lacks the child
	for _, conn := range []*pgx.Conn{f.owner, stale} {
		f.pruneRecords()
		f.execute(conn, write+`'child'`)
		records := f.pruneRecords()
		require.Len(t, records, 1)
		require.True(t, records[0].IsTruncation)
	}
	f.execute(f.owner, `alter table child no inherit items`)
	require.True(t, f.needsComparison(d, before))
}

func TestChangeWithoutImagesNeedsComparison(t *testing.T) {
	f := newFixture(t, `create table items (id int, note text)`)
	d := f.install(newDefinition("shop", 1, newSource("public.items", "id")))
	f.install(newDefinition("other", 1, newSource("public.items", "note")))
	for range 3 {
		before := f.readFingerprint(d)
		f.execute(f.owner, `alter table items rename note to remark; insert into items values (1); alter table items rename remark to note`)
		require.True(t, f.needsComparison(d, before))
		after := f.readFingerprint(d)
		require.True(t, hasTruncation(f.pruneRecords()))
		require.Equal(t, after, f.readFingerprint(d))
	}
	require.Len(t, f.queryStrings(`select source_id from freshet.omitted_changes`), 1)
}

func TestDefectsAreNamedAndWritesContinue(t *testing.T) {
	f := newFixture(t, "")
	for _, c := range []struct {
		change, expectedDefect string
		isRepairable           bool
	}{
		{`alter table items disable trigger all`, "on table app.items is missing, disabled or altered", true},
		{`alter table items enable trigger all`, "on table app.items is missing, disabled or altered", true},
		{`drop trigger TRIGGER_truncate on items`, "_truncate on table app.items is missing", true},
		{`alter trigger TRIGGER_update on items rename to renamed`, "_update on table app.items is missing", true},
		{`create or replace function FUNCTION_ID() returns trigger language plpgsql as 'begin return null; end'`, "of table app.items is missing or altered", true},
		{`drop function FUNCTION_ID cascade`, "of table app.items is missing or altered", true},
		{`drop view freshet.shop_v1_source_0`, "view freshet.shop_v1_source_0 is missing", true},
		{`alter table items drop note cascade, add note text; alter table items drop mood, add mood mood`, "view freshet.shop_v1_source_0 is missing", true},
		{`create table parent (like items) partition by list (id); alter table parent attach partition items default`, "app.items has become a partition", true},
		{`drop trigger freshet_detect_delete on freshet.captured_rows`, "freshet.captured_rows is missing", true},
		{`alter table items rename note to remark`, "column note of table app.items does not exist", false},
		{`alter table items drop note cascade`, "column note of table app.items does not exist", false},
		{`drop view freshet.shop_v1_source_0; alter table items alter note type varchar(9)`, "has changed from text to character varying(9)", false},
		{`alter table items rename to things; create view items as table things`, "app.items is not a table", false},
		{`alter table items drop constraint items_pkey`, "the primary key of table app.items has changed", false},
		{`create table child () inherits (items)`, "app.items has a new inheritance child", false},
		{`alter table items set unlogged`, "app.items is unlogged", false},
		{`alter type mood add value 'calm'`, "type app.mood was changed", false},
		{`alter domain amount drop constraint amount_check`, "type app.amount was changed", false},
		{`create or replace function double(int) returns int immutable return $1 * 3`, "function app.double(integer) was changed", false},
		{`create or replace aggregate total(int) (sfunc = int4mul, stype = int)`, "aggregate app.total(integer) was changed", false},
		{`create or replace view recent as select id from items`, "view app.recent was changed", false},
	} {
		f.runSubtest(c.change, shopSchema, func(f *fixture) {
			d := f.install(newShopDefinition())
			before := f.readFingerprint(d)
			write := func() {
				f.execute(f.owner, `insert into items (id) values (2), (3)`, `update items set total = 5 where id = 2`, `delete from items where id > 1`)
			}
			write()
			f.execute(f.owner, f.expandNames(c.change))
			write()
			f.executeAsAdmin(`set local session_replication_role = replica; update items set total = 7`)
			var defect *capture.DefectError
			require.ErrorAs(f.t, f.checkDefinition(d), &defect)
			require.ErrorContains(f.t, defect, c.expectedDefect)
			require.NotEqual(f.t, before, f.readFingerprint(d))

			require.NoError(f.t, capture.Repair(f.t.Context(), f.owner, d.Name, d.Version, nil))
			if !c.isRepairable {
				require.ErrorContains(f.t, f.checkDefinition(d), c.expectedDefect)
				return
			}
			require.NoError(f.t, f.checkDefinition(d))
			require.Equal(f.t, !strings.HasPrefix(c.change, "drop view") && !strings.Contains(c.change, "_truncate"), f.needsComparison(d, before))
			f.requireCaptured(d, write)
		})
	}
}

func TestRefusedRetypeSucceedsAfterTheViewIsDropped(t *testing.T) {
	f := newFixture(t, `create table items (id int, day text); insert into items values (1, '2001-02-03')`)
	d := f.install(newDefinition("shop", 1, newSource("public.items", "id", "day")))
	other := f.install(newDefinition("other", 1, newSource("public.items", "id")))
	const retype = `alter table items alter day type date using day::date`
	for _, statement := range []string{retype, `alter table items drop day`, `drop table items`} {
		_, err := f.owner.Exec(t.Context(), statement)
		require.Contains(t, getErrorDetail(t, err), "freshet.shop_v1_source_0")
	}
	f.execute(f.owner, `drop view freshet.shop_v1_source_0`, retype)
	require.ErrorContains(t, f.checkDefinition(other), "captured for another definition")

	d.Version = 2
	f.install(d)
	require.NoError(t, f.checkDefinition(other))
	f.requireCaptured(d, func() { f.execute(f.owner, `set datestyle = 'SQL, DMY'`, `update items set day = day + 1`) })
	f.execute(f.owner, `drop table items cascade`)
	require.ErrorContains(t, f.checkDefinition(d), "table public.items does not exist")
	require.NoError(t, capture.RemoveVersions(t.Context(), f.owner, "shop", nil))
}

func TestCaptureMovesToATableThatTakesTheName(t *testing.T) {
	f := newFixture(t, `create table items (id int)`)
	d := f.install(newDefinition("shop", 1, newSource("public.items", "id")))
	before := f.readFingerprint(d)
	f.execute(f.owner, `alter table items rename to old_items; create table items (id int); insert into old_items values (1)`)
	require.Error(t, f.checkDefinition(d))
	require.NoError(t, capture.Repair(t.Context(), f.owner, d.Name, d.Version, nil))
	require.NoError(t, f.checkDefinition(d))
	require.True(t, f.needsComparison(d, before))
	f.requireCaptured(d, func() { f.execute(f.owner, `insert into old_items values (2); insert into items values (3)`) })
}

func TestRowSecurityAndANewOwnerHideNoRow(t *testing.T) {
	f := newFixture(t, `create table items (id int); insert into items values (1); alter table items enable row level security`)
	d := f.install(newDefinition("shop", 1, newSource("public.items", "id")))
	require.Equal(t, []string{"(1)"}, f.readRows(d))
	before := f.readFingerprint(d)
	f.execute(f.owner, `alter table items force row level security`)
	require.NotEqual(t, before, f.readFingerprint(d))
	require.ErrorContains(t, f.checkDefinition(d), "row-level security on table public.items applies to role shop_owner")
	require.ErrorContains(t, capture.CheckSources(t.Context(), f.owner, d.Program), "row-level security")

	f.executeAsAdmin(`alter table items no force row level security, disable row level security, owner to shop_heir`)
	f.execute(f.connect("shop_heir"), `insert into items values (2)`)
	require.ErrorContains(t, f.checkDefinition(d), "role shop_owner may not read table public.items")
	require.ErrorContains(t, capture.Repair(t.Context(), f.owner, d.Name, d.Version, nil), "must be a member of shop_heir")
	require.NoError(t, capture.Repair(t.Context(), f.connect(superuser), d.Name, d.Version, nil))
	require.NoError(t, f.checkDefinition(d))
	require.Len(t, f.readRows(d), 2)
}

func TestPartitionChangesNeedComparisonUnlessTheLeafIsNewAndEmpty(t *testing.T) {
	f := newFixture(t, `create table items (id int) partition by list (id); create table items_1 partition of items for values in (1)`)
	d := f.install(newDefinition("shop", 1, newSource("public.items*", "id")))
	const reattach = `alter table items attach partition items_3 for values in (3); insert into items values (3); alter table items detach partition items_3`
	for _, c := range []struct {
		change   string
		expected bool
	}{
		{`create table items_2 partition of items for values in (2)`, false},
		{`insert into items values (2)`, false},
		{`truncate items_2`, true},
		{`create table items_3 as select 3 as id; alter table items attach partition items_3 for values in (3)`, true},
		{`alter table items detach partition items_3`, true},
		{reattach, true},
		{reattach, true},
		{`create table items_4 partition of items for values in (4); insert into items values (4); truncate items_4`, true},
		{`create table items_5 partition of items for values in (5); insert into items values (5); drop table items_5`, true},
		{`drop table items_1`, true},
	} {
		before := f.readFingerprint(d)
		f.execute(f.owner, c.change)
		require.Equal(t, c.expected, f.needsComparison(d, before), c.change)
		f.pruneRecords()
		require.Equal(t, c.expected, f.needsComparison(d, before), "after the prune: %s", c.change)
		require.NoError(t, f.checkDefinition(d), c.change)
	}
}

func TestInheritanceChangesAreRepaired(t *testing.T) {
	f := newFixture(t, `create table items (id int); create table first_child () inherits (items)`)
	d := f.install(newDefinition("shop", 1, newSource("public.items*", "id")))
	for _, c := range [][2]string{
		{`create table second_child () inherits (items)`, "on table public.second_child is missing"},
		{`alter table first_child no inherit items`, "on table public.first_child does not belong"},
	} {
		before := f.readFingerprint(d)
		f.execute(f.owner, c[0])
		require.ErrorContains(t, f.checkDefinition(d), c[1])
		require.NoError(t, capture.Repair(t.Context(), f.owner, d.Name, d.Version, nil))
		require.True(t, f.needsComparison(d, before))
		f.requireCaptured(d, func() { f.execute(f.owner, `insert into first_child values (1); insert into second_child values (2)`) })
	}
}

func TestFingerprintsFollowTheSnapshotAndTakeNoLock(t *testing.T) {
	newFixture(t, "").runSubtest("shop", shopSchema, func(f *fixture) {
		d := f.install(newShopDefinition())
		f.execute(f.projector, `begin isolation level repeatable read read only; set local lock_timeout = '1ms'`)
		before := f.readFingerprint(d)
		f.execute(f.owner, `truncate items; alter table items rename to things`, `begin; lock table things, recent`)
		require.Equal(f.t, before, f.readFingerprint(d))
		f.execute(f.projector, `commit`)
		require.NotEqual(f.t, before, f.readFingerprint(d))
		fingerprints, err := capture.ReadFingerprints(f.t.Context(), f.connect("freshet_monitor"), "shop", 2)
		require.NoError(f.t, err)
		require.Nil(f.t, fingerprints)
	})
}

// runClient runs a program from the server's installation, since pg_dump refuses a newer server.
func (f *fixture) runClient(program, database, input string, args ...string) string {
	f.t.Helper()
	config := f.admin.Config().ConnConfig
	command := exec.CommandContext(f.t.Context(), filepath.Join(f.queryStrings(`select setting from pg_config where name = 'BINDIR'`)[0], program), args...)
	command.Env = append(os.Environ(), "PGHOST="+config.Host, "PGPORT="+f.queryStrings(`show port`)[0], "PGUSER="+config.User, "PGPASSWORD="+config.Password, "PGDATABASE="+database)
	var stderr strings.Builder
	command.Stdin, command.Stderr = strings.NewReader(input), &stderr
	output, err := command.Output()
	require.NoError(f.t, err, stderr.String())
	return string(output)
}

func TestDefinitionSurvivesDumpAndRestore(t *testing.T) {
	newFixture(t, "").runSubtest("shop", shopSchema+`; alter table items drop unused;
		create table events (id int) partition by list (id); create table events_1 partition of events default`, func(f *fixture) {
		d := newShopDefinition()
		d.Program.Sources = append(d.Program.Sources, newSource("app.events*", "id"))
		before := f.readFingerprint(f.install(d))
		database := f.admin.Config().ConnConfig.Database
		dump := f.runClient("pg_dump", database, "", "--format=custom")
		f.admin.Reset()
		f.execute(f.connect(superuser), `drop schema app, freshet cascade; drop table outbox; drop publication freshet_outbox`)
		f.runClient("pg_restore", database, dump, "--exit-on-error", "--dbname", database)

		require.NoError(f.t, f.checkDefinition(d))
		require.True(f.t, f.needsComparison(d, before))
		f.requireCaptured(d, func() { f.execute(f.owner, `update items set note = 'restored'`) })
	})
}
