package load

import (
	"bytes"
	"compress/gzip"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func compressText(t *testing.T, text string) string {
	t.Helper()
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := io.WriteString(writer, text)
	require.NoError(t, errors.Join(err, writer.Close()))
	return compressed.String()
}

func indentJSON(t *testing.T, text string) string {
	t.Helper()
	value := jsontext.Value(text)
	require.NoError(t, value.Indent())
	return string(value) + "\n"
}

// decodeRequests returns the orders that would be sent for file.
func decodeRequests(t *testing.T, file io.Reader) (orders []Order) {
	t.Helper()
	occurrences := occurrenceCounter{}
	for line, readErr := range ReadLines(file) {
		r, err := occurrences.buildRequest(line, "")
		var order Order
		require.NoError(t, errors.Join(readErr, err, json.Unmarshal(r.body, &order)))
		orders = append(orders, order)
	}
	return orders
}

func TestEveryFormatYieldsTheSameOrders(t *testing.T) {
	const withoutID = `{"placedAt":"2030-01-31T12:00:00+01:00","lines":[{"sku":"é","name":"a\r\n2030-01-31 12:00","quantity":1}]}`
	withID := `{"orderId":"a",` + withoutID[1:]
	ndjson, array := withoutID+"\n"+withID+"\n"+withoutID+"\n", "["+withoutID+","+withID+","+withoutID+"]"
	indented := indentJSON(t, withoutID) + indentJSON(t, withID) + indentJSON(t, withoutID)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(indentJSON(t, array))
	require.NoError(t, err)
	expected := decodeRequests(t, strings.NewReader(ndjson))
	if len(expected) != 3 {
		t.Fatalf("got %d orders, expected 3", len(expected))
	}
	for name, file := range map[string]string{
		"gzip":                      compressText(t, ndjson),
		"array with a BOM":          "\uFEFF" + array,
		"indented objects":          indented,
		"indented array, CRLF":      strings.ReplaceAll(indentJSON(t, array), "\n", "\r\n"),
		"CR":                        strings.ReplaceAll(ndjson, "\n", "\r"),
		"gzipped UTF-16 array":      compressText(t, utf16),
		"a space in place of T":     strings.ReplaceAll(ndjson, "31T12", "31 12"),
		"an offset without a colon": strings.ReplaceAll(ndjson, "+01:00", "+0100"),
		"a PostgreSQL timestamp":    strings.ReplaceAll(ndjson, "T12:00:00+01:00", " 12:00:00+01"),
	} {
		t.Run(name, func(t *testing.T) {
			for _, reader := range []io.Reader{strings.NewReader(file), iotest.OneByteReader(strings.NewReader(file))} {
				if diff := cmp.Diff(expected, decodeRequests(t, reader)); diff != "" {
					t.Errorf("(-expected +actual):\n%s", diff)
				}
			}
		})
	}
}

func TestTruncatedFileReturnsError(t *testing.T) {
	compressed := compressText(t, "{}\n{}\n")
	for _, file := range []string{"[{},\n{}", "[{},\n", "{\n}\n{\n", compressed[:len(compressed)-4]} {
		if lines, err := formatLines(strings.NewReader(file)); len(lines) == 0 || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%q: got %q and %v, expected the first order and an unexpected EOF", file, lines, err)
		}
	}
}

func TestArrayIsStreamed(t *testing.T) {
	file := strings.NewReader("[" + strings.Repeat("{\n},", 100_000) + "{}]")
	for line, err := range ReadLines(file) {
		require.NoError(t, err)
		if line.Element == 5000 {
			if position, bytesRead := line.FormatPosition(), file.Size()-int64(file.Len()); position != "line 5000, element 5000" || bytesRead > detectionBytes {
				t.Errorf("got %s after %d bytes", position, bytesRead)
			}
			return
		}
	}
	t.Error("element 5000 is missing")
}
