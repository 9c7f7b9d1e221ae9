package main

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/cmd/freshet/load"
)

const realOrders = "real-orders"

// measure is one benchmark. When runMeasure returns, every command that it sent is visible and the implementation is
// running.
type measure struct {
	name       string
	runMeasure func(context.Context, *trial) (sample, error)
}

var measures = []measure{
	{"commands", measureCommandRate},
	{"catch-up", measureCatchUp},
	{realOrders, measureRealOrderRate},
	{"latency-500", newLatencyMeasure(500)},
	{"latency-25", newLatencyMeasure(25)},
}

// sample is the result of one run of a measure.
type sample struct {
	implementation implementationName
	measure        string
	metrics        []metric
	cpu            cpuTimes // for each command
	trends         []trend
}

type metric struct {
	unit          string
	value         float64
	lowerIsBetter bool
}

// measureRate times work, which processes the commands of sequences and the sentinel orders. The rate excludes the
// sentinels.
func (t *trial) measureRate(unit string, sequences []commandSequence, work func() error) (sample, error) {
	commands := countCommands(sequences)
	elapsed, cpu, err := t.measureWork(commands+sentinelCount, work)
	return sample{metrics: []metric{{unit: unit, value: float64(commands) / elapsed.Seconds()}}, cpu: cpu}, err
}

// measureEndToEndRate measures from sending the first command until all are visible.
func (t *trial) measureEndToEndRate(ctx context.Context, unit string, sequences []commandSequence) (sample, error) {
	sentinels := t.generateSentinels()
	return t.measureRate(unit, sequences, func() error { return t.sendUntilVisible(ctx, sequences, sentinels) })
}

func measureCommandRate(ctx context.Context, t *trial) (sample, error) {
	return t.measureEndToEndRate(ctx, "commands/s", t.generateLifeCycles(t.Commands))
}

func measureRealOrderRate(ctx context.Context, t *trial) (sample, error) {
	file, err := os.Open(filepath.Join(t.RealOrders, "orders.ndjson"))
	if err != nil {
		return sample{}, err
	}
	defer file.Close()
	var sequences []commandSequence
	for line, err := range load.ReadLines(file) {
		if err != nil {
			return sample{}, err
		}
		var order load.Order
		if err := json.Unmarshal(line.Text, &order); err != nil {
			return sample{}, fmt.Errorf("%s, line %d: %w", file.Name(), line.Number, err)
		}
		sequences = append(sequences, t.recordOrder(order))
	}
	return t.measureEndToEndRate(ctx, "orders/s", sequences)
}

func measureCatchUp(ctx context.Context, t *trial) (sample, error) {
	return t.measureCatchUpRate(ctx, "events/s", t.generateLifeCycles(t.Backlog))
}

// measureCatchUpRate sends the phases while the projector is stopped, and measures from the projector's start.
func (t *trial) measureCatchUpRate(ctx context.Context, unit string, phases ...[]commandSequence) (sample, error) {
	if err := t.implementation.stopProjector(); err != nil {
		return sample{}, fmt.Errorf("stop the projector: %w", err)
	}
	before, err := t.env.countRecords(ctx)
	if err != nil {
		return sample{}, err
	}
	if err := t.sendPhases(ctx, append(phases, t.generateSentinels())...); err != nil {
		return sample{}, err
	}
	sequences := slices.Concat(phases...)
	err = pollUntil(ctx, 100*time.Millisecond, func() (bool, error) {
		now, err := t.env.countRecords(ctx)
		return now-before >= countCommands(sequences)+sentinelCount, err
	})
	if err != nil {
		return sample{}, fmt.Errorf("wait for the backlog to reach Kafka: %w", err)
	}
	time.Sleep(time.Second) // the count includes Freshet's heartbeat records, so a few events may still be in flight

	return t.measureRate(unit, sequences, func() error {
		// Run concurrently, because starting Freshet's projector includes a wait for its health check.
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return t.implementation.startProjector(ctx) })
		group.Go(func() error { return t.waitForSentinels(ctx) })
		return group.Wait()
	})
}
