package audit

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/txid"
)

// maxHorizonCandidates covers a lag of some seconds. A generation that lags further keeps its inbox entries until it has caught up.
const maxHorizonCandidates = 64

// horizonTracker finds, for each generation that reads rows, the latest snapshot none of whose transactions it lacks. Under traffic
// some of a scan's own snapshot are always in flight, so those of earlier scans are candidates too.
type horizonTracker struct {
	serverStart time.Time
	candidates  []txid.Snapshot // oldest first
	// completeCounts has, by generation id, how many of the candidates have no transaction that this scan found missing.
	completeCounts map[int32]int
}

func (t *horizonTracker) startScan() { t.completeCounts = nil }

// addPage takes a page of transactions.
func (t *horizonTracker) addPage(p *page) {
	if scan := p.transactions; t.completeCounts == nil {
		if !scan.ServerStart.Equal(t.serverStart) { // transaction ids may be reused
			t.serverStart, t.candidates = scan.ServerStart, nil
		}
		t.candidates = append(t.candidates[max(0, len(t.candidates)+1-maxHorizonCandidates):], scan.Snapshot)
		t.completeCounts = map[int32]int{}
	}
	for _, result := range p.results {
		count, isKnown := t.completeCounts[result.ID]
		if !isKnown {
			count = len(t.candidates)
		}
		for _, row := range result.missing {
			for count > 0 && t.candidates[count-1].HasEnded(row.Transaction.Number) {
				count--
			}
		}
		t.completeCounts[result.ID] = count
	}
}

// advanceHorizons follows a complete scan. It removes from measured each generation whose views lack more than the transactions that
// the scan found missing, and reports whether one of those serves.
func (a *Auditor) advanceHorizons(ctx context.Context, measured freshnessAccumulators) (isServingHeld bool, _ error) {
	for id, accumulator := range measured {
		g := accumulator.result.Generation
		if !g.ReadsRows() {
			continue
		}
		isCurrent, err := a.checkViewsAreCurrent(ctx, g)
		if count := a.horizons.completeCounts[id]; isCurrent && count > 0 {
			err = postgres.RunBatch(ctx, a.Read, func(batch *pgx.Batch) { readdb.QueueAdvanceHorizon(batch, g, a.horizons.candidates[count-1]) })
		}
		if err != nil && !postgres.IsUndefinedTable(err) { // a generation may have been replaced and dropped meanwhile
			return false, err
		}
		if !isCurrent {
			delete(measured, id)
			isServingHeld = isServingHeld || g.State == readdb.Serving
		}
	}
	return isServingHeld, nil
}

// checkViewsAreCurrent reports whether no view of g fails, and no source has had a change that triggers do not see. It holds the
// inbox's tokens during such a change.
func (a *Auditor) checkViewsAreCurrent(ctx context.Context, g readdb.Generation) (bool, error) {
	fingerprints, err := capture.ReadFingerprints(ctx, a.Write, g.Projection, g.Version)
	if err != nil {
		return false, err
	}
	state, err := readdb.ReadRowsState(ctx, a.Read, g)
	if err != nil || state.Horizon.Text == "" {
		return false, err
	}
	isHeld := !slices.Equal(state.Fingerprints, fingerprints)
	if isHeld != state.IsHeld {
		err = readdb.SaveIsHeld(ctx, a.Read, g, isHeld)
	}
	return err == nil && !isHeld && state.FailedView == "", err
}
