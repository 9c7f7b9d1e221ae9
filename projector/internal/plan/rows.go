package plan

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"regexp"
	"strconv"
	"time"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/model"
)

// Marker is a record with which Debezium delimits a transaction.
type Marker struct {
	IsEnd bool
	// Number is the low 32 bits of the transaction's id, and RecordCount counts its captured rows' records. Only an END has them.
	Number      uint32
	RecordCount int64
}

var (
	endMarkerPrefix    = []byte("Struct{status=END,id=")
	beginMarkerPrefix  = []byte("Struct{status=BEGIN,")
	recordCountPattern = regexp.MustCompile(`^freshet\.captured_rows,event_count=(\d+)`)
)

// parseEndMarker reads what follows [endMarkerPrefix], such as
// 768:26919272,event_count=2,data_collections=[Struct{data_collection=freshet.captured_rows,event_count=2}].
func parseEndMarker(text []byte) (*Marker, error) {
	id, _, _ := bytes.Cut(text, []byte(":"))
	number, err := strconv.ParseInt(string(id), 10, 64)
	marker := &Marker{IsEnd: true, Number: uint32(number)}
	if i := bytes.Index(text, []byte("freshet.captured_rows")); i >= 0 && err == nil {
		if match := recordCountPattern.FindSubmatch(text[i:]); match != nil {
			marker.RecordCount, err = strconv.ParseInt(string(match[1]), 10, 64)
		}
	}
	return marker, err
}

// DecodeRowRecord is [DecodeRecord] for the topic of captured rows, which also has transaction markers and heartbeat records.
func DecodeRowRecord(record Record, origin Origin, g *readdb.Generation, projection model.RowProjection) *Delivery {
	d := &Delivery{Record: record, Origin: origin}
	switch value := record.Value; {
	case bytes.HasPrefix(value, beginMarkerPrefix):
		d.Marker = &Marker{}
	case bytes.HasPrefix(value, endMarkerPrefix):
		d.Marker, d.Err = parseEndMarker(value[len(endMarkerPrefix):])
	case bytes.HasPrefix(value, []byte("{")):
		if d.Outcome, d.Err = Heartbeat, json.Unmarshal(value, &d.Envelope); d.Err == nil && !d.Envelope.IsMark() {
			d.Err = errors.New("the record is an event, and its topic is reserved for captured rows")
		}
	default:
		var rows capture.Record
		if rows, d.Err = capture.ParseRecord(value); d.Err == nil {
			d.Rows, d.IsIgnored = &rows, projection.FindSource(rows.Header) < 0
			d.Envelope.SourceID, d.Envelope.OccurredAt = rows.Header.SourceID, time.UnixMicro(rows.Transaction.StartMicros)
		}
	}
	if d.Err != nil {
		d.Outcome = Unreadable
	} else if g.IsForeign(d.Envelope.SourceID) {
		d.Outcome = Foreign
	}
	return d
}
