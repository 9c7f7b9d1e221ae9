package plan

import (
	"fmt"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/hashuuid"
	"freshet.test/freshet/internal/readdb"
)

// Decision is the outcome of one delivery.
type Decision struct {
	Delivery *Delivery
	Outcome  Outcome
	// Err is the cause of [Failed] and [Unreadable].
	Err error
}

// IsDeadLetter reports whether the record is parked for a cause that no earlier event removes.
func (d Decision) IsDeadLetter() bool {
	return d.Outcome == Unreadable || d.Outcome == Failed || d.Outcome == Conflict
}

// FormatCause says why the record is parked.
func (d Decision) FormatCause() string {
	switch d.Outcome {
	case Gap:
		return "it waits for an earlier event"
	case Conflict:
		return fmt.Sprintf("an earlier event had version %d too; was the write database restored?", d.Delivery.Envelope.Version)
	default:
		return readdb.SanitizeText(d.Err.Error())
	}
}

// BuildParkedRow returns the record's row in freshet.parked.
func (d Decision) BuildParkedRow() readdb.ParkedRecord {
	r, e := d.Delivery.Record, d.Delivery.Envelope
	row := readdb.ParkedRecord{Record: r.Record, Reason: readdb.ParkReason(d.Outcome), Error: d.FormatCause()}
	if d.Outcome != Unreadable {
		row.Identity, row.EventID, row.AggregateID, row.Version = e.EventID, e.EventID, e.AggregateID, e.Version
		return row
	}
	row.Identity = event.ID(hashuuid.NewV5(fmt.Appendf(nil, "%s %d %d %q %s", r.AggregateType, r.Partition, r.Offset, r.Key, r.Value)))
	_ = row.EventID.UnmarshalText(r.IDHeader) // it stays zero if the header is unreadable too
	if event.ValidateAggregateID(string(r.Key)) == nil {
		row.AggregateID = string(r.Key)
	}
	return row
}
