package apply

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/plan"
)

const instrumentationScope = "freshet.test/freshet/projector/projection"

var tracer = otel.Tracer(instrumentationScope)

// Metrics are a projector's instruments.
type Metrics struct {
	records, healings  metric.Int64Counter
	visibilityDuration metric.Float64Histogram
}

// NewMetrics uses the global meter provider.
func NewMetrics() (m Metrics) {
	// The names are valid, and nothing else can fail.
	meter := otel.Meter(instrumentationScope)
	m.records, _ = meter.Int64Counter("freshet.projector.records",
		metric.WithUnit("{record}"), metric.WithDescription("Records by outcome."))
	m.visibilityDuration, _ = meter.Float64Histogram("freshet.event.visibility.duration",
		metric.WithUnit("s"), metric.WithDescription("From an event's occurredAt until a serving read model has it."),
		metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300))
	m.healings, _ = meter.Int64Counter("freshet.healings",
		metric.WithUnit("{healing}"), metric.WithDescription("Faults that were repaired automatically."))
	return m
}

// RecordHealings counts automatic repairs of one kind.
func (m Metrics) RecordHealings(ctx context.Context, kind string, count int) {
	m.healings.Add(ctx, int64(count), metric.WithAttributes(attribute.String("freshet.healing", kind)))
}

// batchReport emits the metrics, spans and logs of a committed batch.
type batchReport struct {
	writer                 *Writer
	projection             attribute.KeyValue
	recordOptions          []metric.RecordOption
	recordCount            int
	startedAt, committedAt time.Time
	countsByOutcome        map[plan.Outcome]int64
	foreignSourceID        string
}

func (w *Writer) newBatchReport(recordCount int, startedAt time.Time) *batchReport {
	projection := attribute.String("freshet.projection", w.Generation.Projection)
	return &batchReport{
		writer: w, projection: projection, recordOptions: []metric.RecordOption{metric.WithAttributeSet(attribute.NewSet(projection))},
		recordCount: recordCount, startedAt: startedAt, committedAt: time.Now(), countsByOutcome: map[plan.Outcome]int64{},
	}
}

func (r *batchReport) addDecisions(ctx context.Context, decisions []plan.Decision) {
	for _, d := range decisions {
		record, envelope := &d.Delivery.Record, &d.Delivery.Envelope
		r.countsByOutcome[d.Outcome]++
		if d.Outcome == plan.Applied && r.writer.IsServing.Load() {
			r.writer.env.Metrics.visibilityDuration.Record(ctx, max(0, r.committedAt.Sub(envelope.OccurredAt).Seconds()), r.recordOptions...)
		}
		if d.Outcome == plan.Foreign {
			r.foreignSourceID = cmp.Or(r.foreignSourceID, envelope.SourceID)
		}
		if spanCtx := r.recordSpan(ctx, d); d.IsDeadLetter() {
			slog.ErrorContext(spanCtx, "dead letter", "projection", r.writer.Generation.Projection, "aggregateType", record.AggregateType,
				"key", string(record.Key), "partition", record.Partition, "offset", record.Offset, "reason", d.Outcome, "error", d.FormatCause())
		}
	}
}

// addRecords takes the records of one transaction, whose start is the only time that they have.
func (r *batchReport) addRecords(ctx context.Context, records []*plan.Delivery, outcome plan.Outcome) {
	r.addDecisions(ctx, []plan.Decision{{Delivery: records[0], Outcome: outcome}})
	r.countsByOutcome[outcome] += int64(len(records) - 1)
}

func (r *batchReport) recordTotals(ctx context.Context) {
	if r.foreignSourceID != "" { // after a failure, the next foreign heartbeat record tries again
		_ = readdb.SaveForeignRecord(ctx, r.writer.env.ReadDB, r.writer.Generation, readdb.SanitizeText(r.foreignSourceID))
	}
	for outcome, count := range r.countsByOutcome {
		r.writer.env.Metrics.records.Add(ctx, count, metric.WithAttributes(r.projection, attribute.String("freshet.outcome", string(outcome))))
	}
}

// recordSpan adds the batch's transaction to the trace of the command that caused d.
func (r *batchReport) recordSpan(ctx context.Context, d plan.Decision) context.Context {
	record, envelope := &d.Delivery.Record, &d.Delivery.Envelope
	if len(record.Traceparent) == 0 {
		return ctx
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": string(record.Traceparent)})
	ctx, span := tracer.Start(ctx, "process "+record.AggregateType, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(r.startedAt))
	defer span.End()
	if !span.IsRecording() {
		return ctx
	}
	span.SetAttributes(
		r.projection,
		attribute.String("messaging.system", "kafka"),
		attribute.String("messaging.operation.type", "process"),
		attribute.String("messaging.message.id", envelope.EventID.String()),
		attribute.Int64("messaging.kafka.offset", record.Offset),
		attribute.Int("messaging.batch.message_count", r.recordCount),
		attribute.String("freshet.aggregate.id", envelope.AggregateID),
		attribute.Int64("freshet.aggregate.version", envelope.Version),
		attribute.String("freshet.event.type", envelope.Type),
		attribute.String("freshet.outcome", string(d.Outcome)),
	)
	if d.IsDeadLetter() {
		span.SetStatus(codes.Error, d.FormatCause())
	}
	return ctx
}
