package event_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"freshet.test/freshet/connect/event"
)

func TestTruncatedOrAlteredTokenIsRejected(t *testing.T) {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.\n"
	for i := range 30 {
		text := event.Token{
			Type: "order", ID: fmt.Sprintf("%0*d", i+1, i),
			Version: 1 << i, OccurredAt: noon.Add(time.Duration(i) * time.Microsecond),
		}.String()
		requireRejection := func(damaged string) {
			if token, err := event.ParseToken(damaged); damaged != text && !errors.Is(err, event.ErrMalformedToken) {
				t.Fatalf("%q, derived from %q, parses as %v", damaged, text, token)
			}
		}
		for index := range len(text) {
			requireRejection(text[:index] + text[index+1:])
			for end := index; end <= len(text); end++ {
				requireRejection(text[index:end])
			}
			for _, character := range alphabet {
				requireRejection(text[:index] + string(character) + text[index+1:])
				requireRejection(text[:index+1] + string(character) + text[index+1:])
			}
		}
	}
}

// Clients store tokens, and tokens never expire.
func TestEveryTokenFormatParses(t *testing.T) {
	expected := event.Token{Type: "order", ID: "order-1", Version: 2, OccurredAt: noon}
	for _, text := range []string{"AQAAAAAAAAACAAa8fCJx8kBvcmRlcgBvcmRlci0x", "2.b3JkZXIAb3JkZXItMQAAAAAAAAAAAgAGvHwicfJABBb5x502"} {
		if token, err := event.ParseToken(text); err != nil || token != expected {
			t.Errorf("%s: actual %v, %v; expected %v", text, token, err, expected)
		}
	}
}
