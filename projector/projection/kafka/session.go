package kafka

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/plan"
)

const (
	maxBatchRecords    = 64_000
	maxBatchBytes      = 16 << 20
	backlogPollMs      = 50
	maxBacklogWait     = time.Second
	idlePollMs         = 200
	leaveTimeout       = 3 * time.Second
	topicCheckInterval = 2 * time.Second
)

var errTopicChanged = errors.New("a topic was recreated or has new partitions")

// session is one membership of the consumer group. Under a backlog it collects the next batch while the last one is being written.
type session struct {
	deployment   event.Deployment
	writer       *apply.Writer
	consumer     *kafka.Consumer
	typesByTopic map[string]string

	cursor *apply.Cursor
	// nextOffsets is, for each assigned partition, the offset after the last record polled.
	nextOffsets map[topic.Partition]int64
	batch       *apply.Batch
	writeResult chan error // nil unless a batch is being written
	err         error
	linger      lingerPolicy
}

// ConsumeRecords returns the failure that ended the session.
func (c client) ConsumeRecords(ctx context.Context, w *apply.Writer, onSubscribed func()) error {
	s := &session{deployment: c.config.Deployment, writer: w, batch: w.NewBatch(), typesByTopic: map[string]string{}}
	for _, aggregateType := range w.Generation.AggregateTypes {
		s.typesByTopic[s.deployment.Topic(aggregateType)] = aggregateType
	}
	names := slices.Sorted(maps.Keys(s.typesByTopic))
	topics, err := c.readMetadata(ctx, w.Generation.AggregateTypes)
	if err != nil {
		return err
	}
	// Being a write, this also keeps a projector whose database is read-only out of the group.
	if err := w.TrackTopics(ctx, topics); err != nil {
		return err
	}
	if s.consumer, err = c.newConsumer(s.deployment.Group(w.Generation.Schema)); err != nil {
		return err
	}
	defer s.leaveGroup()

	group, ctx := errgroup.WithContext(ctx)
	if err := s.consumer.SubscribeTopics(names, func(_ *kafka.Consumer, e kafka.Event) error { return s.handleRebalance(ctx, e) }); err != nil {
		return err
	}
	onSubscribed()
	group.Go(func() error { return s.runPollLoop(ctx) })
	group.Go(func() error {
		// A consumer is not notified when its topic is recreated.
		for {
			if ctxtime.SleepForDuration(ctx, topicCheckInterval) != nil {
				return ctx.Err()
			}
			if now, err := c.readMetadata(ctx, w.Generation.AggregateTypes); err != nil {
				return err
			} else if !slices.Equal(now, topics) {
				return errTopicChanged
			}
		}
	})
	return group.Wait()
}

// leaveGroup waits only briefly, since without a broker the library keeps trying to commit offsets that are just a copy.
func (s *session) leaveGroup() {
	left := make(chan struct{})
	go func() {
		defer close(left)
		_ = s.consumer.Close() // the group drops a silent member anyway
	}()
	select {
	case <-left:
	case <-time.After(leaveTimeout):
	}
}

func (s *session) runPollLoop(ctx context.Context) error {
	defer s.waitForWrite()
	for ctx.Err() == nil && s.err == nil {
		if s.writeResult != nil {
			s.pollRecords(0)
			s.waitForWrite()
		}
		s.pollRecords(idlePollMs)
		s.lingerForRecords()
		if s.batch.CountRecords() > 0 && s.err == nil {
			s.writeBatch(ctx)
		}
	}
	return errors.Join(s.err, ctx.Err())
}

// pollRecords takes what has arrived. It waits only while the batch is empty, or the broker is known to have more.
func (s *session) pollRecords(waitMs int) {
	// A partition without a leader stays behind, and must not delay the others.
	for startedAt := time.Now(); s.err == nil && !s.isBatchFull(); {
		if s.batch.CountRecords() > 0 {
			waitMs = 0
		}
		polled := s.consumer.Poll(waitMs)
		if polled == nil && s.batch.CountRecords() >= prefetchedRecords && time.Since(startedAt) < maxBacklogWait && s.isBehind() {
			polled = s.consumer.Poll(backlogPollMs)
		}
		switch e := polled.(type) {
		case nil:
			return
		case *kafka.Message:
			s.addMessage(e)
		case kafka.Error:
			if e.IsFatal() {
				s.err = e
			}
			slog.Warn("Kafka reports an error", "generation", s.writer.Generation.Schema, "error", e)
		}
	}
}

