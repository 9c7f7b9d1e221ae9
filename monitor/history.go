package monitor

import (
	"slices"
	"time"
)

const (
	sampleInterval = 5 * time.Second
	// rateWindowSeconds is long enough for a stable rate, since PostgreSQL updates its statistics once a second.
	rateWindowSeconds = 10
	historyLength     = time.Hour
)

// Rates are in records per second, heartbeat records included. Sent and Read also count transaction markers. A rate that cannot be measured is nil.
type Rates struct {
	// Written to either outbox, Sent to Kafka, and Read by the slowest serving projection.
	Written, Sent, Read *float64
}

// Sample is one point of the history.
type Sample struct {
	At time.Time
	// FreshnessSeconds is the maximum since the previous sample.
	FreshnessSeconds *float64
	Rates
}

type partition struct {
	topicID string
	number  int
}

// counter is the cumulative number of records that had passed a stage at one time, by partition.
type counter struct {
	at     time.Time
	counts map[partition]int64
}

// computeRateSince ignores new partitions. It returns nil if a count has decreased, as after a restore.
func (c counter) computeRateSince(before counter) *float64 {
	var records, compared int64
	for p, count := range c.counts {
		if earlier, isKnown := before.counts[p]; isKnown && count < earlier {
			return nil
		} else if isKnown {
			records, compared = records+count-earlier, compared+1
		}
	}
	if compared == 0 || !c.at.After(before.at) {
		return nil
	}
	return new(float64(records) / c.at.Sub(before.at).Seconds())
}

type counters struct{ written, sent, read counter }

func (o observation) getCounters() counters {
	c := counters{
		sent: counter{o.kafka.polledAt, map[partition]int64{}},
		read: counter{o.read.polledAt, map[partition]int64{}},
	}
	if o.write.err == nil {
		c.written = counter{o.write.polledAt, map[partition]int64{{}: o.write.InsertedCount + o.write.capturedCount}}
	}
	for _, offsets := range o.kafka.topics {
		for number, end := range offsets.End {
			c.sent.counts[partition{offsets.ID, number}] = end
		}
	}
	for _, g := range o.read.listServingGenerations() {
		for _, checkpoint := range g.checkpoints {
			p := partition{checkpoint.TopicID, int(checkpoint.Partition)}
			if slowest, isKnown := c.read.counts[p]; !isKnown || checkpoint.NextOffset < slowest {
				c.read.counts[p] = checkpoint.NextOffset
			}
		}
	}
	return c
}

// history keeps the last hour's samples in memory. It uses the watcher's observations, and sends no query.
type history struct {
	recent  []counters
	current Sample
	samples []Sample
}

// addSample must be called every second. It stores one sample per sampleInterval.
func (h *history) addSample(now time.Time, freshnessSeconds *float64, c counters) {
	h.recent = append(h.recent[max(0, len(h.recent)-rateWindowSeconds):], c)
	first := h.recent[0]
	h.current.At, h.current.Rates = now, Rates{c.written.computeRateSince(first.written), c.sent.computeRateSince(first.sent), c.read.computeRateSince(first.read)}
	if maximum := h.current.FreshnessSeconds; maximum == nil || freshnessSeconds != nil && *freshnessSeconds > *maximum {
		h.current.FreshnessSeconds = freshnessSeconds
	}
	if len(h.samples) > 0 && now.Sub(h.samples[len(h.samples)-1].At).Round(time.Second) < sampleInterval {
		return
	}
	h.samples = slices.DeleteFunc(append(h.samples, h.current), func(s Sample) bool { return now.Sub(s.At) > historyLength })
	h.current.FreshnessSeconds = nil
}
