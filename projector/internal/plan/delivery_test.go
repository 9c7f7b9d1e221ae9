package plan_test

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/fold"
	"freshet.test/freshet/projector/internal/plan"
	"freshet.test/freshet/projector/projection"
)

// Any record must end as an event that the engine's tables accept, or as a dead letter that they accept.
func FuzzDecodeRecord(f *testing.F) {
	const valid = `{"eventId":"0190a000-0000-7000-8000-000000000001","aggregateId":"a","version":1,` +
		`"occurredAt":"2030-01-01T00:00:00.000001Z","type":"Changed","schemaVersion":1,"data":{"n":[1]}}`
	for _, edit := range [][2]string{{}, {"Changed", event.MarkType}, {"Changed", `\u0000`}, {`"a"`, `"\ud800"`}, {":1,", ":1e99,"}, {"2030", "0000"}, {valid, "null"}, {valid, ""}} {
		f.Add([]byte("a"), []byte(strings.Replace(valid, edit[0], edit[1], 1)), []byte("\xff"))
	}
	items, err := fold.NewProjection(projection.Projection{Name: "items", Version: 1, Aggregates: []projection.Source{projection.Aggregate[string]{
		Type: "item", Snapshot: projection.StateFromSQL[string](""), Fold: projection.Handlers(projection.Replace[string]("Changed")),
	}}}.Spec())
	require.NoError(f, err)

	f.Fuzz(func(t *testing.T, key, value, id []byte) {
		d := plan.DecodeRecord(plan.Record{AggregateType: "item", Key: key, Value: bytes.Clone(value), IDHeader: id}, plan.FromKafka, &readdb.Generation{}, items)
		if d.Outcome != plan.Unreadable {
			require.NoError(t, d.Envelope.Validate())
			require.Contains(t, string(value), "{")
		}
		if d.Err == nil {
			require.True(t, d.Outcome == plan.Heartbeat || d.Envelope.Type == "Changed", "%+v has neither a handler nor an error", d.Envelope)
			return
		}
		decision := plan.Decision{Delivery: d, Outcome: plan.Failed, Err: d.Err}
		if d.Outcome == plan.Unreadable {
			decision.Outcome = plan.Unreadable
		}
		row := decision.BuildParkedRow()
		for _, text := range []string{row.Error, row.AggregateID} {
			require.True(t, utf8.ValidString(text) && !strings.ContainsRune(text, 0), "PostgreSQL cannot store %q", text)
		}
		require.True(t, bytes.Equal(row.Value, value))
		require.NotEmpty(t, row.Error)
		require.NotZero(t, row.Identity)
		require.LessOrEqual(t, len(row.AggregateID), event.MaxAggregateIDBytes)
	})
}
