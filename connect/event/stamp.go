package event

import "time"

// Aggregate identifies one aggregate of the write model.
type Aggregate struct {
	Type string
	ID   string
}

// Stamp is a position in an aggregate's history. The zero Stamp comes before the first event.
type Stamp struct {
	Version int64
	// OccurredAt is on the write database's clock, and increases with Version.
	OccurredAt time.Time
}

// Includes reports whether an aggregate at stamp s has applied the event with stamp e. It compares the time as well as
// the version, because a write database that was restored from a backup reuses versions.
func (s Stamp) Includes(e Stamp) bool {
	return e.Version <= s.Version && !e.OccurredAt.After(s.OccurredAt)
}
