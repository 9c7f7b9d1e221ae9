package sql_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/service/migrate"
	"freshet.test/freshet/sql"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// The roles and grants are those that the manual of format version 1 describes.
func TestTransferGrantsMovesPrivilegesToDeploymentRoles(t *testing.T) {
	ctx, db := t.Context(), testdb.New(t)
	executeSQL := func(statements string) {
		t.Helper()
		_, err := db.Exec(ctx, statements)
		require.NoError(t, err)
	}
	executeSQL(`create role shop_command in role freshet_command; create role shop_projector in role freshet_projector;
		create role shop_monitor in role freshet_monitor; create role shop_debezium in role freshet_debezium;
		create role desk_projector in role freshet_projector; create role desk_monitor in role freshet_monitor;
		create role support login password 'secret' in role freshet_command;
		create table public.customers (id int); grant select on public.customers to freshet_projector;
		update freshet.deployment set name = 'shop'`)
	const transfer = `select set_config('freshet.deployment', 'shop', true);`

	config := db.Config().ConnConfig
	config.User, config.Password = "support", "secret"
	support, err := pgx.ConnectConfig(ctx, config)
	require.NoError(t, err)
	defer support.Close(ctx)
	if _, err := db.Exec(ctx, transfer+sql.TransferGrants); err == nil || !strings.Contains(err.Error(), "grant shop_command to support") {
		t.Fatalf("got %v, expected an error that names the connected role", err)
	}
	executeSQL(`grant shop_command to support`)
	executeSQL(transfer + sql.TransferGrants)
	// A later migration without Deployment must grant nothing to the shared roles.
	require.NoError(t, migrate.Apply(ctx, db.Config().ConnString(), sql.Outbox))

	for condition, expected := range map[string]bool{
		`has_table_privilege('support', 'public.outbox', 'insert')`:                               true,
		`has_table_privilege('shop_projector', 'public.customers', 'select')`:                     true,
		`has_column_privilege('shop_monitor', 'freshet.aggregate_types', 'partitions', 'update')`: true,
		`has_table_privilege('freshet_debezium', 'public.outbox', 'select')`:                      true,
		`has_table_privilege('freshet_command', 'public.outbox', 'insert')`:                       false,
		`has_table_privilege('desk_projector', 'public.customers', 'select')`:                     false,
		`has_table_privilege('desk_monitor', 'public.outbox', 'select, insert, delete')`:          false,
		`has_table_privilege('desk_monitor', 'freshet.captured_rows', 'select')`:                  false,
		`has_function_privilege('desk_monitor', 'freshet.drop_lost_slot(text)', 'execute')`:       false,
	} {
		var actual bool
		if err := db.QueryRow(ctx, "select "+condition).Scan(&actual); err != nil || actual != expected {
			t.Errorf("%s: got %v, %v", condition, actual, err)
		}
	}
}
