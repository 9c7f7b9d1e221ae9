package service

import (
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/trace"
)

func TestSamplerRateLimitsOnlyRootSpans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sampler := newSampler()
		countSampled := func(traceparent string) (n int) {
			ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": traceparent})
			for range 1000 {
				if sampler.ShouldSample(trace.SamplingParameters{ParentContext: ctx}).Decision == trace.RecordAndSample {
					n++
				}
			}
			return n
		}
		for range 2 {
			if rootCount, childCount := countSampled(""), countSampled("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"); rootCount != 100 || childCount != 1000 {
				t.Errorf("of 1,000 requests in a second, %d were traced, and %d that their caller traces", rootCount, childCount)
			}
			time.Sleep(time.Second)
		}
	})
}
