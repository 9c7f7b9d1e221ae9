package load

import (
	"encoding/json/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// listRequestIDs returns the ids in the bodies that would be sent.
func listRequestIDs(t *testing.T, lines ...string) (ids []string) {
	t.Helper()
	occurrences := occurrenceCounter{}
	for _, text := range lines {
		r, err := occurrences.buildRequest(Line{Text: []byte(text)}, "")
		require.NoError(t, err)
		var sent Order
		if err := json.Unmarshal(r.body, &sent); err != nil || sent.OrderID != r.id {
			t.Fatalf("the body %s does not contain the id %q: %v", r.body, r.id, err)
		}
		ids = append(ids, r.id)
	}
	return ids
}

func TestDerivedIDsAreStableAcrossFileEdits(t *testing.T) {
	const mug = `{"currency":"GBP","lines":[{"sku":"é","quantity":1}]}`
	first := listRequestIDs(t, `{"currency":"wrong"}`, mug, `{"orderId":"mine"}`, mug)
	if first[1] == first[3] || first[2] != "mine" {
		t.Fatalf("ids %q: expected two orders from identical lines, and a given id kept", first)
	}
	again := listRequestIDs(t, mug, ` { "lines": [{"quantity": 1, "sku": "\u00e9"}], "orderId": null, "currency": "GBP" }`)
	if expected := []string{first[1], first[3]}; !slices.Equal(again, expected) {
		t.Errorf("ids %q after removing and reformatting lines, expected %q", again, expected)
	}
}

// Derived ids are stored data.
func TestDerivedIDsKeepTheirBytes(t *testing.T) {
	occurrences := occurrenceCounter{}
	for _, c := range []struct{ batch, expected string }{{"", "760bc218-c029-82b1-9c62-22588c297bbf"}, {"", "6c0226ca-fad5-8780-94df-aa15c8dbc669"}, {"monday", "c21198a9-4463-804b-a7ce-3de92d64a34a"}} {
		r, err := occurrences.buildRequest(Line{Text: []byte(`{"placedAt":"2030-01-31T12:00:00Z","lines":[{"sku":"é","quantity":1.0}]}`)}, c.batch)
		if err != nil || r.id != c.expected {
			t.Errorf("batch %q: got %s, %v; expected %s", c.batch, r.id, err, c.expected)
		}
	}
}

func TestBuildRequestRejectsInvalidLines(t *testing.T) {
	for text, expected := range map[string]string{
		`{"orderId":7}`:    "orderId must be a string",
		`null`:             "body must be an object",
		`[1]`:              "body must be an object",
		`{"a":1}{"a":2}`:   "not valid JSON",
		"{\"a\":\"\xe9\"}": "invalid UTF-8",
	} {
		if _, err := (occurrenceCounter{}).buildRequest(Line{Text: []byte(text)}, ""); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: error %v, expected %q", text, err, expected)
		}
	}
}

func TestBatchesGiveIdenticalLinesDistinctIDs(t *testing.T) {
	ids := map[string]bool{}
	for _, batch := range []string{"", "monday", "tuesday", "monday"} {
		r, err := occurrenceCounter{}.buildRequest(Line{Text: []byte(`{"currency":"GBP"}`)}, batch)
		require.NoError(t, err)
		ids[r.id] = true
	}
	if len(ids) != 3 {
		t.Errorf("got %d ids, expected 3", len(ids))
	}
}
