package service

import (
	"go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/time/rate"
)

// tracesPerSecond limits root traces. Tracing every command under heavy load would slow it and overload the collector,
// while a fixed ratio would miss the few requests of a debugging session.
const tracesPerSecond = 100

// rateLimitedSampler samples every root span, up to a rate.
type rateLimitedSampler struct{ limiter *rate.Limiter }

func newSampler() trace.Sampler {
	return trace.ParentBased(rateLimitedSampler{rate.NewLimiter(tracesPerSecond, tracesPerSecond)})
}

func (r rateLimitedSampler) ShouldSample(p trace.SamplingParameters) trace.SamplingResult {
	if r.limiter.Allow() {
		return trace.AlwaysSample().ShouldSample(p)
	}
	return trace.NeverSample().ShouldSample(p)
}

func (rateLimitedSampler) Description() string { return "RateLimited" }
