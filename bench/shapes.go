package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/cmd/freshet/load"
	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/order/orderevent"
)

// The command API's limits for one order.
const (
	maxLines       = 2000
	maxLineChanges = 10_000
)

// measureLoadShapes measures unusual workloads, each next to a baseline.
func measureLoadShapes(ctx context.Context, t *trial) (sample, error) {
	newRateStep := func(name string, clients, count int, edits ...func(*load.Order)) func(context.Context, *sample) error {
		return func(ctx context.Context, s *sample) error {
			defer func(original int) { t.Clients = original }(t.Clients)
			t.Clients = clients
			return s.mergeSample(t.measureEndToEndRate(ctx, name+": commands/s", t.generateLifeCycles(count, edits...)))
		}
	}
	return t.runSteps(ctx,
		newRateStep("ordinary orders", t.Clients, t.Commands),
		newRateStep("1 client", 1, t.Commands/16),
		newRateStep("512 clients", 512, t.Commands),
		newRateStep("one hot customer and product", t.Clients, t.Commands, setHotCustomerAndProduct),
		newRateStep("orders of 1 line", t.Clients, t.Commands, newLineCountEdit(1)),
		t.measureBacklogs, t.measureTwoProjectors, t.measureAppendCost, t.measureHotOrder, t.measureLargeOrders,
	)
}

func setHotCustomerAndProduct(order *load.Order) {
	hot := load.GenerateOrder(seed, 0)
	order.CustomerID, order.Currency, order.Country = hot.CustomerID, hot.Currency, hot.Country
	order.Lines[0] = hot.Lines[0]
}

func newLineCountEdit(count int) func(*load.Order) {
	return func(order *load.Order) {
		for n := 0; len(order.Lines) < count; n++ {
			order.Lines = append(order.Lines, load.GenerateOrder(uint64(order.PlacedAt.Unix()), n).Lines...)
		}
		order.Lines = order.Lines[:count]
	}
}

// measureLargeOrders excludes the sentinel orders, which would inflate the rate.
func (t *trial) measureLargeOrders(ctx context.Context, s *sample) error {
	sequences, sentinels := t.generateLifeCycles(1+t.Commands/64, newLineCountEdit(maxLines)), t.generateSentinels()
	startedAt := time.Now()
	err := t.sendUntilVisible(ctx, sequences, sentinels)
	s.addMetric(float64(countCommands(sequences))/time.Since(startedAt).Seconds(), "orders of %s lines: commands/s", formatThousands(maxLines))
	return err
}

// measureHotOrder makes all clients change the lines of one order.
func (t *trial) measureHotOrder(ctx context.Context, s *sample) error {
	order := load.GenerateOrder(seed, t.expectedModel.orders)
	newLinesChange := func(lines []orderevent.Line) commandSequence {
		body, _ := json.Marshal(orderevent.LinesChanged{Lines: lines}) // they were generated
		return commandSequence{order.OrderID, []command{{http.MethodPut, formatOrderPath(order.OrderID) + "/lines", body}}}
	}
	changes := make([]commandSequence, min(t.Commands/3, maxLineChanges-1))
	for n := range changes {
		changes[n] = newLinesChange(load.GenerateOrder(seed+1, n).Lines)
	}
	// The changes commit in any order, so a final one determines the expected totals.
	phases := [][]commandSequence{{newCommandSequence(order, nil)}, changes, {newLinesChange(order.Lines)}}
	t.expectedModel.addOrder(order, len(changes)+2)
	phases = append(phases, t.generateSentinels())
	return s.mergeSample(t.measureRate("one hot order, changed "+formatThousands(len(changes)+1)+" times: commands/s", changes, func() error {
		if err := t.sendPhases(ctx, phases...); err != nil {
			return err
		}
		return t.waitForSentinels(ctx)
	}))
}

