package service

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"

	"go.opentelemetry.io/otel/trace"
)

func readLogLevel() (level slog.Level, _ error) {
	if level.UnmarshalText([]byte(cmp.Or(os.Getenv("FRESHET_LOG_LEVEL"), "info"))) != nil {
		return level, errors.New("FRESHET_LOG_LEVEL must be debug, info, warn or error")
	}
	return level, nil
}

func startLogging(name string) error {
	level, err := readLogLevel()
	slog.SetDefault(slog.New(traceIDHandler{slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level})}).With("service", name))
	return err
}

type traceIDHandler struct{ slog.Handler }

func (h traceIDHandler) Handle(ctx context.Context, record slog.Record) error {
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		record.AddAttrs(slog.String("trace_id", span.TraceID().String()), slog.String("span_id", span.SpanID().String()))
	}
	return h.Handler.Handle(ctx, record)
}

func (h traceIDHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return traceIDHandler{h.Handler.WithAttrs(attrs)}
}

func (h traceIDHandler) WithGroup(name string) slog.Handler {
	return traceIDHandler{h.Handler.WithGroup(name)}
}
