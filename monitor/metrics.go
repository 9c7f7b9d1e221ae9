package monitor

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/readdb"
)

type meters struct{ remediations metric.Int64Counter }

func (m *meters) countRemediations(ctx context.Context, kind remediation, count int) {
	m.remediations.Add(ctx, int64(count), metric.WithAttributes(attribute.String("freshet.healing", string(kind))))
}

// gauge is one metric of the status. A value that cannot be measured is omitted, not reported as 0.
type gauge struct {
	name, unit, description string
	recordValues            func(Status, recorder)
}

type recorder = func(value float64, attributes ...attribute.KeyValue)

func recordIfKnown[N int64 | float64](getValue func(Status) *N) func(Status, recorder) {
	return func(s Status, record recorder) {
		if value := getValue(s); value != nil {
			record(float64(*value))
		}
	}
}

func convertBoolToFloat(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func listGauges(w *Watcher) []gauge {
	return []gauge{
		{"freshet.freshness", "s", "How far a read model is behind the write model.", func(s Status, record recorder) {
			for _, p := range s.Projections {
				if p.FreshnessSeconds != nil {
					record(*p.FreshnessSeconds, attribute.String("freshet.projection", p.Name))
				}
			}
		}},
		{"freshet.view.failing", "{view}", "1 if a view of a serving read model fails, and otherwise 0.", func(s Status, record recorder) {
			for _, p := range s.Projections {
				if p.State == readdb.Serving {
					record(convertBoolToFloat(p.FailingView != ""), attribute.String("freshet.projection", p.Name))
				}
			}
		}},
		{"freshet.stale_after", "s", "The freshness window.", recordIfKnown(func(s Status) *float64 { return &s.StaleAfterSeconds })},
		{"freshet.stale_objects", "{object}", "Objects with a change that has been missing for longer than the window.", recordIfKnown(func(s Status) *int64 { return s.StaleObjects })},
		{"freshet.outbox.age", "s", "The age of the outbox's oldest row.", recordIfKnown(func(s Status) *float64 { return s.OutboxAgeSeconds })},
		{"freshet.pending_events", "{event}", "Events that a read model lacks.", recordIfKnown(func(s Status) *int64 { return s.PendingEvents })},
		{"freshet.consumer.lag", "{record}", "Records in Kafka that a read model has yet to read.", recordIfKnown(func(s Status) *int64 { return s.ConsumerLag })},
		{"freshet.dead_letters", "{record}", "Records that a read model could not apply.", recordIfKnown(func(s Status) *int64 { return s.DeadLetters })},
		{"freshet.gaps", "{object}", "Objects that wait for an event that is not a dead letter.", recordIfKnown(func(s Status) *int64 { return s.Gaps })},
		{"freshet.drift", "{difference}", "Differences that the last verification found.", recordIfKnown(func(s Status) *int64 { return s.Drift })},
		{"freshet.slot.retained", "By", "WAL that the connector's slot holds.", recordIfKnown(func(s Status) *int64 { return s.SlotRetainedBytes })},
		{"freshet.connector.running", "{connector}", "1 if Kafka Connect says that the connector is running.", func(s Status, record recorder) {
			record(convertBoolToFloat(s.Connector != nil && *s.Connector == connect.Running))
		}},
		{"freshet.auditing", "{monitor}", "1 if this monitor is the one that audits.", func(_ Status, record recorder) { record(convertBoolToFloat(w.auditor.IsLeader())) }},
		{"freshet.state", "{pipeline}", "1 for the pipeline's state, and 0 for the others.", func(s Status, record recorder) {
			for _, state := range []State{OK, Degraded, Down} {
				record(convertBoolToFloat(s.State == state), attribute.String("freshet.state", string(state)))
			}
		}},
		{"freshet.reason", "{reason}", "1 for each reason code that the status has, and 0 for the others.", func(s Status, record recorder) {
			for _, t := range ReasonKinds {
				record(convertBoolToFloat(slices.ContainsFunc(s.Reasons, func(r Reason) bool { return r.Code == t.Code })), attribute.String("freshet.code", string(t.Code)))
			}
		}},
	}
}

func newMeters(ctx context.Context, w *Watcher) (*meters, error) {
	meter, gauges := otel.Meter("freshet.test/freshet/monitor"), listGauges(w)
	remediations, err := meter.Int64Counter("freshet.healings", metric.WithUnit("{healing}"), metric.WithDescription("Faults that were repaired automatically."))
	instruments, observables := make([]metric.Float64ObservableGauge, len(gauges)), make([]metric.Observable, len(gauges))
	for i, g := range gauges {
		var gaugeErr error
		instruments[i], gaugeErr = meter.Float64ObservableGauge(g.name, metric.WithUnit(g.unit), metric.WithDescription(g.description))
		observables[i], err = instruments[i], errors.Join(err, gaugeErr)
	}
	_, callbackErr := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		s := w.GetStatus()
		for i, g := range gauges {
			g.recordValues(s, func(value float64, attributes ...attribute.KeyValue) {
				observer.ObserveFloat64(instruments[i], value, metric.WithAttributes(attributes...))
			})
		}
		return nil
	}, observables...)
	m := &meters{remediations}
	for _, kind := range allRemediations {
		m.countRemediations(ctx, kind, 0) // Prometheus sees no increase in a series that begins at 1
	}
	return m, errors.Join(err, callbackErr)
}
