package fresh

import (
	"slices"
	"time"

	"freshet.test/freshet/connect/event"
)

const (
	// readOnlyID is the id in the token of a transaction that has no transaction id.
	readOnlyID = "0"
	// auditPollInterval applies while a request waits for an audit, which sends no notification.
	auditPollInterval = 25 * time.Millisecond
	// requiredAdvanceCount is 2, because the first advance may come from an audit round that began before the request.
	requiredAdvanceCount = 2
)

// needsAudit reports whether no stamp can show that the projection includes t. One transaction may both append events and
// change captured rows, so a token also stands for the changes of the other kind.
func (v *snapshot) needsAudit(t event.Token) bool {
	isRowsToken := t.Type == event.RowsType
	return isRowsToken != slices.Contains(v.AggregateTypes, event.RowsType) || isRowsToken && t.ID == readOnlyID
}

// auditWait waits until an audit confirms all that had committed when a request arrived. freshet.wait_for_token has the same
// rules in SQL.
type auditWait struct {
	// startedAt is on this process's monotonic clock, and arrivedAt on the read database's clock.
	startedAt, arrivedAt time.Time
	previous             *snapshot
	advanceCount         int
}

// observeSnapshot must be called with each poll's snapshot. It reports whether v includes all that had committed at startedAt.
func (w *auditWait) observeSnapshot(v *snapshot) (isConfirmed bool) {
	// Times from another server, or from before the clock stepped back, are not comparable with later ones.
	if w.previous == nil || v.Now.Before(w.previous.Now) || v.GetServerID() != w.previous.GetServerID() {
		w.arrivedAt, w.advanceCount = v.Now, 0
	} else if v.AsOf.After(w.previous.AsOf) {
		w.advanceCount++
	}
	w.previous = v
	// A forward step of the clock moves AsOf past arrivedAt, but does not reduce its age.
	return w.advanceCount >= requiredAdvanceCount && !v.AsOf.Before(w.arrivedAt) && v.Now.Sub(v.AsOf) <= v.readAt.Sub(w.startedAt)
}
