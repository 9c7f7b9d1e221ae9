package doctor_test

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/doctor"
	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/test/testutil"
)

const topic = "shop.outbox.event.ticket"

// TestRunChecksReportsEachMisconfiguration injects each fault into one stack and repairs it, with the reported fix if that is SQL.
func TestRunChecksReportsEachMisconfiguration(t *testing.T) {
	ctx := t.Context()
	s, err := stack.StartStack(ctx, stack.Options{
		Dir: t.TempDir(), Name: "shop", FreePorts: true,
		Only: []stack.Component{stack.WriteDB, stack.ReadDB, stack.Kafka, stack.Connect},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.StopAllComponents()) })
	servers := s.GetServers()
	runMigration := func(t *testing.T) {
		_, err := provision.MigrateDeployment(ctx, servers, provision.Plan{Aggregates: []string{"ticket"}, Partitions: 2})
		require.NoError(t, err)
	}
	const heartbeatTopicCheck = "kafka topic __debezium-heartbeat.shop-freshet-outbox"

	testutil.RunStep(t, "empty servers", func(t *testing.T) {
		fixes := waitForFindings(t, servers, "fail write-db migrations", "fail connect settings", "fail "+heartbeatTopicCheck, "fail read-db migrations")
		if !slices.Equal(fixes, []string{"freshet migrate", "freshet connector apply", "freshet migrate", "freshet migrate"}) {
			t.Errorf("got the fixes %q", fixes)
		}
		runMigration(t)
		waitForFindings(t, servers, "warn read-db projection-grants")
		runTransaction(t, s.ReadDB, func(tx pgx.Tx) error {
			g, err := readdb.CreateGeneration(ctx, tx, readdb.Generation{Projection: "tickets", AggregateTypes: []string{"ticket"}}, "")
			require.NoError(t, err)
			return readdb.PublishGeneration(ctx, tx, g)
		})
		waitForFindings(t, servers)
	})

	for _, c := range []struct{ db, faultSQL, expected string }{
		{s.WriteDB, "alter publication freshet_outbox drop table outbox", "fail write-db publication"},
		{s.WriteDB, "alter publication freshet_outbox set table outbox where (type = 'Opened')", "fail write-db publication"},
		{s.WriteDB, "alter publication freshet_outbox set (publish = 'truncate')", "fail write-db publication"},
		{s.WriteDB, "alter publication freshet_outbox set (publish = 'insert, delete')", "fail write-db publication"},
		{s.WriteDB, "create publication other for table outbox (id, payload)", "fail write-db publication"},
		{s.WriteDB, "alter publication freshet_outbox set (publish = 'insert, update')", "warn write-db publication"},
		{s.WriteDB, "alter role freshet_debezium noreplication", "fail write-db connector-role"},
		{s.WriteDB, "revoke select on outbox from freshet_debezium", "fail write-db connector-role"},
		{s.WriteDB, "revoke all on outbox, freshet.aggregate_types from freshet_monitor, freshet_command", "fail write-db grants"},
		{s.WriteDB, "revoke all on function freshet.drop_lost_slot from freshet_monitor", "fail write-db grants"},
		{s.WriteDB, "revoke update (partitions) on freshet.aggregate_types from freshet_monitor", "fail write-db grants"},
		{s.ReadDB, "revoke create on database freshet from freshet_projector", "fail read-db grants"},
		{s.ReadDB, "revoke all on schema tickets, tickets_g1 from freshet_query, freshet_monitor", "fail read-db projection-grants"},
	} {
		testutil.RunStep(t, c.faultSQL, func(t *testing.T) {
			executeSQL(t, c.db, c.faultSQL)
			executeSQL(t, c.db, waitForFindings(t, servers, c.expected)[0])
			waitForFindings(t, servers)
		})
	}

	for _, c := range []struct{ db, faultSQL, repairSQL, expected string }{
		{s.WriteDB, "alter publication freshet_outbox rename to p", "alter publication p rename to freshet_outbox", "fail write-db publication"},
		{s.ReadDB, "update freshet.engine_migrations set is_applied = false", "update freshet.engine_migrations set is_applied = true", "fail read-db migrations"},
		{s.ReadDB, "alter database freshet set default_transaction_read_only = on",
			"set transaction read write; alter database freshet reset all", "fail read-db server"},
		{s.ReadDB, `create function public.clock_timestamp() returns timestamptz return pg_catalog.clock_timestamp() - interval '1 minute';
			alter database freshet set search_path = public, pg_catalog`, "alter database freshet reset all", "warn read-db clock"},
	} {
		testutil.RunStep(t, c.expected, func(t *testing.T) {
			executeSQL(t, c.db, c.faultSQL)
			waitForFindings(t, servers, c.expected)
			executeSQL(t, c.db, c.repairSQL)
		})
	}

	testutil.RunStep(t, "topics", func(t *testing.T) {
		admin, err := kafkaadmin.NewAdmin(servers.Kafka, servers.Name)
		require.NoError(t, err)
		defer admin.Close()
		alterTopic := func(name, value string, operation kafka.AlterConfigOpType) {
			_, err := admin.IncrementalAlterConfigs(ctx, []kafka.ConfigResource{
				{Type: kafka.ResourceTopic, Name: topic, Config: []kafka.ConfigEntry{{Name: name, Value: value, IncrementalOperation: operation}}},
			})
			require.NoError(t, err)
		}
		for _, c := range [][3]string{{"cleanup.policy", "compact", "fail"}, {"retention.ms", "60000", "warn"}, {"max.message.bytes", "500000", "fail"}} {
			alterTopic(c[0], c[1], kafka.AlterConfigOpTypeSet)
			if fix := waitForFindings(t, servers, c[2]+" kafka topic "+topic)[0]; !strings.Contains(fix, c[0]+"=") {
				t.Errorf("%s: got the fix %q", c[0], fix)
			}
			alterTopic(c[0], "", kafka.AlterConfigOpTypeDelete)
			waitForFindings(t, servers)
		}
	})

	testutil.RunStep(t, "the connector", func(t *testing.T) {
		connector, err := servers.NewConnectorClient()
		require.NoError(t, err)
		require.NoError(t, connector.Pause(ctx))
		waitForFindings(t, servers, "fail connect connector")
		executeSQL(t, s.WriteDB, "update freshet.aggregate_types set partitions = 3")
		require.NoError(t, provision.ApplyConnector(ctx, servers, connect.Config{"heartbeat.interval.ms": "0"}))
		if fix := waitForFindings(t, servers, "fail connect settings", "fail kafka topic "+topic)[0]; fix != "freshet connector apply --unset heartbeat.interval.ms" {
			t.Errorf("got the fix %q", fix)
		}
		require.NoError(t, provision.ApplyConnector(ctx, servers, nil, "heartbeat.interval.ms"))
		runMigration(t)
		require.NoError(t, connector.Resume(ctx))
		waitForFindings(t, servers)
	})

	testutil.RunStep(t, "capture", func(t *testing.T) {
		executeSQL(t, s.WriteDB, "select freshet.register_aggregate_type('freshet_rows', 1)")
		fixes := waitForFindings(t, servers, "fail connect capture", "fail kafka topic shop.outbox.event.freshet_rows")
		require.Equal(t, []string{"freshet connector apply", "freshet migrate"}, fixes)
		executeSQL(t, s.WriteDB, "delete from freshet.aggregate_types where name = 'freshet_rows'")
	})

	testutil.RunStep(t, "custom roles and tuning", func(t *testing.T) {
		custom := servers
		for _, db := range []*string{&custom.WriteDB, &custom.ReadDB} {
			executeSQL(t, *db, `create role "Our DBA" login password 'secret'; alter role freshet_monitor rename to custom_monitor; alter role freshet_projector rename to custom_projector`)
			address, err := url.Parse(*db)
			require.NoError(t, err)
			address.User = url.UserPassword("Our DBA", "secret")
			*db = address.String()
		}
		executeSQL(t, s.WriteDB, `create role "Our CDC" login replication password 'secret' in role freshet_debezium; alter role freshet_debezium nologin noreplication`)
		overrides := connect.Config{"database.user": "Our CDC", "database.password": "secret", "poll.interval.ms": "50"}
		require.NoError(t, provision.ApplyConnector(ctx, servers, overrides))
		waitForFindings(t, servers, "skipped write-db grants", "warn connect settings", "skipped read-db grants", "skipped read-db projection-grants")
		waitForFindings(t, custom, "skipped write-db migrations", "skipped write-db aggregate-types", "skipped write-db grants",
			"skipped write-db snapshots", "warn connect settings",
			"skipped read-db migrations", "skipped read-db grants", "skipped read-db projection-grants", "skipped read-db source", "skipped read-db owner-access")
	})

	testutil.RunStep(t, "servers that are down, or cannot replicate", func(t *testing.T) {
		for _, component := range []stack.Component{stack.Connect, stack.Kafka, stack.ReadDB} {
			require.NoError(t, s.KillComponent(component))
		}
		executeSQL(t, s.WriteDB, "alter role freshet_debezium login replication")
		executeSQL(t, s.WriteDB, "select pg_terminate_backend(active_pid, 10000) from pg_replication_slots")
		executeSQL(t, s.WriteDB, "select pg_drop_replication_slot(slot_name) from pg_replication_slots")
		for _, setting := range []string{"wal_level = replica", "max_replication_slots = 0", "max_slot_wal_keep_size = -1"} {
			executeSQL(t, s.WriteDB, "alter system set "+setting)
		}
		require.NoError(t, s.StopComponent(stack.WriteDB))
		require.NoError(t, s.StartComponent(ctx, stack.WriteDB))
		servers.StartCommand = ""
		fixes := waitForFindings(t, servers, "fail write-db wal-level", "fail write-db slot", "warn write-db wal-limit", "skipped write-db grants",
			"fail connect debezium", "fail kafka server", "fail read-db server")
		if !strings.Contains(fixes[1], "max_replication_slots") || fixes[5] != "start Kafka, or correct FRESHET_KAFKA_*" {
			t.Errorf("got the fixes %q", fixes)
		}
	})
}

