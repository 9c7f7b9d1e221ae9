package main

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"sync"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/cmd/freshet/load"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/provision"
)

var stageRates = []int{25, 500}

// measureStages breaks a command's latency down by stage. Each metric is measured from the command's due time, so it
// includes the earlier stages.
func measureStages(ctx context.Context, t *trial) (sample, error) {
	arrivals, err := t.env.startArrivalRecorder()
	if err != nil {
		return sample{}, err
	}
	defer arrivals.stop()
	return t.runSteps(ctx,
		func(ctx context.Context, s *sample) error { return t.measureCommandStages(ctx, s, arrivals) },
		func(ctx context.Context, s *sample) error { return t.measureLowerBound(ctx, s, arrivals) })
}

func (t *trial) measureCommandStages(ctx context.Context, s *sample, arrivals *arrivalRecorder) error {
	for _, rate := range stageRates {
		timings, _, err := t.measureSteadyLoad(ctx, rate, t.LatencyFor, denseSampling)
		if err != nil {
			return err
		}
		if err := arrivals.waitForArrivals(ctx, timings); err != nil {
			return err
		}
		s.addLatencies(rate, "until acknowledged", timings, getAcknowledgedTime)
		s.addLatencies(rate, "until in Kafka", timings, arrivals.getArrivalTime)
		s.addLatencies(rate, "until visible", timings, getVisibleTime)
	}
	return nil
}

// measureLowerBound measures the servers with none of Freshet's services running. A command cannot be visible before a
// plain outbox commit reaches a consumer and the read database then commits a row.
func (t *trial) measureLowerBound(ctx context.Context, s *sample, arrivals *arrivalRecorder) error {
	if err := t.env.stopServices(); err != nil {
		return err
	}
	t.closeIdleConnections()
	const (
		insertRow   = `insert into bare values ($1, $2)`
		insertEvent = `insert into outbox (id, aggregatetype, aggregateid, type, payload, version, occurred_at)
			select id, '` + orderevent.AggregateType + `', $1, type, freshet.envelope(id, $1, 1, now(), type, 1, $2), 1, now()
			from gen_random_uuid() as id, cast('` + string(orderevent.TypePlaced) + `' as text) as type`
	)
	for _, url := range []string{t.env.WriteDB, t.env.ReadDB} {
		if err := queryRow(ctx, url, `create table bare (id text, data text)`); err != nil {
			return err
		}
	}
	for _, rate := range stageRates {
		orders := make([]load.Order, countSlots(rate, t.LatencyFor))
		for i := range orders {
			orders[i] = load.GenerateOrder(seed, t.expectedModel.orders)
			t.expectedModel.addOrder(orders[i], 1)
		}
		for _, db := range []struct{ name, url string }{{"write", t.env.WriteDB}, {"read", t.env.ReadDB}} {
			commits, err := commitAtRate(ctx, db.url, insertRow, rate, orders[:len(orders)/2])
			if err != nil {
				return err
			}
			s.addLatencies(rate, "floor: a bare commit on the "+db.name+" DB", commits, getAcknowledgedTime)
		}
		commits, err := commitAtRate(ctx, t.env.WriteDB, insertEvent, rate, orders)
		if err != nil {
			return err
		}
		if err := arrivals.waitForArrivals(ctx, commits); err != nil {
			return err
		}
		s.addLatencies(rate, "floor: a bare outbox commit until in Kafka", commits, arrivals.getArrivalTime)
	}
	return t.env.startServices(ctx)
}

// commitAtRate runs sql on a schedule, once with each order's id and data.
func commitAtRate(ctx context.Context, url, sql string, perSecond int, orders []load.Order) ([]commandTiming, error) {
	db, err := pgxpool.New(ctx, url+"&pool_min_conns=4")
	if err != nil {
		return nil, err
	}
	defer db.Close()
	commits := make([]commandTiming, len(orders))
	var group errgroup.Group
	waitForSlot := newSchedule(perSecond)
	for i, order := range orders {
		data, _ := json.Marshal(order.Placed) // it was generated
		due := waitForSlot()
		group.Go(func() error {
			_, err := db.Exec(ctx, sql, order.OrderID, data)
			commits[i] = commandTiming{eventKey: eventKey{order.OrderID, 1}, due: due, acknowledged: time.Now()}
			return err
		})
	}
	return commits[len(commits)/10:], group.Wait() // the first ones wait for connections and plans
}

func (s *sample) addLatencies(perSecond int, stage string, timings []commandTiming, getEndTime func(commandTiming) time.Time) {
	p50, p99 := computeLatencies(timings, getEndTime)
	s.addMetric(p50, "%d/s, %s, ms p50", perSecond, stage)
	s.addMetric(p99, "%d/s, %s, ms p99", perSecond, stage)
}

// arrivalRecorder is a plain consumer that records when it receives each event.
type arrivalRecorder struct {
	arrivalTimes sync.Map // of time.Time, by eventKey
	stop         func()
}

func (env *environment) startArrivalRecorder() (*arrivalRecorder, error) {
	consumer, err := kafka.NewConsumer(&kafka.ConfigMap{"bootstrap.servers": env.Kafka, "group.id": "tap", "enable.auto.commit": false})
	if err != nil {
		return nil, err
	}
	var ends []kafka.TopicPartition
	for partition := range int32(provision.DefaultPartitions) {
		_, end, offsetErr := consumer.QueryWatermarkOffsets(env.getTopic(), partition, int(waitTimeout.Milliseconds()))
		ends, err = append(ends, kafka.TopicPartition{Topic: new(env.getTopic()), Partition: partition, Offset: kafka.Offset(end)}), cmp.Or(err, offsetErr)
	}
	if err := cmp.Or(err, consumer.Assign(ends)); err != nil {
		consumer.Close()
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var polling sync.WaitGroup
	t := &arrivalRecorder{stop: func() { cancel(); polling.Wait() }}
	polling.Go(func() {
		defer consumer.Close()
		for ctx.Err() == nil {
			if record, ok := consumer.Poll(100).(*kafka.Message); ok {
				var e event.Envelope
				if now := time.Now(); json.Unmarshal(record.Value, &e) == nil {
					t.arrivalTimes.LoadOrStore(eventKey{e.AggregateID, int(e.Version)}, now)
				}
			}
		}
	})
	return t, nil
}

// getArrivalTime returns the zero time until the event has arrived.
func (t *arrivalRecorder) getArrivalTime(w commandTiming) time.Time {
	value, _ := t.arrivalTimes.Load(w.eventKey)
	at, _ := value.(time.Time)
	return at
}

func (t *arrivalRecorder) waitForArrivals(ctx context.Context, timings []commandTiming) error {
	for _, w := range timings {
		if err := pollUntil(ctx, sentinelPollInterval, func() (bool, error) { return !t.getArrivalTime(w).IsZero(), nil }); err != nil {
			return fmt.Errorf("wait for %s in Kafka: %w", w.orderID, err)
		}
	}
	return nil
}