// isBehind uses each partition's end offset from the last fetch.
func (s *session) isBehind() bool {
	for p, next := range s.nextOffsets {
		if _, end, err := s.consumer.GetWatermarkOffsets(s.deployment.Topic(p.AggregateType), p.Number); err == nil && end > next {
			return true
		}
	}
	return false
}

// lingerForRecords lets a fast stream fill the batch, and stops as soon as the stream does.
func (s *session) lingerForRecords() {
	for previousCount := 0; s.batch.CountRecords() > previousCount && !s.isBatchFull() && time.Now().Before(s.linger.deadline); s.pollRecords(0) {
		previousCount = s.batch.CountRecords()
		time.Sleep(2 * fetchBackoff)
	}
}

func (s *session) addMessage(m *kafka.Message) {
	if m.TopicPartition.Error != nil {
		s.err = m.TopicPartition.Error
		return
	}
	p := s.toPartition(m.TopicPartition)
	r := plan.Record{AggregateType: p.AggregateType, Partition: p.Number, Offset: int64(m.TopicPartition.Offset), Key: m.Key, Value: m.Value}
	for _, header := range m.Headers {
		switch header.Key {
		case "id":
			r.IDHeader = header.Value
		case "traceparent":
			r.Traceparent = header.Value
		}
	}
	if expected := s.nextOffsets[p]; r.Offset > expected+1 { // the end of a Kafka transaction takes one offset
		slog.Error("records left Kafka before they were projected", "generation", s.writer.Generation.Schema,
			"topic", *m.TopicPartition.Topic, "partition", p.Number, "from", expected, "until", r.Offset)
	}
	s.nextOffsets[p] = r.Offset + 1
	s.batch.AddRecord(r)
}

func (s *session) writeBatch(ctx context.Context) {
	var offsets []kafka.TopicPartition
	for p, next := range s.nextOffsets {
		offsets = append(offsets, kafka.TopicPartition{Topic: new(s.deployment.Topic(p.AggregateType)), Partition: p.Number, Offset: kafka.Offset(next)})
	}
	cursor, batch, isFull := s.cursor, s.batch, s.isBatchFull()
	s.batch = s.writer.NewBatch()
	write := func() error {
		err := cursor.ApplyBatch(ctx, batch)
		if err == nil {
			_, _ = s.consumer.StoreOffsets(offsets) // a copy for the lag tools; it fails only once a partition is lost
		}
		return err
	}
	if isFull {
		writing := make(chan error, 1)
		s.writeResult = writing
		go func() { writing <- write() }()
		return
	}
	started := time.Now()
	s.err = write()
	s.linger.recordBatch(batch.CountRecords(), batch.CountBytes(), started, time.Now())
}

func (s *session) isBatchFull() bool {
	return s.batch.CountRecords() >= maxBatchRecords || s.batch.CountBytes() >= maxBatchBytes
}

func (s *session) waitForWrite() {
	if s.writeResult != nil {
		s.err = errors.Join(s.err, <-s.writeResult)
		s.writeResult = nil
	}
}

// handleRebalance runs inside Poll. Every rebalance revokes all partitions and then assigns anew.
func (s *session) handleRebalance(ctx context.Context, e kafka.Event) error {
	s.waitForWrite()
	s.batch, s.nextOffsets = s.writer.NewBatch(), map[topic.Partition]int64{}
	assigned, ok := e.(kafka.AssignedPartitions)
	if !ok {
		return s.consumer.Unassign()
	}
	if err := s.assignPartitions(ctx, assigned.Partitions); err != nil {
		s.err = err
		return s.consumer.Assign(nil) // or else the library would start from Kafka's offsets
	}
	slog.Info("partitions assigned", "generation", s.writer.Generation.Schema, "count", len(assigned.Partitions))
	return nil
}

func (s *session) assignPartitions(ctx context.Context, partitions []kafka.TopicPartition) (err error) {
	if s.cursor, err = s.writer.OpenCursor(ctx); err != nil {
		return err
	}
	for i, assigned := range partitions {
		p := s.toPartition(assigned)
		if s.nextOffsets[p], err = s.cursor.GetOffset(p); err != nil {
			return err
		}
		partitions[i].Offset = kafka.Offset(s.nextOffsets[p])
	}
	return s.consumer.Assign(partitions)
}

func (s *session) toPartition(p kafka.TopicPartition) topic.Partition {
	return topic.Partition{AggregateType: s.typesByTopic[*p.Topic], Number: p.Partition}
}
