package main

import (
	"context"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

// The broker sends long runs of one partition, and the other workers must not starve meanwhile.
const workerQueueLength = 16384

// consumeTopic distributes the partitions among workers, each of which applies its queued events in batches of up to
// batchSize.
func (s settings) consumeTopic(ctx context.Context, db *pgxpool.Pool, workers, batchSize int) error {
	consumer, err := kafka.NewConsumer(&kafka.ConfigMap{
		"bootstrap.servers": s.Kafka, "group.id": s.Group, "auto.offset.reset": "earliest",
		"enable.auto.offset.store": false, "fetch.queue.backoff.ms": 10,
	})
	if err != nil {
		return err
	}
	defer consumer.Close()
	if err := consumer.Subscribe(s.Topic, nil); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	queues := make([]chan *kafka.Message, workers)
	for i := range queues {
		queues[i] = make(chan *kafka.Message, workerQueueLength)
		group.Go(func() error { return runWorker(ctx, db, consumer, queues[i], batchSize) })
	}
	for ctx.Err() == nil {
		if m, ok := consumer.Poll(100).(*kafka.Message); ok {
			select {
			case queues[int(m.TopicPartition.Partition)%workers] <- m:
			case <-ctx.Done():
			}
		}
	}
	for _, queue := range queues {
		close(queue)
	}
	return group.Wait()
}

func runWorker(ctx context.Context, db *pgxpool.Pool, consumer *kafka.Consumer, queue <-chan *kafka.Message, batchSize int) error {
	for m := range queue {
		events, latest := [][]byte{m.Value}, map[int32]*kafka.Message{m.TopicPartition.Partition: m}
		for len(queue) > 0 && len(events) < batchSize {
			m = <-queue
			events, latest[m.TopicPartition.Partition] = append(events, m.Value), m
		}
		if err := applyEvents(ctx, db, events...); err != nil {
			return err
		}
		for _, m := range latest {
			if _, err := consumer.StoreMessage(m); err != nil {
				return err
			}
		}
	}
	return nil
}
