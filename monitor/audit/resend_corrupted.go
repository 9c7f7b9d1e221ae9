package audit

import (
	"context"
	"log/slog"
	"slices"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

// maxComparedRows bounds the payloads, of up to a megabyte each, that are hashed for one page.
const maxComparedRows = 250

// resendCorruptedEvents resends the rows whose parked record differs from the outbox payload, and so was changed in transit.
func (a *Auditor) resendCorruptedEvents(ctx context.Context, p *page) error {
	dueRows := a.findDueParkedRows(p)
	if len(dueRows) == 0 {
		return nil
	}
	digests, err := writedb.ReadPayloadDigests(ctx, a.Write, dueRows)
	if err != nil {
		return err
	}
	var corruptedIDs []event.ID
	for _, result := range p.results {
		ids, err := readdb.FindCorruptedEvents(ctx, a.Read, result.Generation, digests)
		if err != nil {
			return err
		}
		corruptedIDs = append(corruptedIDs, ids...)
	}
	rows := slices.DeleteFunc(dueRows, func(row writedb.Row) bool { return !slices.Contains(corruptedIDs, row.ID) })
	if len(rows) == 0 {
		return nil
	}
	if err := writedb.ResendRows(ctx, a.Write, rows); err != nil {
		return err
	}
	slog.Warn("sent corrupted events again", "events", len(rows), "firstType", rows[0].Aggregate.Type, "firstId", rows[0].Aggregate.ID)
	a.OnResend(ctx, len(rows))
	return nil
}

// findDueParkedRows returns the parked rows whose backoff has ended, and starts their next one.
func (a *Auditor) findDueParkedRows(p *page) (dueRows []writedb.Row) {
	for _, result := range p.results {
		for _, row := range result.missing {
			if !row.isParked {
				continue
			}
			candidate := a.parkedRows.trackRow(row.Row, p.Now)
			if candidate != nil && !candidate.dueAt.After(p.Now) && len(dueRows) < maxComparedRows {
				candidate.resendCount++
				candidate.dueAt = p.Now.Add(getBackoff(candidate.resendCount))
				dueRows = append(dueRows, *row.Row)
			}
		}
	}
	return dueRows
}
