package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"freshet.test/freshet/cmd/freshet/stack"
)

const (
	soakName = "soak"
	// Commands that a stall delays wait in the client, where they count as late, instead of being rejected.
	soakConnections = 512
)

// sparseSampling is for thousands of commands a second, at which denseSampling polls continuously and uses a fifth of
// the CPU.
var sparseSampling = samplingConfig{20, 5 * time.Millisecond}

// measureSoak sends half of the peak rate and records how each metric drifts. The inbox retention is a fifth of the
// run, so that the inbox's size reaches its plateau.
func measureSoak(ctx context.Context, t *trial) (s sample, _ error) {
	retention := t.SoakFor / 5
	if err := t.env.restartWithEnv(ctx, stack.Monitor, "FRESHET_INBOX_RETENTION="+retention.String()); err != nil {
		return s, err
	}
	peak, err := measureCommandRate(ctx, t)
	if err != nil {
		return s, err
	}
	rate := max(1, int(peak.metrics[0].value/2))
	s.addMetric(float64(rate), "commands/s, half of the top rate")
	s.addMetric(retention.Seconds(), "the inbox's retention, s")
	time.Sleep(settleDelay)

	t.client.commands.SetMaxConns(soakConnections)
	for tenth := range 10 {
		timings, cpu, err := t.measureSteadyLoad(ctx, rate, t.SoakFor/10, sparseSampling)
		if err != nil {
			return s, err
		}
		state, err := t.collectSoakMetrics(ctx, timings, cpu)
		if err != nil {
			return s, err
		}
		logProgress("  tenth %d at %s commands/s", tenth+1, formatThousands(rate))
		for i, f := range state.metrics {
			if tenth == 0 {
				s.trends = append(s.trends, trend{Unit: f.unit})
			}
			s.trends[i].Tenths = append(s.trends[i].Tenths, f.value)
			logProgress("    %s %s", formatNumber(f.value), f.unit)
		}
	}
	s.addMetric(float64(t.expectedModel.orders), "orders in the end")
	return s, t.sendUntilVisible(ctx, nil, t.generateSentinels())
}

// collectSoakMetrics must be fast, because the load pauses for it.
func (t *trial) collectSoakMetrics(ctx context.Context, timings []commandTiming, cpu cpuTimes) (s sample, _ error) {
	p50, p99 := computeLatencies(timings, getVisibleTime)
	s.addMetric(p50, "ms p50")
	s.addMetric(p99, "ms p99")
	acknowledged, _ := computeLatencies(timings, getAcknowledgedTime)
	s.addMetric(acknowledged, "ms p50 until acknowledged")
	// The generator's work is always the same, so its time shows the machine's own drift.
	for _, component := range slices.Sorted(maps.Keys(cpu)) {
		s.addMetric(1000*toMilliseconds(cpu[component]), "CPU µs a command in %s", component)
	}
	for _, component := range t.env.services {
		status, err := readProcessStatus(t.env.GetPID(component))
		if err != nil {
			return s, fmt.Errorf("%s: %w", component, err)
		}
		s.addMetric(float64(status.VmRSS)/1e6, "MB of %s", component)
	}
	own, err := readProcessStatus(os.Getpid())
	s.addMetric(float64(own.VmRSS)/1e6, "MB of the load generator")

	generation, generationErr := t.env.getServingSchema(ctx)
	err = cmp.Or(err, generationErr)
	// Sizes include indexes. Two tables have a row for each order, so they are reported per order.
	readTableBytes := func(url, schema, tables string) (size float64) {
		err = cmp.Or(err, queryRow(ctx, url, fmt.Sprintf(`select sum(pg_total_relation_size(oid))::float8 from pg_class
			where relkind = 'r' and relnamespace = '%s'::regnamespace and relname like '%s'`, schema, tables), &size))
		return size
	}
	write, read, orders := t.env.WriteDB, t.env.ReadDB, float64(t.expectedModel.orders)
	s.addMetric(readTableBytes(write, "public", "outbox")/1e6, "MB of outbox")
	s.addMetric(readTableBytes(read, generation, "inbox_messages")/1e6, "MB of inbox_messages")
	s.addMetric((readTableBytes(read, "freshet", "%")+readTableBytes(read, generation, "freshness"))/1e6, "MB of checkpoints and the engine's other tables")
	s.addMetric(readTableBytes(write, "freshet", "aggregate_versions")/orders, "bytes an order in aggregate_versions")
	s.addMetric(readTableBytes(read, generation, "aggregate_states")/orders, "bytes an order in aggregate_states")
	return s, err
}
