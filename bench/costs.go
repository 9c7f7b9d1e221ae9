package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"freshet.test/freshet/cmd/freshet/stack"
)

const (
	costRounds = 4

	sharedConnector      = "shared-connector"
	commandRatePrefix    = "commands/s "
	withSQLProjection    = "with a SQL projection"
	withoutSQLProjection = "without a SQL projection"
)

// variant differs from the default configuration in one setting.
type variant struct {
	name                                 string
	isMonitorStopped, useIdempotencyKeys bool
	hasSQLProjection                     bool
	env                                  []string // of the command service and the projector
}

func measureFeatureCosts(ctx context.Context, t *trial) (sample, error) {
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer collector.Close()
	exporterVariable := "OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL
	return t.compareVariants(ctx, []variant{
		{name: "as in the contest"},
		{name: "without the monitor", isMonitorStopped: true},
		{name: "with an Idempotency-Key each", useIdempotencyKeys: true},
		{name: "exporting traces", env: []string{exporterVariable}},
		{name: "exporting every trace", env: []string{exporterVariable, "OTEL_TRACES_SAMPLER=parentbased_always_on"}},
	})
}

// measureSharedConnector measures what an idle SQL projection costs the order service, whose transactions then get
// markers from the connector. It also measures the Go projection's latency at the rate of sql-latency.
func measureSharedConnector(ctx context.Context, t *trial) (sample, error) {
	if err := queryRow(ctx, t.env.WriteDB, `create table unused (id int primary key)`); err != nil {
		return sample{}, err
	}
	s, err := t.compareVariants(ctx, []variant{{name: withoutSQLProjection}, {name: withSQLProjection, hasSQLProjection: true}})
	if err != nil {
		return s, err
	}
	time.Sleep(settleDelay)
	err = s.mergeSample(newLatencyMeasure(t.SQL.Rate)(ctx, t))
	return s, err
}

// compareVariants measures the peak rate of each variant. It reverses their order each round, so that table growth
// biases none.
func (t *trial) compareVariants(ctx context.Context, variants []variant) (s sample, _ error) {
	t.Commands /= 2
	if err := t.sendUntilVisible(ctx, t.generateLifeCycles(4*t.Commands), t.generateSentinels()); err != nil {
		return s, err
	}
	rates := map[string][]float64{}
	for range costRounds {
		for _, v := range variants {
			rate, err := t.measureVariantRate(ctx, v)
			if err != nil {
				return s, err
			}
			rates[v.name] = append(rates[v.name], rate)
		}
		slices.Reverse(variants)
	}
	for _, v := range variants {
		s.addMetric(computeQuantile(rates[v.name], 0.5), "%s", commandRatePrefix+v.name)
	}
	return s, nil
}

func (t *trial) measureVariantRate(ctx context.Context, v variant) (_ float64, err error) {
	if v.hasSQLProjection {
		if err := t.env.applyProjection(ctx, []view{{name: "unused_ids", key: "id", query: "select id from unused"}}); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, t.env.runFreshetCommand(ctx, "projection", "drop", viewSchema)) }()
	}
	for _, component := range []stack.Component{stack.Commandsvc, stack.Projector} {
		if err := t.env.restartWithEnv(ctx, component, v.env...); err != nil {
			return 0, err
		}
	}
	t.closeIdleConnections()
	t.client.useIdempotencyKeys = v.useIdempotencyKeys
	if err := t.runWarmUp(ctx, t.Commands/8); err != nil {
		return 0, err
	}
	if v.isMonitorStopped {
		if err := t.env.StopComponent(stack.Monitor); err != nil {
			return 0, err
		}
	}
	measured, err := measureCommandRate(ctx, t)
	if err := errors.Join(err, t.env.StartComponent(ctx, stack.Monitor)); err != nil {
		return 0, err
	}
	return measured.metrics[0].value, pollUntil(ctx, 100*time.Millisecond, func() (empty bool, err error) {
		err = queryRow(ctx, t.env.WriteDB, `select not exists (select from outbox)`, &empty)
		return empty, err
	})
}
