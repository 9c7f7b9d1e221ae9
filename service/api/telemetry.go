package api

import (
	"cmp"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/labstack/echo/v4"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/semconv/v1.43.0/httpconv"
	"go.opentelemetry.io/otel/trace"
)

// wrapWithTracing skips the requests that belong to no trace, because otelhttp takes a seventh of a command's time.
func wrapWithTracing(next http.Handler, title string) http.Handler {
	_, isExporting := otel.GetTracerProvider().(*sdk.TracerProvider)
	tracingHandler := otelhttp.NewHandler(next, title, otelhttp.WithMeterProvider(noop.NewMeterProvider()))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isExporting || r.Header["Traceparent"] != nil {
			tracingHandler.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

var knownMethods = []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead, http.MethodOptions}

// newMetricsMiddleware names a request's span after its route, and records its duration with cached attributes.
func newMetricsMiddleware() echo.MiddlewareFunc {
	type series struct {
		method, route string
		status        int
	}
	var attributes sync.Map // of []metric.RecordOption, by series
	// The standard name and these buckets cannot cause an error.
	durations, _ := httpconv.NewServerRequestDuration(otel.Meter("freshet.test/freshet/service/api"),
		metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10))
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			ctx, started, s := c.Request().Context(), time.Now(), series{method: c.Request().Method, route: cmp.Or(c.Path(), "none")}
			if !slices.Contains(knownMethods, s.method) {
				s.method = string(httpconv.RequestMethodOther)
			}
			if span := trace.SpanFromContext(ctx); span.IsRecording() {
				span.SetName(s.method + " " + s.route)
				span.SetAttributes(semconv.HTTPRoute(s.route))
			}
			if err := next(c); err != nil {
				c.Error(err)
			}
			s.status = c.Response().Status
			options, known := attributes.Load(s)
			if !known {
				options = []metric.RecordOption{metric.WithAttributeSet(attribute.NewSet(
					semconv.HTTPRequestMethodKey.String(s.method), semconv.HTTPRoute(s.route), semconv.HTTPResponseStatusCode(s.status)))}
				attributes.Store(s, options)
			}
			durations.Inst().Record(ctx, time.Since(started).Seconds(), options.([]metric.RecordOption)...)
			return nil
		}
	}
}
