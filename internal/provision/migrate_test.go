package provision_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/connect"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/test/testutil"
)

// TestMigrateProvisionsEmptyServers runs its steps in order on one stack; each depends on the previous ones.
func TestMigrateProvisionsEmptyServers(t *testing.T) {
	ctx := t.Context()
	s, err := stack.StartStack(ctx, stack.Options{
		Dir: t.TempDir(), Name: "shop", FreePorts: true,
		Only: []stack.Component{stack.WriteDB, stack.ReadDB, stack.Kafka, stack.Connect},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.StopAllComponents()) })
	servers := s.GetServers()
	connector, err := servers.NewConnectorClient()
	require.NoError(t, err)
	db := openConnection(t, s.WriteDB)

	testutil.RunStep(t, "an invalid plan", func(t *testing.T) {
		_, err := provision.MigrateDeployment(ctx, servers, provision.Plan{Aggregates: []string{"no good"}})
		assertErrorContains(t, err, `"no good"`, "--partitions")
		if _, err := connector.Status(ctx); !errors.Is(err, connect.ErrNoConnector) {
			t.Errorf("status: got %v, expected ErrNoConnector", err)
		}
	})

	testutil.RunStep(t, "concurrent and repeated migrations", func(t *testing.T) {
		types, err := provision.MigrateDeployment(ctx, servers, provision.Plan{Partitions: 4})
		require.NoError(t, err)
		require.Equal(t, []writedb.AggregateType{{Name: event.RowsType, Partitions: 1}}, types)
		var group errgroup.Group
		for range 2 {
			group.Go(func() error {
				_, err := provision.MigrateDeployment(ctx, servers, provision.Plan{Aggregates: []string{"ticket"}, Partitions: 3})
				return err
			})
		}
		require.NoError(t, group.Wait())
		types, err = provision.MigrateDeployment(ctx, servers, provision.Plan{Aggregates: []string{"user", "ticket"}, Partitions: 1})
		require.NoError(t, err)
		if diff := cmp.Diff([]writedb.AggregateType{{Name: "ticket", Partitions: 3}, {Name: "user", Partitions: 1}}, types); diff != "" {
			t.Error(diff)
		}
	})

	topic := subscribeToTopic(t, s.Kafka, "shop.outbox.event.ticket")
	const id, traceparent = "0199aaaa-0000-7000-8000-000000000001", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	insertEvent := func(t *testing.T, key, payload string) {
		executeSQL(t, db, `insert into outbox (id, aggregatetype, aggregateid, type, payload, traceparent)
			values ($1, 'ticket', $2, 'Opened', $3, $4)`, id, key, payload, traceparent)
	}

	testutil.RunStep(t, "a row arrives byte for byte", func(t *testing.T) {
		payload := `{"b": 1.50,  "a":"é\u00e9` + strings.Repeat("x", 999_000) + `"}`
		insertEvent(t, "ticket-é", payload)
		record := topic.waitForRecord(t, "ticket-é")
		if string(record.Value) != payload {
			t.Errorf("the value starts with %.40q", record.Value)
		}
		expected := []kafka.Header{{Key: "id", Value: []byte(id)}, {Key: "traceparent", Value: []byte(traceparent)}}
		if diff := cmp.Diff(expected, record.Headers); diff != "" {
			t.Error(diff)
		}
	})

	testutil.RunStep(t, "heartbeat records reach every partition", func(t *testing.T) {
		for seenPartitions := map[int32]bool{}; len(seenPartitions) < 3; {
			seenPartitions[topic.waitForRecord(t, "freshet.Mark").TopicPartition.Partition] = true
		}
	})

	testutil.RunStep(t, "captured rows and markers share partition 0, with overridden transforms", func(t *testing.T) {
		overrides := connect.Config{"transforms": "outbox,drop", "transforms.drop.type": "org.apache.kafka.connect.transforms.DropHeaders", "transforms.drop.headers": "id"}
		admin, err := kafkaadmin.NewAdmin(servers.Kafka, servers.Name)
		require.NoError(t, err)
		defer admin.Close()
		require.NoError(t, admin.AddPartitions(ctx, writedb.AggregateType{Name: event.RowsType, Partitions: 7}))
		_, err = provision.MigrateDeployment(ctx, servers, provision.Plan{Partitions: 4, SQLProjections: true, Connector: connect.Config{"topic.delimiter": "_"}})
		assertErrorContains(t, err, "--unset topic.delimiter")
		_, err = provision.MigrateDeployment(ctx, servers, provision.Plan{Partitions: 4, SQLProjections: true, Connector: overrides})
		require.NoError(t, err)
		require.NoError(t, provision.ApplyConnector(ctx, servers, nil))

		const key, payload = "rows-al6cqfr", "1 {\"a\":  1.50}\n+(é,\"\\\")"
		executeSQL(t, db, `insert into freshet.captured_rows (payload) values ($1), ($1)`, payload)
		rowsTopic := subscribeToTopic(t, s.Kafka, s.Name.Topic(event.RowsType))
		var values []string
		for len(values) == 0 || !strings.Contains(values[len(values)-1], "data_collection=freshet.captured_rows,event_count=2") {
			record := rowsTopic.waitForRecord(t, key)
			require.Zero(t, record.TopicPartition.Partition)
			require.Empty(t, record.Headers)
			values = append(values, string(record.Value))
		}
		require.Contains(t, values[len(values)-4], "status=BEGIN")
		require.Equal(t, []string{payload, payload}, values[len(values)-3:len(values)-1])

		require.NoError(t, provision.ReconcileCapture(ctx, servers))
		config, err := connector.Config(ctx)
		require.NoError(t, err)
		require.Subset(t, config, overrides)
		require.NotContains(t, config, "provide.transaction.metadata")
		require.NoError(t, provision.ApplyConnector(ctx, servers, nil, "transforms", "transforms.drop.type", "transforms.drop.headers"))
	})

	testutil.RunStep(t, "a missing or conflicting FRESHET_NAME changes nothing", func(t *testing.T) {
		plan, unnamed, swapped := provision.Plan{Aggregates: []string{"ticket"}, Partitions: 3}, servers, servers
		unnamed.Name = ""
		_, err := provision.MigrateDeployment(ctx, unnamed, plan)
		assertErrorContains(t, err, `FRESHET_NAME is ""`, `migrated as "shop"`)
		assertErrorContains(t, provision.ApplyConnector(ctx, unnamed, nil), `migrated as "shop"`)

		swapped.WriteDB, swapped.ReadDB = servers.ReadDB, servers.WriteDB
		_, err = provision.MigrateDeployment(ctx, swapped, plan)
		assertErrorContains(t, err, "the connector shop-freshet-outbox reads", "its own FRESHET_NAME")
		executeSQL(t, openConnection(t, s.ReadDB), `create table public.outbox (); drop table public.outbox`)
	})

	testutil.RunStep(t, "a paused connector stays paused after a migration", func(t *testing.T) {
		require.NoError(t, connector.Pause(ctx))
		insertEvent(t, "while paused", "{}")
		_, err := provision.MigrateDeployment(ctx, servers, provision.Plan{Partitions: 4})
		require.NoError(t, err)
		if status, err := connector.Status(ctx); err != nil || status.State != connect.Paused {
			t.Errorf("got %v, %v; expected it paused", status, err)
		}
		if topic.findRecord(t, "while paused", time.Second) != nil {
			t.Error("a paused connector sent an event")
		}
		require.NoError(t, connector.Resume(ctx))
		topic.waitForRecord(t, "while paused")
	})

	testutil.RunStep(t, "invalid settings are reported and not applied", func(t *testing.T) {
		assertErrorContains(t, provision.ApplyConnector(ctx, servers, connect.Config{"snapshot.mode": "sometimes"}), "snapshot.mode:")
		require.NoError(t, connector.Restart(ctx))
		insertEvent(t, "after restart", "{}")
		topic.waitForRecord(t, "after restart")
	})

	testutil.RunStep(t, "reset skips a deleted row that fails the task", func(t *testing.T) {
		executeSQL(t, db, `alter table outbox drop constraint outbox_payload_size`)
		insertEvent(t, "too large", strings.Repeat("x", 2<<20))
		var status connect.Status
		for deadline := time.Now().Add(time.Minute); status.State != connect.Failed && time.Now().Before(deadline); {
			time.Sleep(100 * time.Millisecond)
			status, err = connector.Status(ctx)
			require.NoError(t, err)
		}
		if !strings.Contains(status.Cause, "RecordTooLargeException") {
			t.Fatalf("got %v, expected a failure with its cause", status)
		}
		executeSQL(t, db, `delete from outbox where aggregateid = 'too large'`)
		require.NoError(t, provision.ResetConnector(ctx, servers))
		topic.waitForRecord(t, "while paused")
	})

	testutil.RunStep(t, "Connect does not expose the password", func(t *testing.T) {
		password := readDebeziumPassword(t, s)
		path := s.ConnectURL + "/connectors/" + s.Name.Connector()
		for _, url := range []string{path, path + "/config", path + "/tasks", path + "/status", s.ConnectURL + "/connectors?expand=info"} {
			if body := fetchBody(t, url); strings.Contains(body, password) {
				t.Errorf("%s shows the password", url)
			}
		}
		log, err := os.ReadFile(s.GetLogPath(stack.Connect))
		require.NoError(t, err)
		if strings.Contains(string(log), password) {
			t.Error("the log shows the password")
		}
	})

	testutil.RunStep(t, "the printed script equals a migration", func(t *testing.T) {
		script, err := provision.NewScript(servers, provision.Plan{Aggregates: []string{"ticket"}, Partitions: 3})
		require.NoError(t, err)
		var printed, applied connect.Config
		require.NoError(t, json.Unmarshal([]byte(script.Connector), &printed))
		require.NoError(t, json.Unmarshal([]byte(fetchBody(t, s.ConnectURL+"/connectors/"+s.Name.Connector()+"/config")), &applied))
		if diff := cmp.Diff(applied, printed); diff != "" {
			t.Error(diff)
		}

		executeSQL(t, db, `drop schema freshet cascade; drop table outbox; drop publication freshet_outbox`)
		executeSQL(t, db, script.WriteDB)
		executeSQL(t, openConnection(t, s.ReadDB), `drop schema freshet cascade;`+script.ReadDB)
		types, err := provision.MigrateDeployment(ctx, servers, provision.Plan{Partitions: 4})
		require.NoError(t, err)
		if diff := cmp.Diff([]writedb.AggregateType{{Name: "ticket", Partitions: 3}}, types); diff != "" {
			t.Error(diff)
		}
	})
}

