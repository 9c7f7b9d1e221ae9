package httpapi

import (
	"encoding/base64"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzParseCursor(f *testing.F) {
	for _, seed := range []string{"2030-01-31T12:00:00.000001Z order 1", "0000-01-01T00:00:00+23:59 a", "2030-01-31T12:00:00Z \x00", " ", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// Also encode text, because the fuzzer rarely generates valid base64.
		for _, cursor := range []string{text, base64.RawURLEncoding.EncodeToString([]byte(text))} {
			position, err := parseCursor(cursor)
			if position == nil {
				if (err == nil) != (cursor == "") {
					t.Fatalf("%q gave no position and the error %v", cursor, err)
				}
				continue
			}
			if id := position.OrderID; id == "" || !utf8.ValidString(id) || strings.ContainsRune(id, 0) {
				t.Fatalf("accepted the id %q", id)
			}
			again, err := parseCursor(formatCursor(*position))
			if err != nil || again.OrderID != position.OrderID || !again.PlacedAt.Equal(position.PlacedAt) {
				t.Fatalf("%v came back as %v, %v", position, again, err)
			}
		}
	})
}
