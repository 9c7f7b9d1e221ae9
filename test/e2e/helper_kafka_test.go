package e2e

import (
	"fmt"
	"testing"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/testutil"
)

const orderTopic = "outbox.event.order"

// outboxRow holds the outbox columns from which Debezium builds a record.
type outboxRow struct {
	ID, Key string
	Value   []byte
}

// listOutboxRows returns the fixture's outbox rows, sorted by aggregate id and version.
func (f *fixture) listOutboxRows() []outboxRow {
	f.t.Helper()
	rows, _ := f.writeDB.Query(f.t.Context(),
		`select id::text, aggregateid, payload from outbox where starts_with(aggregateid, $1) order by aggregateid, version`, f.formatID(""))
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[outboxRow])
	require.NoError(f.t, err)
	return all
}

// produceRecords writes rows directly to orderTopic, with the same partitioner as Debezium.
func (p *pipeline) produceRecords(t *testing.T, rows ...outboxRow) {
	t.Helper()
	p.produceToTopic(t, orderTopic, rows...)
}

func (p *pipeline) produceToTopic(t *testing.T, topic string, rows ...outboxRow) {
	t.Helper()
	producer, err := kafka.NewProducer(&kafka.ConfigMap{"bootstrap.servers": p.Kafka, "partitioner": "murmur2_random", "enable.idempotence": true})
	require.NoError(t, err)
	defer producer.Close()
	reports := make(chan kafka.Event, len(rows))
	for _, row := range rows {
		message := &kafka.Message{TopicPartition: kafka.TopicPartition{Topic: &topic, Partition: kafka.PartitionAny}, Value: row.Value}
		if row.Key != "" {
			message.Key, message.Headers = []byte(row.Key), []kafka.Header{{Key: "id", Value: []byte(row.ID)}}
		}
		require.NoError(t, producer.Produce(message, reports))
	}
	for range rows {
		require.NoError(t, (<-reports).(*kafka.Message).TopicPartition.Error)
	}
}

func (p *pipeline) newKafkaAdmin(t *testing.T) *kafka.AdminClient {
	t.Helper()
	admin, err := kafka.NewAdminClient(&kafka.ConfigMap{"bootstrap.servers": p.Kafka, "log_level": 0})
	require.NoError(t, err)
	t.Cleanup(admin.Close)
	return admin
}

// waitForTwoConsumers waits until the consumer group is stable and includes both projectors.
func (f *fixture) waitForTwoConsumers() {
	f.t.Helper()
	admin := f.newKafkaAdmin(f.t)
	testutil.WaitUntil(f.t, func() error {
		described, err := admin.DescribeConsumerGroups(f.t.Context(), []string{f.Name.Group(f.getServingGeneration(f.t))})
		if err != nil {
			return err
		}
		if group := described.ConsumerGroupDescriptions[0]; group.State != kafka.ConsumerGroupStateStable || len(group.Members) != 2 {
			return fmt.Errorf("the group is %v, with %d members", group.State, len(group.Members))
		}
		return nil
	})
}

func requireTopicResults(t *testing.T, results []kafka.TopicResult, err error) {
	t.Helper()
	require.NoError(t, err)
	for _, result := range results {
		if result.Error.Code() != kafka.ErrNoError {
			t.Fatal(result)
		}
	}
}

func (p *pipeline) countPartitions(t *testing.T, topic string) int {
	t.Helper()
	metadata, err := p.newKafkaAdmin(t).GetMetadata(&topic, false, int(testutil.Timeout.Milliseconds()))
	require.NoError(t, err)
	return len(metadata.Topics[topic].Partitions)
}

// deleteAllRecords simulates the expiry of every record in topic.
func (p *pipeline) deleteAllRecords(t *testing.T, topic string) {
	t.Helper()
	var ends []kafka.TopicPartition
	for partition := range int32(p.countPartitions(t, topic)) {
		ends = append(ends, kafka.TopicPartition{Topic: &topic, Partition: partition, Offset: kafka.OffsetEnd})
	}
	expired, err := p.newKafkaAdmin(t).DeleteRecords(t.Context(), ends)
	require.NoError(t, err)
	for _, result := range expired.DeleteRecordsResults {
		require.NoError(t, result.TopicPartition.Error)
	}
}

func (p *pipeline) deleteTopic(t *testing.T, name string) {
	t.Helper()
	results, err := p.newKafkaAdmin(t).DeleteTopics(t.Context(), []string{name})
	requireTopicResults(t, results, err)
}

func (p *pipeline) recreateTopic(t *testing.T, topic string, partitions int) {
	t.Helper()
	p.deleteTopic(t, topic)
	results, err := p.newKafkaAdmin(t).CreateTopics(t.Context(), []kafka.TopicSpecification{{Topic: topic, NumPartitions: partitions}})
	requireTopicResults(t, results, err)
}

func (p *pipeline) addPartitions(t *testing.T, addedCount int) {
	t.Helper()
	results, err := p.newKafkaAdmin(t).CreatePartitions(t.Context(), []kafka.PartitionsSpecification{{Topic: orderTopic, IncreaseTo: p.countPartitions(t, orderTopic) + addedCount}})
	requireTopicResults(t, results, err)
}

// configureTopic sets orderTopic's configuration to settings, which alternates names and values. Others are reset.
func (p *pipeline) configureTopic(t *testing.T, settings ...string) {
	t.Helper()
	resource := kafka.ConfigResource{Type: kafka.ResourceTopic, Name: orderTopic}
	for i := 0; i < len(settings); i += 2 {
		resource.Config = append(resource.Config, kafka.ConfigEntry{Name: settings[i], Value: settings[i+1]})
	}
	results, err := p.newKafkaAdmin(t).AlterConfigs(t.Context(), []kafka.ConfigResource{resource})
	require.NoError(t, err)
	if results[0].Error.Code() != kafka.ErrNoError {
		t.Fatal(results[0].Error)
	}
}
