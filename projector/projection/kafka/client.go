package kafka

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"

	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/projector/internal/apply"
)

// With so many records waiting, the library pauses before it fetches again. Otherwise it would fetch each write to the
// broker by itself while a batch is being written, which takes a third of the broker's time.
const (
	prefetchedRecords = 64
	fetchBackoff      = 10 * time.Millisecond
)

// client is the runner's connection to Kafka.
type client struct {
	config Config
	admin  *kafkaadmin.Admin
}

func (c client) newConsumer(group string) (*kafka.Consumer, error) {
	config := kafkaadmin.BuildConfig(c.config.Settings, kafka.ConfigMap{
		"session.timeout.ms":                 6000, // how long a killed projector's partitions are not consumed
		"heartbeat.interval.ms":              500,
		"auto.commit.interval.ms":            1000,
		"queued.min.messages":                prefetchedRecords,
		"fetch.queue.backoff.ms":             int(fetchBackoff.Milliseconds()),
		"fetch.error.backoff.ms":             100,
		"queued.max.messages.kbytes":         16 << 10,
		"topic.metadata.refresh.interval.ms": 10_000,
	})
	// The session relies on these, whatever the settings say.
	config["group.id"] = group
	config["group.protocol"] = "classic"
	config["partition.assignment.strategy"] = "roundrobin"
	config["enable.auto.commit"] = true
	config["enable.auto.offset.store"] = false
	config["auto.offset.reset"] = "earliest" // the audit sends again what has expired

	consumer, err := kafka.NewConsumer(&config)
	if err != nil {
		return nil, err
	}
	go kafkaadmin.ForwardLogs(consumer.Logs())
	return consumer, nil
}

func (c client) ReadOffsets(ctx context.Context, aggregateTypes []string) ([]topic.Offsets, error) {
	offsets, err := c.admin.ReadOffsets(ctx, aggregateTypes)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", apply.ErrKafka, err)
	}
	for _, t := range offsets {
		err = cmp.Or(err, c.checkTopicExists(t.Metadata))
	}
	return offsets, err
}

func (c client) readMetadata(ctx context.Context, aggregateTypes []string) ([]topic.Metadata, error) {
	topics, err := c.admin.ReadMetadata(ctx, aggregateTypes)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", apply.ErrKafka, err)
	}
	for _, t := range topics {
		err = cmp.Or(err, c.checkTopicExists(t))
	}
	return topics, err
}

func (c client) checkTopicExists(t topic.Metadata) error {
	if t.PartitionCount > 0 {
		return nil
	}
	return fmt.Errorf("%w has no topic %s; freshet migrate --aggregate %s creates it", apply.ErrKafka, c.config.Deployment.Topic(t.AggregateType), t.AggregateType)
}
