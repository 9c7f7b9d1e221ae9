package kafkaadmin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/confluentinc/confluent-kafka-go/v2/kafka"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/writedb"
)

const createTimeout = 30 * time.Second

// ListTopicSpecifications lists the topic of each type, in their order, and then the heartbeat topic.
func ListTopicSpecifications(deployment event.Deployment, types []writedb.AggregateType) []kafka.TopicSpecification {
	var specs []kafka.TopicSpecification
	for _, t := range types {
		// Events share their aggregate's key, so compaction would lose some; and the largest must fit.
		config := map[string]string{"cleanup.policy": "delete", "max.message.bytes": "1048588"}
		if t.Name == event.RowsType {
			// The write database keeps captured rows until they are applied. Only a closed segment expires.
			config["retention.ms"], config["segment.ms"] = "3600000", "600000"
		}
		specs = append(specs, kafka.TopicSpecification{Topic: deployment.Topic(t.Name), NumPartitions: t.Partitions, Config: config})
	}
	return append(specs, kafka.TopicSpecification{
		Topic: deployment.HeartbeatTopic(), NumPartitions: 1,
		Config: map[string]string{"retention.ms": "3600000"},
	})
}

// CreateTopics creates the missing topics, and returns types with their topics' actual partition counts.
func (a *Admin) CreateTopics(ctx context.Context, types []writedb.AggregateType) ([]writedb.AggregateType, error) {
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	types = slices.Clone(types)
	for i, topic := range ListTopicSpecifications(a.deployment, types) {
		partitionCount, err := createTopic(ctx, a.AdminClient, topic)
		if err != nil {
			return nil, fmt.Errorf("create topic %s: %w", topic.Topic, a.AddLastError(err))
		}
		if i < len(types) {
			types[i].Partitions = partitionCount
		}
	}
	return types, nil
}

// createTopic describes topic first, so that an existing topic needs no Create permission. It then polls until the broker reports
// the new topic.
func createTopic(ctx context.Context, admin *kafka.AdminClient, topic kafka.TopicSpecification) (partitionCount int, err error) {
	partitionCount, err = backoff.Retry(ctx, func() (int, error) {
		described, err := admin.DescribeTopics(ctx, kafka.NewTopicCollectionOfTopicNames([]string{topic.Topic}))
		if err != nil {
			return 0, backoff.Permanent(err)
		}
		description := described.TopicDescriptions[0]
		if code := description.Error.Code(); code == kafka.ErrNoError {
			return len(description.Partitions), nil
		} else if code != kafka.ErrUnknownTopicOrPart {
			return 0, backoff.Permanent(description.Error)
		}
		created, err := admin.CreateTopics(ctx, []kafka.TopicSpecification{topic})
		if err != nil {
			return 0, backoff.Permanent(err)
		}
		if code := created[0].Error.Code(); code != kafka.ErrNoError && code != kafka.ErrTopicAlreadyExists {
			return 0, backoff.Permanent(created[0].Error)
		}
		return 0, description.Error
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)))
	return partitionCount, backoff.LastError(err)
}

// AddPartitions increases the partition count of t's topic to t.Partitions.
func (a *Admin) AddPartitions(ctx context.Context, t writedb.AggregateType) error {
	results, err := a.CreatePartitions(ctx, []kafka.PartitionsSpecification{{Topic: a.deployment.Topic(t.Name), IncreaseTo: t.Partitions}})
	if err == nil && results[0].Error.Code() != kafka.ErrNoError {
		return results[0].Error
	}
	return err
}
