// Package plan decides what becomes of each record: it is applied, skipped as a duplicate, or parked. Its functions
// do no I/O and do not modify their arguments.
package plan

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/projector/internal/model"
)

// Record is a Kafka record with its header id.
type Record struct {
	readdb.Record
	IDHeader []byte
}

// GetPartition returns the partition that r was read from.
func (r *Record) GetPartition() topic.Partition {
	return topic.Partition{AggregateType: r.AggregateType, Number: r.Partition}
}

// Origin is where a record was read.
type Origin int

// The origins. Only a record from Kafka moves a checkpoint.
const (
	FromKafka Origin = iota
	FromParkedGaps
	FromDeadLetters
)

// Delivery is a decoded record.
type Delivery struct {
	Record   Record
	Origin   Origin
	Envelope event.Envelope
	// Outcome is empty for an event, whose outcome depends on the stored state.
	Outcome Outcome
	// Err is why the record cannot be applied.
	Err error

	// Rows or Marker is set for a record on the topic of captured rows, unless it has an Outcome.
	Rows   *capture.Record
	Marker *Marker
	// IsIgnored is true for the rows of a table that the projection does not read.
	IsIgnored bool
}

// DecodeRecord parses and validates a record that g reads.
func DecodeRecord(record Record, origin Origin, g *readdb.Generation, projection model.EventProjection) *Delivery {
	d := &Delivery{Record: record, Origin: origin}
	if len(record.Value) == 0 {
		d.Err = errors.New("the record has no value")
	} else if d.Err = json.Unmarshal(record.Value, &d.Envelope, jsontext.AllowDuplicateNames(true)); d.Err == nil {
		d.Err = d.Envelope.Validate()
	}
	// The outbox puts the data last, so a batch need not hold it twice.
	if prefix := bytes.TrimSuffix(record.Value, []byte("}")); bytes.HasSuffix(prefix, d.Envelope.Data) {
		d.Envelope.Data = prefix[len(prefix)-len(d.Envelope.Data):]
	}
	switch {
	case d.Err != nil:
		d.Outcome = Unreadable
	case g.IsForeign(d.Envelope.SourceID):
		d.Outcome = Foreign
	case d.Envelope.IsMark():
		d.Outcome = Heartbeat
	default:
		d.Err = projection.ValidateEvent(record.AggregateType, &d.Envelope)
	}
	return d
}
