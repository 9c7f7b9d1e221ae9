// Package kafkaadmin describes and creates a deployment's Kafka topics.
package kafkaadmin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"

	"freshet.test/freshet/connect/event"
)

const requestTimeout = 3 * time.Second

// ForwardLogs logs librdkafka's messages until its client is closed. Callers also receive their causes as errors.
func ForwardLogs(lines <-chan kafka.LogEvent) {
	for line := range lines {
		slog.Debug("librdkafka", "tag", line.Tag, "message", line.Message)
	}
}

// Admin is a Kafka client that consumes no records.
type Admin struct {
	*kafka.AdminClient
	producer   *kafka.Producer
	deployment event.Deployment
	lastError  atomic.Pointer[kafka.Error]
}

// NewAdmin validates settings. The client connects on demand.
func NewAdmin(settings map[string]string, deployment event.Deployment) (*Admin, error) {
	if settings["bootstrap.servers"] == "" {
		return nil, errors.New("FRESHET_KAFKA_BOOTSTRAP_SERVERS is not set")
	}
	// A standalone admin client would log to standard error, and never report why it cannot connect.
	config := BuildConfig(settings, nil)
	producer, err := kafka.NewProducer(&config)
	if err != nil {
		return nil, fmt.Errorf("FRESHET_KAFKA_*: %w", err)
	}
	a := &Admin{producer: producer, deployment: deployment}
	go ForwardLogs(producer.Logs())
	go func() {
		for e := range producer.Events() {
			if kafkaErr, ok := e.(kafka.Error); ok && kafkaErr.Code() != kafka.ErrAllBrokersDown {
				a.lastError.Store(&kafkaErr)
			}
		}
	}()
	a.AdminClient, err = kafka.NewAdminClientFromProducer(producer)
	return a, err
}

// Close closes the client.
func (a *Admin) Close() {
	a.AdminClient.Close()
	a.producer.Close()
}

// AddLastError adds the latest connection error to err, which is often only a timeout.
func (a *Admin) AddLastError(err error) error {
	if cause := a.lastError.Load(); cause != nil && err != nil {
		return fmt.Errorf("%w (%s)", err, cause.String())
	}
	return err
}

// PingBroker returns nil if a broker responds.
func (a *Admin) PingBroker(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := a.DescribeCluster(ctx)
	return a.AddLastError(err)
}
