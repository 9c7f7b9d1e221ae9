package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
)

// stepInterval separates an order's commands, so that one rarely waits for the response to the previous one.
const stepInterval = 100 * time.Millisecond

const p50Unit, p99Unit = "ms p50", "ms p99"

// samplingConfig sets how many commands a second are timed, and the poll interval. Timing every command of a fast load
// would take a core from the implementation.
type samplingConfig struct {
	perSecond    int
	pollInterval time.Duration
}

var denseSampling = samplingConfig{100, 500 * time.Microsecond}

// eventKey identifies an event.
type eventKey struct {
	orderID string
	version int
}

// commandTiming holds the timestamps of one command. Latencies are measured from due, so that a stall counts against
// every command that it delays.
type commandTiming struct {
	eventKey
	due, acknowledged, visible time.Time
}

func getAcknowledgedTime(w commandTiming) time.Time { return w.acknowledged }

func getVisibleTime(w commandTiming) time.Time { return w.visible }

func computeLatencies(timings []commandTiming, getEndTime func(commandTiming) time.Time) (p50, p99 float64) {
	times := make([]float64, len(timings))
	for i, w := range timings {
		times[i] = toMilliseconds(getEndTime(w).Sub(w.due))
	}
	return computeQuantile(times, 0.5), computeQuantile(times, 0.99)
}

func computeLatencyMetrics(timings []commandTiming) []metric {
	p50, p99 := computeLatencies(timings, getVisibleTime)
	return []metric{{unit: p50Unit, value: p50, lowerIsBetter: true}, {unit: p99Unit, value: p99, lowerIsBetter: true}}
}

func newLatencyMeasure(perSecond int) func(context.Context, *trial) (sample, error) {
	return func(ctx context.Context, t *trial) (sample, error) {
		timings, cpu, err := t.measureSteadyLoad(ctx, perSecond, t.LatencyFor, denseSampling)
		if err != nil {
			return sample{}, err
		}
		return sample{cpu: cpu, metrics: computeLatencyMetrics(timings)}, t.sendUntilVisible(ctx, nil, t.generateSentinels())
	}
}

func countSlots(perSecond int, duration time.Duration) int {
	return int(duration.Seconds() * float64(perSecond))
}

// newSchedule returns a function that sleeps until the next slot and returns the slot's due time.
func newSchedule(perSecond int) func() time.Time {
	jitter := rand.New(rand.NewPCG(seed, 0)) // keeps the schedule from synchronizing with an implementation's own polling
	startedAt, slot := time.Now(), 0.0
	return func() time.Time {
		due := startedAt.Add(time.Duration((slot + jitter.Float64()) / float64(perSecond) * float64(time.Second)))
		slot++
		sleepPrecisely(time.Until(due))
		return due
	}
}

// measureSteadyLoad sends commands at a fixed rate, and returns the timings of the sampled ones once they are visible.
func (t *trial) measureSteadyLoad(ctx context.Context, perSecond int, duration time.Duration, sampling samplingConfig) (timings []commandTiming, _ cpuTimes, _ error) {
	// The buffer fits every sample, because a sender must never block on the poller.
	acknowledged := make(chan commandTiming, countSlots(2*sampling.perSecond, duration)+len(lifeCycle))
	group, ctx := errgroup.WithContext(ctx)
	// Poll one command at a time, so that a slow implementation does not also receive more queries.
	group.Go(func() error {
		for w := range acknowledged {
			if err := pollUntil(ctx, sampling.pollInterval, func() (bool, error) {
				version, err := t.client.getOrderVersion(w.orderID)
				return version >= w.version, err
			}); err != nil {
				return err
			}
			w.visible = time.Now()
			timings = append(timings, w)
		}
		return nil
	})
	_, cpu, err := t.measureWork(countSlots(perSecond, duration), func() error {
		group.Go(func() error {
			defer close(acknowledged)
			return t.sendAtRate(ctx, perSecond, duration, sampling, func(w commandTiming) { acknowledged <- w })
		})
		return group.Wait()
	})
	return timings, cpu, err
}

// sendAtRate sends life cycles on a schedule, and calls onSample for each sampled command once it is acknowledged. It
// generates each order just before its slot, so memory does not grow with duration.
func (t *trial) sendAtRate(ctx context.Context, perSecond int, duration time.Duration, sampling samplingConfig, onSample func(commandTiming)) error {
	group, sending := errgroup.WithContext(ctx)
	steps, sampleEvery := 1+len(lifeCycle), max(1, perSecond/sampling.perSecond)
	waitForSlot, slot := newSchedule(perSecond), 0
	for remaining := (countSlots(perSecond, duration) + steps - 1) / steps; remaining > 0 && sending.Err() == nil; {
		batch := make([]commandSequence, min(remaining, max(1, countSlots(perSecond, stepInterval))))
		lastDone := make([]chan struct{}, len(batch))
		remaining -= len(batch)
		for step := range steps {
			for i := range batch {
				if step == 0 {
					batch[i] = t.generateLifeCycles(steps)[0]
				}
				s, due := batch[i], waitForSlot()
				previous, done, isSampled := lastDone[i], make(chan struct{}), slot%sampleEvery == 0
				lastDone[i] = done
				slot++
				group.Go(func() error {
					defer close(done)
					if previous != nil {
						<-previous
					}
					err := t.client.sendCommand(s.commands[step])
					if err == nil && isSampled {
						onSample(commandTiming{eventKey: eventKey{s.orderID, step + 1}, due: due, acknowledged: time.Now()})
					}
					return err
				})
			}
		}
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