func readDebeziumPassword(t *testing.T, s *stack.Stack) string {
	t.Helper()
	processFile, err := os.ReadFile(filepath.Join(s.Dir, "run", "connect.process.json"))
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(processFile), connect.PasswordVariable+"=")
	password, _, _ := strings.Cut(rest, `"`)
	if len(password) < 16 {
		t.Fatalf("found no password in %s", processFile)
	}
	return password
}

type topicReader struct{ *kafka.Consumer }

func subscribeToTopic(t *testing.T, broker, topic string) topicReader {
	t.Helper()
	consumer, err := kafka.NewConsumer(&kafka.ConfigMap{"bootstrap.servers": broker, "group.id": topic, "auto.offset.reset": "earliest"})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, consumer.Close()) })
	require.NoError(t, consumer.Subscribe(topic, nil))
	return topicReader{consumer}
}

// findRecord consumes up to the next record with key. It returns nil after timeout.
func (r topicReader) findRecord(t *testing.T, key string, timeout time.Duration) *kafka.Message {
	t.Helper()
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		if record, ok := r.Poll(100).(*kafka.Message); ok && string(record.Key) == key {
			return record
		}
	}
	return nil
}

func (r topicReader) waitForRecord(t *testing.T, key string) *kafka.Message {
	t.Helper()
	record := r.findRecord(t, key, time.Minute)
	if record == nil {
		t.Fatalf("no record with the key %q arrived", key)
	}
	return record
}

func openConnection(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	db, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close(context.WithoutCancel(t.Context())) })
	return db
}

func executeSQL(t *testing.T, db *pgx.Conn, sql string, args ...any) {
	t.Helper()
	_, err := db.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

func fetchBody(t *testing.T, url string) string {
	t.Helper()
	resp, err := http.Get(url)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	if resp.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s %s", url, resp.Status, body)
	}
	return string(body)
}

func assertErrorContains(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, expected an error with %q", err, phrase)
		}
	}
}
