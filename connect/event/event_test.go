package event_test

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"
	"time"

	"freshet.test/freshet/connect/event"
)

var noon = time.Date(2030, 1, 31, 12, 0, 0, 123456000, time.UTC)

func TestTokenSurvivesRoundTrip(t *testing.T) {
	for _, id := range []string{"1", "a/b, c?d=é", strings.Repeat("𝄞", event.MaxAggregateIDBytes/4)} {
		expected := event.Token{
			Type: strings.Repeat("t", 40), ID: id,
			Version: 1 << 40, OccurredAt: noon,
		}
		text := expected.String()
		if url.QueryEscape(text) != text {
			t.Errorf("%q is not URL-safe", text)
		}
		if actual, err := event.ParseToken(text); err != nil || actual != expected {
			t.Errorf("actual %v, %v; expected %v", actual, err, expected)
		}
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(event.Token{Type: "order", ID: "1", Version: 1, OccurredAt: noon}.String())
	f.Add("")
	f.Add("AQ")
	f.Fuzz(func(t *testing.T, text string) {
		token, err := event.ParseToken(text)
		if err != nil {
			return
		}
		if again, err := event.ParseToken(token.String()); err != nil || again != token {
			t.Fatalf("%v round-tripped as %v, %v", token, again, err)
		}
		if token.Version < 1 || event.ValidateAggregateID(token.ID) != nil {
			t.Fatalf("accepted %v", token)
		}
	})
}

func TestIncludesComparesVersionAndTime(t *testing.T) {
	at := event.Stamp{Version: 3, OccurredAt: noon}
	for e, expected := range map[event.Stamp]bool{
		at: true,
		{Version: 2, OccurredAt: noon.Add(-time.Second)}: true,
		{Version: 4, OccurredAt: noon.Add(-time.Second)}: false,
		{Version: 2, OccurredAt: noon.Add(time.Second)}:  false,
	} {
		if actual := at.Includes(e); actual != expected {
			t.Errorf("Includes(%v) = %v", e, actual)
		}
	}
}

func TestEnvelopeErrorNamesInvalidField(t *testing.T) {
	const validJSON = `{"eventId":"01890a5d-ac96-774b-bcce-b302099a8057","aggregateId":"a","version":1,` +
		`"occurredAt":"2030-01-31T12:00:00Z","type":"T","schemaVersion":1,"data":{}}`
	parseAndValidate := func(text string) error {
		var e event.Envelope
		if err := json.Unmarshal([]byte(text), &e); err != nil {
			return err
		}
		if again, _ := json.Marshal(e); text == validJSON && string(again) != validJSON {
			t.Errorf("round-tripped as %s", again)
		}
		return e.Validate()
	}
	if err := parseAndValidate(validJSON); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ old, replacement, expected string }{
		{`"eventId"`, `"x"`, "eventId"},
		{`8057`, `805g`, "UUID"},
		{`"a"`, `""`, "aggregateId"},
		{`"a"`, `"\u0000"`, "aggregateId"},
		{`"a"`, `"` + strings.Repeat("a", event.MaxAggregateIDBytes+1) + `"`, "aggregateId"},
		{`"version":1`, `"version":0`, "version"},
		{`"occurredAt"`, `"x"`, "occurredAt"},
		{`"T"`, `""`, "type"},
		{`"schemaVersion"`, `"x"`, "schemaVersion"},
	} {
		if err := parseAndValidate(strings.Replace(validJSON, c.old, c.replacement, 1)); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("with %.20s for %s: actual %v, expected an error about %s", c.replacement, c.old, err, c.expected)
		}
	}
}
