package main

import (
	"context"
	"fmt"
	"maps"
	"time"

	"freshet.test/freshet/cmd/freshet/load"
	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/internal/order/orderevent"
)

const (
	seed = 1
	// waitTimeout bounds every wait for an implementation.
	waitTimeout = 3 * time.Minute

	// Pruning and vacuuming after one measure must not be charged to the next.
	settleDelay = 4 * time.Second

	// Sentinel orders follow a load, in their own currency. Each partition is ordered and almost certainly receives
	// one, so the whole load is visible once a report counts them all.
	sentinelCount        = 64
	sentinelCurrency     = "XTS"
	sentinelPollInterval = 5 * time.Millisecond
)

var lifeCycle = []orderevent.Status{orderevent.StatusPaid, orderevent.StatusShipped, orderevent.StatusDelivered}

// trial is one implementation's run in the environment.
type trial struct {
	options
	env               *environment
	implementation    implementation
	client            *client
	expectedModel     *expectedModel
	sentSentinelCount int // sentinel orders generated so far
}

func newTrial(o options, env *environment, c implementation) *trial {
	return &trial{options: o, env: env, implementation: c, client: newClient(env.CommandURL, env.QueryURL), expectedModel: newExpectedModel()}
}

// runTrial returns the samples so far, even with an error. A failed comparison is discarded, but a failed study keeps
// its partial metrics.
func runTrial(ctx context.Context, o options, env *environment, name implementationName, selected []measure) (samples []sample, _ error) {
	var c implementation = freshet{env}
	if name != freshetName {
		c = newRival(o, env, name)
	}
	if name == textbookName || name == watermillName {
		// These rivals need as long for a quarter of the load as the others need for all of it.
		o.Commands, o.Backlog, o.WarmUp = max(1, o.Commands/4), max(1, o.Backlog/4), o.WarmUp/4
	}
	if err := env.resetState(ctx, emptyTemplate); err != nil {
		return nil, err
	}
	defer c.stopPipeline()
	if err := c.startPipeline(ctx); err != nil {
		return nil, err
	}
	t := newTrial(o, env, c)
	if err := t.runWarmUp(ctx, o.WarmUp); err != nil {
		return nil, fmt.Errorf("warm up: %w", err)
	}
	for _, m := range selected {
		time.Sleep(settleDelay)
		measured, err := m.runMeasure(ctx, t)
		if err == nil {
			err = t.expectedModel.verifyReadModel(ctx, env.ReadDB)
		}
		if err == nil || m.isStudy() {
			samples = append(samples, labelSample(measured, name, m.name))
		}
		if err != nil {
			return samples, fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return samples, nil
}

// labelSample sets the contestant and the measure of s, and logs its metrics.
func labelSample(s sample, name implementationName, measureName string) sample {
	for _, m := range s.metrics {
		logProgress("  %s: %s %s", measureName, formatNumber(m.value), m.unit)
	}
	s.implementation, s.measure = name, measureName
	return s
}

// closeIdleConnections drops the connections to services that have stopped, on which a command would fail.
func (t *trial) closeIdleConnections() {
	t.client.commands.CloseIdleConnections()
	t.client.queries.CloseIdleConnections()
}

func (t *trial) runWarmUp(ctx context.Context, commands int) error {
	// First only new orders, which may arrive in any order: the connector may still be taking its snapshot.
	if err := t.sendUntilVisible(ctx, nil, t.generateSentinels()); err != nil {
		return err
	}
	return t.sendUntilVisible(ctx, t.generateLifeCycles(commands), t.generateSentinels())
}

// generateLifeCycles returns the next generated orders, from placed to delivered: at least that many commands in total.
func (t *trial) generateLifeCycles(commands int, edits ...func(*load.Order)) (sequences []commandSequence) {
	for ; commands > 0; commands -= 1 + len(lifeCycle) {
		order := load.GenerateOrder(seed, t.expectedModel.orders)
		for _, edit := range edits {
			edit(&order)
		}
		sequences = append(sequences, t.recordOrder(order, lifeCycle...))
	}
	return sequences
}

// generatePlacements returns the next generated orders, which stay placed.
func (t *trial) generatePlacements(orders int) (sequences []commandSequence) {
	for range orders {
		sequences = append(sequences, t.recordOrder(load.GenerateOrder(seed, t.expectedModel.orders)))
	}
	return sequences
}

func (t *trial) generateSentinels() (sequences []commandSequence) {
	for range sentinelCount {
		order := load.GenerateOrder(seed, t.expectedModel.orders)
		order.Currency, order.PlacedAt = sentinelCurrency, time.Unix(0, 0).UTC()
		sequences = append(sequences, t.recordOrder(order))
	}
	t.sentSentinelCount += sentinelCount
	return sequences
}

func (t *trial) recordOrder(order load.Order, statuses ...orderevent.Status) commandSequence {
	t.expectedModel.addOrder(order, 1+len(statuses))
	return newCommandSequence(order, statuses)
}

// sendPhases starts each phase once every command of the previous phase is acknowledged.
func (t *trial) sendPhases(ctx context.Context, phases ...[]commandSequence) error {
	for _, phase := range phases {
		if err := t.client.sendSequences(ctx, phase, t.Clients); err != nil {
			return err
		}
	}
	return nil
}

// sendUntilVisible returns once every command is visible.
func (t *trial) sendUntilVisible(ctx context.Context, sequences, sentinels []commandSequence) error {
	if err := t.sendPhases(ctx, sequences); err != nil {
		return err
	}
	if err := t.client.sendSequences(ctx, sentinels, len(sentinels)); err != nil {
		return err
	}
	return t.waitForSentinels(ctx)
}

func (t *trial) waitForSentinels(ctx context.Context) error {
	return pollUntil(ctx, sentinelPollInterval, func() (bool, error) {
		visible, err := t.client.countOrders(sentinelCurrency)
		return visible == t.sentSentinelCount, err
	})
}

// measureWork returns the duration of work, and each process's CPU time divided by units.
func (t *trial) measureWork(units int, work func() error) (time.Duration, cpuTimes, error) {
	return measureProcesses(t.listProcesses, func() (int, error) { return units, work() })
}

func (t *trial) listProcesses() map[stack.Component]int {
	pids := t.env.getPIDs(servers)
	maps.Copy(pids, t.implementation.listProcesses())
	return pids
}
