package kafka

import (
	"testing"
	"time"
)

func TestLingerStartsAboveTheMinimumRate(t *testing.T) {
	const writeTime = 10 * time.Millisecond
	var p lingerPolicy
	now := time.Now()
	for _, phase := range []struct {
		perSecond, bytes int
		expected         time.Duration
	}{{500, 300, 0}, {10_000, 300, lingerFactor * writeTime}, {1500, 300, 0}, {1500, 2000, lingerFactor * writeTime}, {2400, 300, writeTime}} {
		var linger time.Duration
		for range 100 {
			records := int((writeTime + linger).Seconds() * float64(phase.perSecond))
			now = now.Add(linger + writeTime)
			p.recordBatch(records, records*phase.bytes, now.Add(-writeTime), now)
			linger = p.deadline.Sub(now)
		}
		if (linger - phase.expected).Abs() > phase.expected/10 {
			t.Errorf("at %d/s the linger is %v, expected %v", phase.perSecond, linger, phase.expected)
		}
	}
}
