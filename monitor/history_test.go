package monitor

import (
	"fmt"
	"testing"
	"time"

	"freshet.test/freshet/internal/readdb"
)

func formatOptional(value *float64) string {
	if value == nil {
		return "unknown"
	}
	return fmt.Sprint(*value)
}

func TestRateIsNilUnlessMeasurable(t *testing.T) {
	type counts = map[partition]int64
	first, second, recreated := partition{"a", 0}, partition{"a", 1}, partition{"b", 0}
	before := counter{time.Unix(100, 0), counts{first: 1000}}
	for name, c := range map[string]struct {
		at       int64
		counts   counts
		expected string
	}{
		"increasing":           {104, counts{first: 1200}, "50"},
		"constant":             {104, counts{first: 1000}, "0"},
		"with a new partition": {104, counts{first: 1200, second: 1e9}, "50"},
		"in a new topic":       {104, counts{recreated: 2000}, "unknown"},
		"restored":             {104, counts{first: 10}, "unknown"},
		"down":                 {104, nil, "unknown"},
		"with a hanging poll":  {100, counts{first: 1000}, "unknown"},
	} {
		if actual := formatOptional(counter{time.Unix(c.at, 0), c.counts}.computeRateSince(before)); actual != c.expected {
			t.Errorf("%s: expected %s, actual %s", name, c.expected, actual)
		}
	}
}

func TestReadRateUsesSlowestServingProjection(t *testing.T) {
	buildGeneration := func(state readdb.GenerationState, offset int64) observedGeneration {
		return observedGeneration{State: state, checkpoints: []readdb.Checkpoint{{TopicID: "a", NextOffset: offset}}}
	}
	o := observation{read: readDBState{generations: []observedGeneration{buildGeneration(readdb.Serving, 90), buildGeneration(readdb.Building, 5), buildGeneration(readdb.Serving, 70)}}}
	if actual := o.getCounters().read.counts[partition{"a", 0}]; actual != 70 {
		t.Errorf("expected offset 70, actual %d", actual)
	}
}

func TestHistoryRetainsOneHourOfMaxima(t *testing.T) {
	var h history
	const seconds, spike = 2 * 3600, 2*3600 - 13
	for second := range int64(seconds + 1) {
		now, freshness := time.Unix(second, 0), new(0.2)
		if second == spike {
			freshness = new(9.0)
		} else if second > seconds-5 {
			freshness = nil
		}
		h.addSample(now, freshness, counters{sent: counter{now, map[partition]int64{{}: 30 * second}}})
	}
	if n := len(h.samples); n != 721 || h.samples[0].At.Unix() != 3600 {
		t.Fatalf("expected 721 samples from time 3600, actual %d from %d", n, h.samples[0].At.Unix())
	}
	var actual []byte
	for _, s := range h.samples[717:] {
		actual = fmt.Appendf(actual, "%s at %s/s; ", formatOptional(s.FreshnessSeconds), formatOptional(s.Sent))
	}
	if expected := "0.2 at 30/s; 9 at 30/s; 0.2 at 30/s; unknown at 30/s; "; string(actual) != expected {
		t.Errorf("expected %s\nactual   %s", expected, actual)
	}
}
