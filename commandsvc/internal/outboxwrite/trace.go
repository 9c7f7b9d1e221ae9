package outboxwrite

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"freshet.test/freshet/internal/writedb"
)

// startSpans starts a producer span for each event that is part of a trace, and sets the entry's Traceparent, which
// Debezium copies into the record's traceparent header.
func startSpans(ctx context.Context, entries []writedb.Entry, parentSpans []trace.Span) (end func(error)) {
	var spans []trace.Span
	for i, e := range entries {
		parent := parentSpans[i]
		if parent == nil {
			parent = trace.SpanFromContext(ctx)
		}
		if !parent.SpanContext().IsValid() {
			continue
		}
		// The global provider would add five modules to every service that appends.
		tracer := parent.TracerProvider().Tracer("freshet.test/freshet/commandsvc/outbox")
		spanCtx, span := tracer.Start(trace.ContextWithSpan(ctx, parent), "append "+e.Aggregate.Type, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(
			attribute.String("messaging.operation.type", "create"),
			attribute.String("messaging.message.id", e.ID.String()),
			attribute.String("freshet.aggregate.id", e.Aggregate.ID),
			attribute.String("freshet.event.type", e.Type),
			attribute.Int("messaging.batch.message_count", len(entries)),
		))
		spans = append(spans, span)
		headers := propagation.MapCarrier{}
		propagation.TraceContext{}.Inject(spanCtx, headers)
		entries[i].Traceparent = headers["traceparent"]
	}
	return func(err error) {
		for _, span := range spans {
			if err != nil {
				span.SetStatus(codes.Error, err.Error())
			}
			span.End()
		}
	}
}
