package monitor

import (
	"context"
	"math"
	"time"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

const (
	// A smaller backlog is scanned in well under a second.
	minEstimatedBacklog = 10_000
	// An estimate within this fraction of the last exact count may differ by sampling error alone.
	estimateTolerance = 0.1
	// maxUnsampledShare is the share of the backlog that may be captured transactions, which a sample of the outbox omits.
	maxUnsampledShare = estimateTolerance / 10
)

// staleEstimate stands in for the count of stale objects while the audit scans a large backlog.
type staleEstimate struct {
	count      int64
	measuredAt time.Time // on the read database's clock; zero without an estimate
}

// pollStaleEstimate returns no estimate if the exact count is recent, or on an error, which the other polls report.
func (p *Pipeline) pollStaleEstimate(ctx context.Context, read readDBState) (estimate staleEstimate) {
	findings := read.auditState.Findings
	if findings == nil || findings.Pending < minEstimatedBacklog || float64(findings.PendingTransactions) > maxUnsampledShare*float64(findings.Pending) ||
		read.now.Sub(findings.MeasuredAt) < time.Second {
		return estimate
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var serving []readdb.Generation
	for _, g := range read.listServingGenerations() {
		serving = append(serving, g.Generation)
	}
	if err := runSteps(
		func() (err error) { estimate.measuredAt, err = postgres.ReadClock(ctx, p.Read); return },
		func() (err error) {
			estimate.count, err = p.EstimateStaleObjects(ctx, serving, findings.StaleAfter)
			return
		},
	); err != nil {
		return staleEstimate{}
	}
	return estimate
}

// applyStaleEstimate replaces an exact count that estimate shows to be outdated. Only an exact count is ever 0.
func (s *Status) applyStaleEstimate(estimate staleEstimate) {
	exactCount := float64(*s.StaleObjects)
	if exactCount > 0 && estimate.measuredAt.After(*s.StaleObjectsAsOf) && math.Abs(float64(estimate.count)-exactCount) > estimateTolerance*exactCount {
		s.StaleObjects, s.StaleObjectsAsOf, s.StaleObjectsEstimated = new(max(1, estimate.count)), new(estimate.measuredAt.UTC()), true
	}
}
