package kafka

import "time"

const (
	// Between these two rates, in records a second, the longest linger grows from 0 to maxLinger.
	minLingerRate, maxLingerRate = 2000, 10_000
	// A large record counts as several, since it has more rows and sums.
	nominalRecordBytes = 512
	rateWindow         = 200 * time.Millisecond
	// The linger after a batch is at most this multiple of the batch's write time.
	lingerFactor = 4
	maxLinger    = 200 * time.Millisecond
)

// lingerPolicy lets batches grow under a high rate. Back to back they would hold a few dozen events each, and the read
// database would write every row and sum once for each of its events. Below minLingerRate nothing ever waits.
type lingerPolicy struct {
	windowStart time.Time
	recordCount int
	limit       time.Duration
	// deadline is when the next batch is due at the latest.
	deadline time.Time
}

func (p *lingerPolicy) recordBatch(recordCount, byteCount int, startedAt, endedAt time.Time) {
	p.recordCount += max(recordCount, byteCount/nominalRecordBytes)
	if window := endedAt.Sub(p.windowStart); window >= rateWindow {
		rate := min(max(minLingerRate, int(float64(p.recordCount)/window.Seconds())), maxLingerRate)
		*p = lingerPolicy{windowStart: endedAt, limit: maxLinger * time.Duration(rate-minLingerRate) / (maxLingerRate - minLingerRate)}
	}
	p.deadline = endedAt.Add(min(lingerFactor*endedAt.Sub(startedAt), p.limit))
}
