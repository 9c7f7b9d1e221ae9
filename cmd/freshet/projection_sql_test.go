package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/sqlprojection"
	"freshet.test/freshet/test/testutil"
)

const totalsSQL = "create materialized view totals as select product, sum(amount) as total from sales group by product;\n"

func (t cliFixture) writeFile(name, text string) {
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
}

// runStep is runSubtest for a step that later ones depend on.
func (t cliFixture) runStep(name string, check func(cliFixture)) {
	testutil.RunStep(t.T, name, func(subtest *testing.T) {
		t.T = subtest
		check(t)
	})
}

// TestSQLProjectionLifecycle runs its steps in order on one stack, outside any project. The write database is on a server
// that the stack does not manage, and its owner is no superuser.
func TestSQLProjectionLifecycle(test *testing.T) {
	t := newCLIFixture(test)
	t.program, _ = os.Executable()
	test.Chdir(test.TempDir())
	server := t.startUserServer()
	t.queryText(server.WriteDB, `alter role shop_owner replication`)
	t.queryText(server.WriteDB, `create database shop owner shop_owner template template0 locale_provider icu icu_locale 'de'`)
	t.expectCommand("up --detach --free-ports --write-db "+server.formatURL("shop", ownerPassword), 0, "freshet projection apply shop.sql", "/v1/views/shop/")
	addresses := t.readStackFile()
	require.Len(t, addresses.PIDs, 6)
	queryWriteDB := func(statement string) string { return t.queryText(addresses.WriteDB, statement) }
	queryReadDB := func(statement string) string { return t.queryText(addresses.ReadDB, statement) }
	const selectVersions = `select coalesce(string_agg(version::text, ',' order by version), '') from freshet.sql_projections`
	const countSlots = `select count(*)::text from pg_replication_slots`
	const selectTypes = `select string_agg(name, ',' order by name) from freshet.aggregate_types`
	queryWriteDB(`create table sales (product text, amount int, note text)`)
	queryWriteDB(`insert into sales values ('mug', 850), ('cup', 0)`)
	t.writeFile("shop.sql", totalsSQL)

	t.runStep("plan, --print and mistakes change nothing", func(t cliFixture) {
		var plan sqlprojection.Plan
		require.NoError(t, json.Unmarshal([]byte(t.expectCommand("projection plan shop.sql --json", 0)), &plan))
		require.Equal(t, []sqlprojection.PlannedTable{{Name: "public.sales", Columns: []string{"product", "amount"}}}, plan.Tables)
		require.EqualValues(t, "group", plan.Views[0].Effects[0].Recomputes)
		t.expectCommand("projection apply shop.sql --print", 0, "freshet.sql_projections")
		t.writeFile("typo.sql", "create materialized view v as\nselect price from sales")
		t.expectCommand("projection apply typo.sql", 1, "typo.sql:2:8:", `"price"`)
		queryReadDB(`create schema reports`)
		t.writeFile("reports.sql", totalsSQL)
		t.expectCommand("projection apply reports.sql", 1, "a schema reports that belongs to no projection")
		require.Empty(t, queryWriteDB(selectVersions))
	})

	t.runStep("a second apply completes a killed one", func(t cliFixture) {
		apply := t.newCommand("projection apply shop.sql")
		require.NoError(t, apply.Start())
		testutil.WaitUntil(t.T, func() error {
			if queryWriteDB(selectVersions) == "" {
				return errors.New("no definition is stored")
			}
			return nil
		})
		require.NoError(t, apply.Process.Kill())
		_ = apply.Wait() // the error only reports the signal
		t.expectCommand("projection apply shop.sql", 0, "Version 1 of shop serves")
		require.Equal(t, "850", queryReadDB(`select total::text from shop.totals where product = 'mug'`))
		t.expectCommand("projection apply shop.sql", 0, "nothing changed")
		t.expectCommand("projection list", 0, "tables (SQL)")
		t.expectCommand("verify", 0, "shop: 2 source rows compared, 0 differences")
		t.expectCommand("rebuild shop --from kafka", 1, "omit --from kafka")
		t.expectCommand("doctor", 0, "capture shop", "sends captured rows")
	})

	t.runStep("apply repairs what doctor reports", func(t cliFixture) {
		queryWriteDB(`alter table sales disable trigger user`)
		queryWriteDB(`insert into sales values ('jug', 7)`)
		t.expectCommand("doctor", 1, "fix: freshet projection apply /", "/shop.sql")
		t.expectCommand("rebuild shop", 1, "apply the projection's file again")
		t.expectCommand("projection apply shop.sql", 0, "Version 1 of shop serves, and its capture is repaired")
		require.Equal(t, "7", queryReadDB(`select total::text from shop.totals where product = 'jug'`))
	})

	t.runStep("drop keeps dependent objects", func(t cliFixture) {
		queryReadDB(`create materialized view public.copied as table shop.totals`)
		queryReadDB(`create table shop.notes (note text)`)
		t.expectCommand("projection drop shop", 1, "nothing was dropped", "materialized view public.copied, table shop.notes;")
		require.Equal(t, "1", queryWriteDB(selectVersions))
		queryReadDB(`drop materialized view public.copied`)
		queryReadDB(`drop table shop.notes`)
	})

	t.runStep("a failed build leaves the serving version", func(t cliFixture) {
		t.writeFile("shop.sql", strings.Replace(totalsSQL, "sum(amount)", "1 / sum(amount)", 1))
		t.expectCommand("projection apply shop.sql", 1, "division by zero", "version 1 still serves")
		require.Equal(t, "1", queryWriteDB(selectVersions))
		require.Equal(t, "1 serving", queryReadDB(`select string_agg(version || ' ' || state, ',') from freshet.generations`))
		require.Equal(t, "0", queryReadDB(`select count(*)::text from freshet.jobs where version = 2 and not dismissed`))

		t.writeFile("shop.sql", strings.Replace(totalsSQL, "sum(amount)", "2 * sum(amount)", 1))
		t.expectCommand("projection apply shop.sql", 0, "Version 3 of shop serves")
		require.Equal(t, "3", queryWriteDB(selectVersions))
		require.Equal(t, "1700", queryReadDB(`select total::text from shop.totals where product = 'mug'`))
	})

	t.runStep("the stack does not manage the server", func(t cliFixture) {
		t.expectCommand("stack kill write-db", 1, "your own PostgreSQL server")
		t.expectCommand("up --write-db "+server.formatURL("other", ownerPassword), 1, "belongs to the write database shop_owner@")
		second := newCLIFixture(t.T)
		second.expectCommand("up --write-db "+server.formatURL("shop", ownerPassword), 1, "another deployment of Freshet has the slot")
		second.expectCommand("down", 0)
		require.Equal(t, "1", queryWriteDB(countSlots))
		t.checkPasswordIsHidden(addresses)
	})

	t.runStep("down drops the slot and loses no change", func(t cliFixture) {
		t.expectCommand("down", 0, uninstallSQL)
		require.Equal(t, "0", queryWriteDB(countSlots))
		queryWriteDB(`insert into sales values ('mug', 50)`)
		t.queryText(server.WriteDB, `alter role shop_owner password 'changed'`)
		output := t.expectCommand("up --detach --free-ports", 1, "password authentication failed", "--write-db")
		require.NotContains(t, output, "stack start")
		t.expectCommand("up --detach --free-ports --write-db "+server.formatURL("shop", "changed"), 0)
		addresses = t.readStackFile()
		t.checkMugTotal(addresses, 1800)
	})

	t.runStep("serve replaces the three services", func(t cliFixture) { t.checkServe(addresses) })

	t.runStep("the last drop restores the connector", func(t cliFixture) {
		t.expectCommand("migrate --aggregate ticket", 0, "SQL projections have the topic")
		queryWriteDB(`insert into sales values ('mug', 1)`) // no service runs, so no audit prunes the captured row
		t.expectCommand("projection drop shop", 0, "shop is dropped")
		require.Equal(t, "ticket", queryWriteDB(selectTypes))
		require.Equal(t, "0 0 true", queryWriteDB(`select format('%s %s %s', (select count(*) from freshet.captured_rows),
			(select count(*) from pg_trigger where tgrelid = 'sales'::regclass), (removed_at is null)::text) from freshet.prunes`))
		require.Empty(t, queryReadDB(`select nspname::text from pg_namespace where nspname like 'shop%'`))
		t.expectConnectorSettings(map[string]string{"transforms": "outbox", "provide.transaction.metadata": ""})
		t.expectCommand("projection drop shop", 1, `no projection or generation "shop"`)
	})

	t.runStep("the printed SQL removes all that was installed", func(t cliFixture) {
		t.expectCommand("stack start projector", 0)
		t.expectCommand("projection apply shop.sql", 0)
		t.expectCommand("down", 0)
		queryWriteDB("do $$ begin " + uninstallSQL + " end $$")
		require.Equal(t, "sales", queryWriteDB(`select string_agg(name, ',') from (
			select relname::text from pg_class where relowner = current_user::regrole and relkind not in ('t', 'i')
			union all select proname from pg_proc where proowner = current_user::regrole union all select tgname from pg_trigger
			union all select pubname from pg_publication union all select slot_name from pg_replication_slots) objects (name)`))
		queryWriteDB(`insert into sales values ('mug', 1)`)
	})
}

func TestSQLProjectionCommandsRejectInputWithoutServers(test *testing.T) {
	t := newCLIFixture(test)
	directory := t.TempDir()
	for name, expected := range map[string]string{"My-Shop": "lower-case letters", "public": "reserved", "pg_shop": "reserved", "orders_g7": "reserved"} {
		path := filepath.Join(directory, name+".sql")
		t.writeFile(path, totalsSQL)
		t.expectCommand("projection apply "+path, 1, expected, "rename the file")
	}
	t.expectCommand("migrate --print --aggregate freshet_rows", 1, "reserved for SQL projections")
	t.expectCommand("migrate --print --sql-projections --partitions 8", 0, "--topic outbox.event.freshet_rows --partitions 1", "retention.ms=3600000",
		"segment.ms=", "register_aggregate_type('freshet_rows', 1)", `"provide.transaction.metadata": "true"`)
	t.env = []string{"FRESHET_READ_DB=postgres://127.0.0.1:1/sales"}
	t.expectCommand("projection apply shop.sql", usageExitCode, "FRESHET_WRITE_DB is not set", "FRESHET_CONNECT_URL is not set")
}
