package plan

import (
	"cmp"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
)

// Outcome is what becomes of a record. Its values label metrics and spans.
type Outcome string

// The outcomes. The last four park the record.
const (
	Applied   Outcome = "applied"
	Duplicate Outcome = "duplicate"
	Heartbeat Outcome = "mark"
	Foreign   Outcome = "foreign"
	// Pending rows are stored until their transaction can be applied.
	Pending Outcome = "pending"

	Gap        = Outcome(readdb.Gap)
	Unreadable = Outcome(readdb.Unreadable)
	Failed     = Outcome(readdb.Failed)
	Conflict   = Outcome(readdb.Conflict)
)

// Stored is what a generation has of one aggregate.
type Stored struct {
	Stamp event.Stamp
	// HasConflict blocks every later version, which continues a history that the state does not have.
	HasConflict bool
	// Inbox has ids of applied events. It may be incomplete, since the stamp identifies nearly every duplicate.
	Inbox map[event.ID]bool
}

// Events is the plan for one aggregate.
type Events struct {
	// Decisions has one element for each event.
	Decisions []Decision
	// Applied has the events to pass to the model, and Stamp is the aggregate's stamp after them.
	Applied []*event.Envelope
	Stamp   event.Stamp
}

// ClassifyEvents classifies one aggregate's events, which are in version order. rejections has the model's errors from
// earlier plans of the same events.
func ClassifyEvents(events []*Delivery, stored Stored, rejections map[*event.Envelope]error) Events {
	decisions, appliedIDs := make([]Decision, len(events)), map[event.ID]bool{}
	var applied []*event.Envelope
	for i, d := range events {
		e := &d.Envelope
		err := cmp.Or(d.Err, rejections[e])
		outcome := classifyEvent(e.Stamp(), stored, stored.Inbox[e.EventID] || appliedIDs[e.EventID], err != nil)
		decisions[i] = Decision{d, outcome, err}
		stored.HasConflict = stored.HasConflict || outcome == Conflict
		if outcome == Applied {
			applied, appliedIDs[e.EventID], stored.Stamp.Version = append(applied, e), true, e.Version
			if occurredAt := e.Stamp().OccurredAt; occurredAt.After(stored.Stamp.OccurredAt) {
				stored.Stamp.OccurredAt = occurredAt
			}
		}
	}
	return Events{decisions, applied, stored.Stamp}
}

func classifyEvent(stamp event.Stamp, stored Stored, isInInbox, isRejected bool) Outcome {
	switch {
	case isInInbox || stored.Stamp.Includes(stamp):
		return Duplicate
	case stamp.Version <= stored.Stamp.Version:
		return Conflict
	case isRejected:
		return Failed
	case stamp.Version > stored.Stamp.Version+1 || stored.HasConflict:
		return Gap
	default:
		return Applied
	}
}
