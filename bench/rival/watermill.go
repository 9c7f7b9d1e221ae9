package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	outboxTopic = "outbox"
	keyMetadata = "key"
)

var (
	logger            = watermill.NewSlogLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	outboxSchema      = sql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000}
	orderKeyMarshaler = kafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) {
		return m.Metadata.Get(keyMetadata), nil
	})
	kafkaVersion = sarama.V3_6_0_0 // Kafka 4 no longer supports Watermill's default protocol version
)

func (s settings) publishToOutbox(ctx context.Context, tx pgx.Tx, e envelope) error {
	outbox, err := sql.NewPublisher(sql.TxFromPgx(tx), sql.PublisherConfig{SchemaAdapter: outboxSchema}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	m := message.NewMessageWithContext(ctx, e.EventID.String(), encodeJSON(e))
	m.Metadata.Set(keyMetadata, e.AggregateID)
	return forwarder.NewPublisher(outbox, forwarder.PublisherConfig{ForwarderTopic: outboxTopic}).Publish(s.Topic, m)
}

func newOutboxSubscriber(db *pgxpool.Pool) (*sql.Subscriber, error) {
	return sql.NewSubscriber(sql.BeginnerFromPgx(db), sql.SubscriberConfig{
		SchemaAdapter: outboxSchema, OffsetsAdapter: sql.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: 2 * time.Millisecond,
	}, logger)
}

func (s settings) runForwarder(ctx context.Context, db *pgxpool.Pool) error {
	outbox, err := newOutboxSubscriber(db)
	if err != nil {
		return err
	}
	config := kafka.DefaultSaramaSyncPublisherConfig()
	config.Version = kafkaVersion
	broker, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: []string{s.Kafka}, Marshaler: orderKeyMarshaler, OverwriteSaramaConfig: config}, logger)
	if err != nil {
		return err
	}
	relay, err := forwarder.NewForwarder(outbox, broker, logger, forwarder.Config{ForwarderTopic: outboxTopic})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

// runRouter projects each partition's events one by one, and the partitions in parallel.
func (s settings) runRouter(ctx context.Context, db *pgxpool.Pool) error {
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Version, config.Consumer.Offsets.Initial = kafkaVersion, sarama.OffsetOldest
	broker, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: []string{s.Kafka}, Unmarshaler: orderKeyMarshaler, ConsumerGroup: s.Group, OverwriteSaramaConfig: config,
	}, logger)
	if err != nil {
		return err
	}
	defer broker.Close()
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	router.AddConsumerHandler("orders", s.Topic, broker, func(m *message.Message) error { return applyEvents(m.Context(), db, m.Payload) })
	return router.Run(ctx)
}
