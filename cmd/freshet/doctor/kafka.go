package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"

	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/monitor"
)

const (
	// With a lower retention, an ordinary outage of the projectors causes a resend.
	minRetention = time.Hour
	// Nothing reads captured rows again once they are applied.
	maxRowsRetention = 24 * time.Hour
	// The outbox's maximum payload size, plus the key and the headers.
	maxRecordBytes = 1_001_000
)

func (c *checker) checkKafka(ctx context.Context) {
	if !c.runCheck(ctx, monitor.Kafka, "server", func(ctx context.Context) finding {
		if err := c.pipeline.Kafka.PingBroker(ctx); err != nil {
			return c.newUnreachableFailure(monitor.Kafka, err)
		}
		return newSuccess("a broker answers")
	}) {
		return
	}
	for _, topic := range kafkaadmin.ListTopicSpecifications(c.pipeline.Name, c.aggregateTypes) {
		c.runCheck(ctx, monitor.Kafka, "topic "+topic.Topic, func(ctx context.Context) finding { return c.checkTopic(ctx, topic) })
	}
}

func (c *checker) checkTopic(ctx context.Context, expected kafka.TopicSpecification) finding {
	described, err := c.pipeline.Kafka.DescribeTopics(ctx, kafka.NewTopicCollectionOfTopicNames([]string{expected.Topic}))
	if err != nil {
		return classifyError(c.pipeline.Kafka.AddLastError(err))
	}
	topic := described.TopicDescriptions[0]
	switch partitionCount := len(topic.Partitions); {
	case topic.Error.Code() == kafka.ErrUnknownTopicOrPart:
		return newFailure("freshet migrate", "it does not exist, which blocks the connector")
	case topic.Error.Code() != kafka.ErrNoError:
		return classifyKafkaError(topic.Error)
	case partitionCount < expected.NumPartitions:
		return newFailure("freshet migrate", "it has %d partitions, and heartbeat records are sent to %d", partitionCount, expected.NumPartitions)
	case expected.Config["cleanup.policy"] == "": // Debezium's heartbeat topic has no consumer
		return newSuccess("it exists")
	}

	configs, err := c.pipeline.Kafka.DescribeConfigs(ctx, []kafka.ConfigResource{{Type: kafka.ResourceTopic, Name: expected.Topic}})
	if err != nil {
		return classifyError(c.pipeline.Kafka.AddLastError(err))
	}
	if configs[0].Error.Code() != kafka.ErrNoError {
		return classifyKafkaError(configs[0].Error)
	}
	return checkTopicSettings(expected, configs[0].Config)
}

func classifyKafkaError(err kafka.Error) finding {
	if err.Code() == kafka.ErrTopicAuthorizationFailed {
		return newSkippedCheck("this user may not describe it")
	}
	return classifyError(err)
}

// checkTopicSettings skips the settings that the broker does not report.
func checkTopicSettings(expected kafka.TopicSpecification, actual map[string]kafka.ConfigEntryResult) finding {
	formatFix := func(name, value string) string {
		return fmt.Sprintf("kafka-configs.sh --bootstrap-server BROKER --alter --topic %s --add-config %s=%s", expected.Topic, name, value)
	}
	isBelow := func(name string, minimum int64) bool {
		value, err := strconv.ParseInt(actual[name].Value, 10, 64)
		return err == nil && value >= 0 && value < minimum
	}
	const policy, maxBytes, retentionTime, retentionBytes = "cleanup.policy", "max.message.bytes", "retention.ms", "retention.bytes"
	switch {
	case actual[policy].Value != "" && actual[policy].Value != expected.Config[policy]:
		return newFailure(formatFix(policy, expected.Config[policy]), "%s is %s, which drops all but an aggregate's last event", policy, actual[policy].Value)
	case isBelow(maxBytes, maxRecordBytes):
		return newFailure(formatFix(maxBytes, expected.Config[maxBytes]), "%s is %s, so a large event would stop the connector", maxBytes, actual[maxBytes].Value)
	case isBelow(retentionTime, minRetention.Milliseconds()):
		return newWarning(formatFix(retentionTime, cmp.Or(expected.Config[retentionTime], "604800000")), "%s is %s, so events expire during a short outage and must be sent again", retentionTime, actual[retentionTime].Value)
	}
	if expected.Config[retentionTime] != "" {
		for _, name := range []string{retentionTime, "segment.ms"} {
			if value := actual[name].Value; value != "" && !isBelow(name, maxRowsRetention.Milliseconds()+1) {
				return newWarning(formatFix(name, expected.Config[name]), "%s is %s, so captured rows stay in Kafka for over a day", name, value)
			}
		}
	}
	return newSuccess("%s is %s, and %s %s", retentionTime, actual[retentionTime].Value, retentionBytes, actual[retentionBytes].Value)
}
