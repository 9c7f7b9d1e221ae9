package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

func TestRandomLifecyclesMatchModel(t *testing.T) {
	f := newFixture(t)
	f.runLifecycles(300)
	f.waitForConvergence()

	// These events reach Kafka shuffled and duplicated, before Debezium publishes them.
	resume := f.pauseConnector(t)
	f.runLifecycles(300)
	random, rows := rand.New(rand.NewPCG(*seed, 0)), f.listOutboxRows()
	for range len(rows) / 2 {
		rows = append(rows, rows[random.IntN(len(rows))])
	}
	random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	for chunk := range slices.Chunk(rows, len(rows)/8) {
		f.produceRecords(t, chunk...)
	}
	f.waitForConvergence()
	resume()
	f.checkAfterDrain()

	hasLine := func(o *order, matches func(orderLine) bool) bool { return slices.ContainsFunc(o.Lines, matches) }
	hasLineName := func(o *order, chunk string) bool {
		return hasLine(o, func(l orderLine) bool { return strings.Contains(strings.ToLower(l.Name), chunk) })
	}
	boundary := time.Date(2030, 1, 2, 0, 30, 0, 0, time.UTC)
	filters := map[string]func(*order) bool{
		"&customerId=customer%2F2":          func(o *order) bool { return o.CustomerID != nil && *o.CustomerID == "customer/2" },
		"&status=paid":                      func(o *order) bool { return o.Status == "paid" },
		"&sku=sku1":                         func(o *order) bool { return hasLine(o, func(l orderLine) bool { return l.SKU == "sku1" }) },
		"&q=CREME+r%C3%A9d":                 func(o *order) bool { return hasLineName(o, "crème") && hasLineName(o, "red") },
		"&from=2030-01-02T01:30:00%2B01:00": func(o *order) bool { return !o.PlacedAt.Before(boundary) },
		"&to=2030-01-03":                    func(o *order) bool { return o.PlacedAt.Before(time.Date(2030, 1, 3, 0, 0, 0, 0, time.UTC)) },
	}
	names := slices.Sorted(maps.Keys(filters))
	for subset := range 1 << len(names) {
		var chosen []string
		for i, name := range names {
			if subset>>i&1 == 1 {
				chosen = append(chosen, name)
			}
		}
		require.NoError(t, f.compareList("&limit=7"+strings.Join(chosen, ""), func(o *order) bool {
			return !slices.ContainsFunc(chosen, func(name string) bool { return !filters[name](o) })
		}))
	}
}

func TestProjectorParksOutOfOrderVersions(t *testing.T) {
	f := newFixture(t)
	resume := f.pauseConnector(t)
	for _, c := range []command{
		newPlaceCommand(f.newOrder("a")), newStatusCommand(f.formatID("a"), "paid"), newStatusCommand(f.formatID("a"), "shipped"), newStatusCommand(f.formatID("a"), "delivered"),
		newPlaceCommand(f.newOrder("b")), newStatusCommand(f.formatID("b"), "cancelled"),
	} {
		f.sendCommand(c)
	}
	rows := f.listOutboxRows()
	a, b := rows[:4], rows[4:]

	f.produceRecords(t, a[0], a[2], b[1])
	f.waitForParked("a 3 gap, b 2 gap")
	var actual order
	require.NoError(t, f.sendQuery(formatOrderPath(f.formatID("a"))).decodeJSON(&actual))
	if actual.Version != 1 {
		t.Errorf("with version 2 missing, the order is at version %d", actual.Version)
	}
	f.produceRecords(t, a[1], a[1], a[3], b[0])
	f.waitForConvergence()
	resume()
	f.checkAfterDrain()
}

func TestRedeliveryIsIdempotent(t *testing.T) {
	f := newFixture(t)
	f.discardDeadLettersOnCleanup() // the invalid records of other tests are redelivered too
	projectors := []stack.Component{stack.Projector, secondProjector}

	// Offsets are committed to Kafka once per second, so a kill under load falls between the database commit and Kafka's.
	stop := f.startTraffic()
	time.Sleep(1500 * time.Millisecond)
	f.stopComponents(t, f.KillComponent, projectors...)()
	stop()
	f.waitForConvergence()

	for _, inboxStatement := range []string{"select", "delete from " + f.getServingGeneration(t) + ".inbox_messages"} {
		start := f.stopComponents(t, f.StopComponent, projectors...)
		execSQL(t, f.readDB, "update freshet.checkpoints set next_offset = 0; "+inboxStatement)
		start()
		f.checkAfterDrain()
	}
}

