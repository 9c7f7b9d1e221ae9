package event

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// MaxEnvelopeBytes keeps a record, with its key and headers, under Kafka's default limit of 1 MiB.
	MaxEnvelopeBytes = 1_000_000
	// MaxAggregateIDBytes is the maximum length of an aggregate's id.
	MaxAggregateIDBytes = 512
	// MarkType is the type of heartbeat records, which Debezium's heartbeat puts on every partition.
	MarkType = "freshet.Mark"
)

// Envelope is the value of a Kafka record: one event of one aggregate, or a heartbeat record.
type Envelope struct {
	EventID       ID        `json:"eventId"`
	AggregateID   string    `json:"aggregateId"`
	Version       int64     `json:"version"`
	OccurredAt    time.Time `json:"occurredAt"`
	Type          string    `json:"type"`
	SchemaVersion int       `json:"schemaVersion"`
	// SourceID identifies the write database. An envelope of format version 1 has none.
	SourceID string          `json:"sourceId,omitempty"`
	Data     json.RawMessage `json:"data"`
}

// IsMark reports whether e is a heartbeat record, which belongs to no aggregate and only shows that the pipeline
// advanced at e.OccurredAt.
func (e *Envelope) IsMark() bool { return e.Type == MarkType }

// Stamp returns e's position in its aggregate's history.
func (e *Envelope) Stamp() Stamp {
	// PostgreSQL keeps microseconds; a finer time would never compare equal to its stored copy.
	return Stamp{Version: e.Version, OccurredAt: e.OccurredAt.Truncate(time.Microsecond)}
}

// Validate returns an error that names the first field that is missing or out of range.
func (e *Envelope) Validate() error {
	switch {
	case e.EventID == ID{}:
		return errors.New("eventId is missing")
	case e.Version < 1:
		return errors.New("version must be 1 or more")
	case e.OccurredAt.IsZero():
		return errors.New("occurredAt is missing")
	case e.Type == "":
		return errors.New("type is missing")
	case e.SchemaVersion < 1:
		return errors.New("schemaVersion must be 1 or more")
	}
	return ValidateAggregateID(e.AggregateID)
}

// ValidateAggregateID returns an error if id is not a valid aggregate id.
func ValidateAggregateID(id string) error {
	switch {
	case id == "":
		return errors.New("aggregateId is missing")
	case len(id) > MaxAggregateIDBytes:
		return fmt.Errorf("aggregateId is longer than %d bytes", MaxAggregateIDBytes)
	case !utf8.ValidString(id) || strings.ContainsRune(id, 0):
		return errors.New("aggregateId is not text that PostgreSQL can store")
	}
	return nil
}