func (t *trial) measureBacklogs(ctx context.Context, s *sample) error {
	if err := s.mergeSample(t.measureCatchUpRate(ctx, "an ordinary backlog: events/s", t.generateLifeCycles(t.Backlog/2))); err != nil {
		return err
	}
	return s.mergeSample(t.measureCatchUpRate(ctx, "a backlog with an order's events far apart: events/s", groupByStep(t.generateLifeCycles(t.Backlog/2))...))
}

// groupByStep returns every life cycle's first command, then every second one, and so on.
func groupByStep(generateLifeCycles []commandSequence) [][]commandSequence {
	phases := make([][]commandSequence, 1+len(lifeCycle))
	for _, s := range generateLifeCycles {
		for step := range phases {
			phases[step] = append(phases[step], commandSequence{s.orderID, s.commands[step : step+1]})
		}
	}
	return phases
}

// twoProjectorFreshet is Freshet with two projectors.
type twoProjectorFreshet struct{ freshet }

func (p twoProjectorFreshet) stopProjector() error {
	return errors.Join(p.env.StopComponent(stack.Projector), p.env.StopComponent(secondProjector))
}

func (p twoProjectorFreshet) startProjector(ctx context.Context) error {
	var starting errgroup.Group
	for _, component := range []stack.Component{stack.Projector, secondProjector} {
		starting.Go(func() error { return p.env.StartComponent(ctx, component) })
	}
	return starting.Wait()
}

func (t *trial) measureTwoProjectors(ctx context.Context, s *sample) (err error) {
	single := t.implementation
	t.implementation = twoProjectorFreshet{freshet{t.env}}
	defer func() { t.implementation, err = single, errors.Join(err, t.env.StopComponent(secondProjector)) }()
	if err := s.mergeSample(t.measureCatchUpRate(ctx, "two projectors, an ordinary backlog: events/s", t.generateLifeCycles(t.Backlog/2))); err != nil {
		return err
	}
	generation, err := t.env.getServingSchema(ctx)
	if err != nil {
		return err
	}
	if err := pollUntil(ctx, 100*time.Millisecond, func() (bool, error) {
		described, err := t.env.admin.DescribeConsumerGroups(ctx, []string{t.env.Name.Group(generation)})
		if err != nil {
			return false, err
		}
		group := described.ConsumerGroupDescriptions[0]
		return group.State == kafka.ConsumerGroupStateStable && len(group.Members) == 2, nil
	}); err != nil {
		return fmt.Errorf("wait for the projectors to share the partitions: %w", err)
	}
	return s.mergeSample(t.measureEndToEndRate(ctx, "two projectors, ordinary orders: commands/s", t.generateLifeCycles(t.Commands)))
}

// measureAppendCost times a user's transaction that inserts a row, alone and with events, while the pipeline processes them.
func (t *trial) measureAppendCost(ctx context.Context, s *sample) error {
	db, err := pgx.Connect(ctx, t.env.WriteDB)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	if _, err := db.Exec(ctx, `create table own (id bigserial primary key)`); err != nil {
		return err
	}
	for _, count := range []int{0, 1, 100} {
		var times []float64
		for range 1 + t.Commands/(32+2*count) {
			events := make([]outbox.Event, count)
			for i := range events {
				order := load.GenerateOrder(seed, t.expectedModel.orders)
				t.expectedModel.addOrder(order, 1)
				events[i] = outbox.Event{
					Aggregate: event.Aggregate{Type: orderevent.AggregateType, ID: order.OrderID}, Type: string(orderevent.TypePlaced), Data: order.Placed,
				}
			}
			startedAt := time.Now()
			if err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
				if _, err := tx.Exec(ctx, `insert into own default values`); err != nil {
					return err
				}
				_, err := outbox.Append(ctx, tx, events...) // without events it does nothing
				return err
			}); err != nil {
				return err
			}
			times = append(times, toMilliseconds(time.Since(startedAt)))
		}
		s.addMetric(computeQuantile(times, 0.5), "a user's transaction with an Append of %d: ms p50", count)
	}
	return nil
}
