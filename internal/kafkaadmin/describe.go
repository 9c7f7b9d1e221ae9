package kafkaadmin

import (
	"context"
	"fmt"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"

	"freshet.test/freshet/internal/topic"
)

// HeartbeatType denotes Debezium's heartbeat topic in a list of aggregate types. No aggregate type has this name. Its
// [topic.Metadata] is the zero value if the user may not describe it.
const HeartbeatType = "-heartbeat"

func (a *Admin) getTopicName(aggregateType string) string {
	if aggregateType == HeartbeatType {
		return a.deployment.HeartbeatTopic()
	}
	return a.deployment.Topic(aggregateType)
}

// ReadMetadata describes the topics of aggregateTypes, in the same order.
func (a *Admin) ReadMetadata(ctx context.Context, aggregateTypes []string) ([]topic.Metadata, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	names := make([]string, len(aggregateTypes))
	for i, aggregateType := range aggregateTypes {
		names[i] = a.getTopicName(aggregateType)
	}
	described, err := a.DescribeTopics(ctx, kafka.NewTopicCollectionOfTopicNames(names))
	if err != nil {
		return nil, a.AddLastError(err)
	}
	a.lastError.Store(nil)
	topics := make([]topic.Metadata, len(names))
	for i, t := range described.TopicDescriptions {
		// Only the diagnosis uses the heartbeat topic, so a user who may not describe it can still see the others.
		isUnauthorized := aggregateTypes[i] == HeartbeatType && t.Error.Code() == kafka.ErrTopicAuthorizationFailed
		if code := t.Error.Code(); code != kafka.ErrNoError && code != kafka.ErrUnknownTopicOrPart && !isUnauthorized {
			return nil, fmt.Errorf("topic %s: %w", t.Name, t.Error)
		}
		topics[i] = topic.Metadata{AggregateType: aggregateTypes[i], ID: t.TopicID.String(), PartitionCount: len(t.Partitions)}
		if isUnauthorized {
			topics[i] = topic.Metadata{}
		}
	}
	return topics, nil
}

// ReadOffsets describes the topics of aggregateTypes with their offsets, in the same order.
func (a *Admin) ReadOffsets(ctx context.Context, aggregateTypes []string) ([]topic.Offsets, error) {
	topics, err := a.ReadMetadata(ctx, aggregateTypes)
	if err != nil {
		return nil, err
	}
	first, err := a.listOffsetsByTopic(ctx, topics, kafka.EarliestOffsetSpec)
	if err != nil {
		return nil, err
	}
	end, err := a.listOffsetsByTopic(ctx, topics, kafka.LatestOffsetSpec)
	if err != nil {
		return nil, err
	}
	offsets := make([]topic.Offsets, len(topics))
	for i, t := range topics {
		name := a.getTopicName(t.AggregateType)
		offsets[i] = topic.Offsets{Metadata: t, First: first[name], End: end[name]}
	}
	return offsets, nil
}

// listOffsetsByTopic returns the offset that spec selects in each partition, by topic name.
func (a *Admin) listOffsetsByTopic(ctx context.Context, topics []topic.Metadata, spec kafka.OffsetSpec) (map[string][]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	offsets, request := map[string][]int64{}, map[kafka.TopicPartition]kafka.OffsetSpec{}
	for _, t := range topics {
		name := a.getTopicName(t.AggregateType)
		offsets[name] = make([]int64, t.PartitionCount)
		for partition := range int32(t.PartitionCount) {
			request[kafka.TopicPartition{Topic: &name, Partition: partition}] = spec
		}
	}
	if len(request) == 0 {
		return offsets, nil
	}
	response, err := a.ListOffsets(ctx, request)
	if err != nil {
		return nil, a.AddLastError(err)
	}
	for partition, info := range response.ResultInfos {
		if info.Error.Code() != kafka.ErrNoError {
			return nil, fmt.Errorf("topic %s, partition %d: %w", *partition.Topic, partition.Partition, info.Error)
		}
		offsets[*partition.Topic][partition.Partition] = int64(info.Offset)
	}
	return offsets, nil
}
