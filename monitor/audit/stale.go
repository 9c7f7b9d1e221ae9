package audit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

// ErrNotServing means that a projection has no complete serving generation, so staleness is undefined.
var ErrNotServing = errors.New("a read model is missing or is being rebuilt, so stale objects cannot be listed")

// ForEachStaleObject calls visit with each stale object, oldest first. It is read-only, and needs no monitor.
func (d Databases) ForEachStaleObject(ctx context.Context, staleAfter time.Duration, visit func(StaleObject) error) error {
	stale := newStaleCounter(staleAfter, visit)
	return d.scanOutbox(ctx, false, func(_ context.Context, p *page) error {
		if !p.allServing {
			return ErrNotServing
		}
		return stale.addPage(p, nil)
	})
}

type staleCounter struct {
	staleAfter   time.Duration
	visit        func(StaleObject) error
	objects      aggregateSet
	pendingCount int64
	// pendingTransactionCount is a part of pendingCount.
	pendingTransactionCount int64
	isUnknown               bool
}

func newStaleCounter(staleAfter time.Duration, visit func(StaleObject) error) *staleCounter {
	return &staleCounter{staleAfter: staleAfter, visit: visit}
}

// findAppliedSinceStart returns the events of p that were stale when the scan started, and that a serving generation has
// applied since. They make the count exact as of the start, regardless of the scan's duration.
func (a *Auditor) findAppliedSinceStart(ctx context.Context, p *page) (map[event.ID]bool, error) {
	applied := map[event.ID]bool{}
	for _, result := range p.results {
		if result.State != readdb.Serving || p.transactions != nil {
			continue
		}
		isMissing := map[*writedb.Row]bool{}
		for _, row := range result.missing {
			isMissing[row.Row] = true
		}
		var ids []event.ID
		for i, row := range p.Rows {
			if p.startedAt.Sub(row.OccurredAt) <= a.StaleAfter {
				break
			}
			// Skip the rows that remain in the outbox only for another generation.
			hadPassed := a.previousWatermarks[result.ID][row.Aggregate.Type].After(row.OccurredAt) &&
				a.missingRows.byID[row.ID] == nil && a.parkedRows.byID[row.ID] == nil
			if !isMissing[&p.Rows[i]] && !hadPassed && slices.Contains(result.AggregateTypes, row.Aggregate.Type) {
				ids = append(ids, row.ID)
			}
		}
		if len(ids) == 0 {
			continue
		}
		appliedIDs, err := readdb.FindAppliedSince(ctx, a.Read, result.Generation, p.start, ids)
		if err != nil {
			return nil, err
		}
		maps.Copy(applied, appliedIDs)
	}
	return applied, nil
}

// addPage counts the rows of p that are missing or in appliedSinceStart.
func (c *staleCounter) addPage(p *page, appliedSinceStart map[event.ID]bool) error {
	c.isUnknown = c.isUnknown || !p.allServing
	parked := map[*writedb.Row]bool{} // has every row that a serving generation lacks
	for _, result := range p.results {
		for _, row := range result.missing {
			if result.State == readdb.Serving {
				parked[row.Row] = parked[row.Row] || row.isParked || row.isPending
			}
		}
	}
	if c.pendingCount += int64(len(parked)); p.transactions != nil {
		c.pendingTransactionCount += int64(len(parked))
	}
	for i, row := range p.Rows {
		if p.startedAt.Sub(row.OccurredAt) <= c.staleAfter {
			break
		}
		if isParked, missing := parked[&p.Rows[i]]; (missing || appliedSinceStart[row.ID]) && c.objects.addAggregate(row.Aggregate) {
			object := StaleObject{Type: row.Aggregate.Type, ID: row.Aggregate.ID, Version: row.Version, Since: row.OccurredAt.UTC(), Parked: isParked}
			if err := c.visit(object); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *staleCounter) getTotal() *int64 {
	if c.isUnknown {
		return nil
	}
	return new(int64(len(c.objects.hashes)))
}