func TestCommittedOffsetsReachCheckpoints(t *testing.T) {
	f := newFixture(t)
	f.runLifecycles(20)
	f.waitForConvergence()
	checkpointSum := queryScalar[int64](t, f.readDB, `select sum(next_offset) from freshet.checkpoints join freshet.generations g on g.id = generation where state = 'serving'`)
	group, admin := "freshet-"+queryScalar[string](t, f.readDB, `select schema_name from freshet.generations where state = 'serving'`), f.newKafkaAdmin(t)
	testutil.WaitUntil(t, func() error {
		listed, err := admin.ListConsumerGroupOffsets(t.Context(), []kafka.ConsumerGroupTopicPartitions{{Group: group}})
		if err != nil {
			return err
		}
		var committed int64
		for _, partition := range listed.ConsumerGroupsTopicPartitions[0].Partitions {
			committed += int64(partition.Offset)
		}
		if committed < checkpointSum {
			return fmt.Errorf("Kafka has the offsets %d, and the checkpoints were at %d", committed, checkpointSum)
		}
		return nil
	})
}

func TestTwoProjectorsUpdateSameSumsWithoutDeadlock(t *testing.T) {
	f := newFixture(t)
	const deadlocks = `select deadlocks from pg_stat_database where datname = current_database()`
	before := queryScalar[int](t, f.readDB, deadlocks)

	// Locking the checkpoints accumulates a backlog while both projectors keep their partitions.
	lockTx, err := f.readDB.Begin(t.Context())
	require.NoError(t, err)
	_, err = lockTx.Exec(t.Context(), `select from freshet.checkpoints order by aggregate_type, partition for update`)
	require.NoError(t, err)
	appliedBefore := f.getAppliedCounts()
	f.runLifecycles(4000)
	require.NoError(t, lockTx.Rollback(t.Context()))
	f.waitForConvergence()

	for i, applied := range f.getAppliedCounts() {
		if applied == appliedBefore[i] {
			t.Errorf("projector %d applied nothing", i+1)
		}
	}
	f.stopComponents(t, f.StopComponent, stack.Projector, secondProjector)() // a backend flushes its deadlock count when it exits
	if after := queryScalar[int](t, f.readDB, deadlocks); after != before {
		t.Errorf("%d deadlocks", after-before)
	}
}

func TestRecordsMatchDocumentedFormat(t *testing.T) {
	f := newFixture(t)
	const traceparent = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-00"
	consumer, err := kafka.NewConsumer(&kafka.ConfigMap{"bootstrap.servers": f.Kafka, "group.id": t.Name()})
	require.NoError(t, err)
	defer consumer.Close()
	var ends []kafka.TopicPartition
	for partition := range int32(4) {
		_, end, err := consumer.QueryWatermarkOffsets(orderTopic, partition, int(testutil.Timeout.Milliseconds()))
		require.NoError(t, err)
		ends = append(ends, kafka.TopicPartition{Topic: new(orderTopic), Partition: partition, Offset: kafka.Offset(end)})
	}
	require.NoError(t, consumer.Assign(ends))
	c := newPlaceCommand(f.newOrder("é"))
	c.headers = []string{"traceparent", traceparent}
	f.sendCommand(c)

	var message *kafka.Message
	for message == nil || string(message.Key) != f.formatID("é") {
		message, err = consumer.ReadMessage(testutil.Timeout)
		require.NoError(t, err)
	}
	var value map[string]any
	require.NoError(t, json.Unmarshal(message.Value, &value))
	if fields := strings.Join(slices.Sorted(maps.Keys(value)), " "); fields != "aggregateId data eventId occurredAt schemaVersion sourceId type version" ||
		value["aggregateId"] != f.formatID("é") || value["type"] != "OrderPlaced" || value["version"] != 1.0 {
		t.Errorf("got the value %s", message.Value)
	}
	if h := message.Headers; len(h) != 2 || h[0].Key != "id" || string(h[0].Value) != value["eventId"] ||
		h[1].Key != "traceparent" || !strings.HasPrefix(string(h[1].Value), traceparent[:36]) {
		t.Errorf("got the headers %v", h)
	}
}

func TestConnectorIgnoresLogicalDecodingMessages(t *testing.T) {
	f := newFixture(t)
	execSQL(t, f.writeDB, `select pg_logical_emit_message(true, 'other-program', 'a'), pg_logical_emit_message(false, '', 'b')`)
	f.placeOrder("a")
	f.waitForConvergence()
}
