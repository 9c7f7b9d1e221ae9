package audit

import (
	"context"
	"log/slog"
	"maps"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/writedb"
)

const (
	// maxResendCandidates also bounds the number of resent events in flight.
	maxResendCandidates = 100_000
	maxBackoff          = time.Minute
)

// resendTracker tracks rows across scans. A row is a resend candidate if it is neither applied nor parked although the
// watermark is later than its occurred_at. That does not prove a loss, since a row can commit long after it occurred. But once
// the watermark passes the time at which the row was first seen, the row preceded that heartbeat record in the WAL, and is
// lost.
type resendTracker struct {
	byID       map[event.ID]*resendCandidate
	scanNumber int
}

type resendCandidate struct {
	// dueAt is on the write database's clock. A missing row is resent once the watermark passes it, and a parked row is
	// compared once the clock does.
	dueAt        time.Time
	occurredAt   time.Time
	resendCount  int
	lastSeenScan int
	// resentInScan makes that scan resend a transaction's records in its later pages too.
	resentInScan int
}

func (t *resendTracker) startScan() {
	if t.scanNumber++; t.byID == nil {
		t.byID = map[event.ID]*resendCandidate{}
	}
}

func (t *resendTracker) endScan() {
	maps.DeleteFunc(t.byID, func(_ event.ID, candidate *resendCandidate) bool { return candidate.lastSeenScan != t.scanNumber })
}

// trackRow records that this scan has seen row. It returns nil if row is new and maxResendCandidates are tracked already.
func (t *resendTracker) trackRow(row *writedb.Row, now time.Time) *resendCandidate {
	candidate := t.byID[row.ID]
	if candidate == nil {
		if len(t.byID) >= maxResendCandidates {
			return nil
		}
		candidate = &resendCandidate{dueAt: now, occurredAt: row.OccurredAt.UTC()}
		t.byID[row.ID] = candidate
	}
	if candidate.dueAt.Sub(now) > maxBackoff+stepTimeout { // the clock has stepped back
		candidate.dueAt = now
	}
	candidate.lastSeenScan = t.scanNumber
	return candidate
}

// getBackoff limits the resend rate of an event that is lost repeatedly.
func getBackoff(resendCount int) time.Duration {
	return min(time.Second<<min(resendCount, 10)-time.Second, maxBackoff)
}

// countResent returns the number of candidates that were resent, and their earliest occurred_at.
func (t *resendTracker) countResent() (count int64, since *time.Time) {
	for _, candidate := range t.byID {
		if candidate.resendCount > 0 {
			if count++; since == nil || candidate.occurredAt.Before(*since) {
				since = &candidate.occurredAt
			}
		}
	}
	return count, since
}

func (a *Auditor) resendLostEvents(ctx context.Context, p *page) error {
	isLost := map[*writedb.Row]bool{}
	for _, result := range p.results {
		for _, row := range result.missing {
			// A watermark or a row with a future timestamp predates a backward clock step, so the timestamp is not comparable.
			watermark := result.watermarks[row.Aggregate.Type]
			if watermark.Sub(p.Now) > stepTimeout {
				watermark = time.Time{}
			}
			isOverdue := watermark.After(row.OccurredAt) || row.OccurredAt.After(p.Now)
			if row.isParked || row.isPending || !isOverdue && a.missingRows.byID[row.ID] == nil {
				continue
			}
			if candidate := a.missingRows.trackRow(row.Row, p.Now); candidate != nil && (watermark.After(candidate.dueAt) || candidate.resentInScan == a.missingRows.scanNumber) {
				isLost[row.Row] = true
			}
		}
	}
	if len(isLost) == 0 {
		return nil
	}

	var lost []writedb.Row
	for i := range p.Rows {
		if isLost[&p.Rows[i]] {
			lost = append(lost, p.Rows[i])
		}
	}
	if err := writedb.ResendRows(ctx, a.Write, lost); err != nil {
		return err
	}
	resentAt, err := postgres.ReadClock(ctx, a.Write)
	if err != nil {
		return err
	}
	for _, row := range lost {
		candidate := a.missingRows.byID[row.ID]
		if candidate.resentInScan != a.missingRows.scanNumber {
			candidate.resentInScan, candidate.resendCount = a.missingRows.scanNumber, candidate.resendCount+1
		}
		candidate.dueAt = resentAt.Add(getBackoff(candidate.resendCount - 1))
	}
	slog.Warn("sent lost events again", "events", len(lost), "firstType", lost[0].Aggregate.Type, "firstId", lost[0].Aggregate.ID)
	a.OnResend(ctx, len(lost))
	return nil
}