// waitForFindings polls until the checks that are not OK equal expected, since Kafka and Connect apply changes asynchronously. It
// returns their fixes.
func waitForFindings(t *testing.T, servers provision.Servers, expected ...string) []string {
	t.Helper()
	for deadline := time.Now().Add(testutil.Timeout); ; time.Sleep(100 * time.Millisecond) {
		report, err := doctor.RunChecks(t.Context(), servers)
		require.NoError(t, err)
		var actual, fixes []string
		failureCount := 0
		for _, c := range report.Checks {
			if (c.Fix != "") != (c.Result == doctor.Fail || c.Result == doctor.Warn) {
				t.Errorf("got %+v", c)
			}
			if c.Result == doctor.Fail {
				failureCount++
			}
			if c.Result != doctor.OK {
				actual, fixes = append(actual, string(c.Result)+" "+string(c.Stage)+" "+c.Name), append(fixes, c.Fix)
			}
		}
		if slices.Equal(actual, expected) && failureCount == report.Failures {
			return fixes
		}
		if time.Now().After(deadline) {
			t.Fatalf("got %q\nexpected %q\n%+v", actual, expected, report)
		}
	}
}

func runTransaction(t *testing.T, db string, work func(pgx.Tx) error) {
	t.Helper()
	require.NoError(t, pgx.BeginFunc(t.Context(), openConnection(t, db), work))
}

func executeSQL(t *testing.T, db, statements string) {
	t.Helper()
	_, err := openConnection(t, db).Exec(t.Context(), statements)
	require.NoError(t, err)
}

func openConnection(t *testing.T, db string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), db)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close(context.WithoutCancel(t.Context())) })
	return conn
}
