package load

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func formatLines(file io.Reader) (lines []string, _ error) {
	for line, err := range ReadLines(file) {
		switch {
		case err != nil:
			return lines, err
		case line.TooLong:
			lines = append(lines, fmt.Sprint(line.Number, " too long"))
		default:
			lines = append(lines, fmt.Sprintf("%d %.20s", line.Number, line.Text))
		}
	}
	return lines, nil
}

func buildObjectOfSize(size int) string {
	return `{"a":"` + strings.Repeat("x", size-len(`{"a":""}`)) + `"}`
}

func TestReadLinesAcceptsCommonEncodingsAndLayouts(t *testing.T) {
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String("{\"a\":\"é\"}\r\n{}\r\n")
		require.NoError(t, err)
		return text
	}
	both := []string{`1 {"a":"é"}`, "2 {}"}
	for name, c := range map[string]struct {
		file     string
		expected []string
	}{
		"empty":            {"", nil},
		"CRLF":             {"{\"a\":\"é\"}\r\n{}\r\n", both},
		"CR":               {"{\"a\":\"é\"}\r{}\r", both},
		"empty array":      {"[ ]\n", nil},
		"a log line first": {"[INFO] export\n{}", []string{"1 [INFO] export", "2 {}"}},
		"a bad line":       {"{}\n{\"a\":[\n{}\n{}", []string{"1 {}", `2 {"a":[`, "3 {}", "4 {}"}},
		"a truncated first line that encloses the next": {"{\"a\":[\n{}\n{}", []string{`1 {"a":[`, "2 {}", "3 {}"}},
		"indented":              {"\n{\n \"a\": 1\n}\n\n{\n}", []string{`2 {"a":1}`, "6 {}"}},
		"a long indented order": {"{\n" + buildObjectOfSize(2 * detectionBytes)[1:] + "\n{\n}", []string{`1 {"a":"xxxxxxxxxxxxxx`, "3 {}"}},
		"bad elements": {"[{},\n[7],\n{\"a\":\"\xe9\",\"a\":2},\n" + buildObjectOfSize(maxLineBytes+1) + ",\n{}]",
			[]string{"1 {}", "2 [7]", "3 {\"a\":\"\xe9\",\"a\":2}", "4 too long", "5 {}"}},
		"no last newline":          {"{\"a\":\"é\"}\n{}", both},
		"joined files with BOMs":   {"\uFEFF{\"a\":\"é\"}\n\uFEFF{}\n", both},
		"UTF-16LE":                 {utf16(unicode.LittleEndian), both},
		"UTF-16BE":                 {utf16(unicode.BigEndian), both},
		"blank lines":              {"\n \t\r\n{}\n\n{}\n\n", []string{"3 {}", "5 {}"}},
		"Latin-1 is not converted": {"{\"a\":\"\xe9\"}", []string{"1 {\"a\":\"\xe9\"}"}},
		"a title":                  {"Orders\n{}\n{}", []string{"1 Orders", "2 {}", "3 {}"}},
		"a truncated first line":   {"{\n{}", []string{"1 {", "2 {}"}},
		"at the limit":             {buildObjectOfSize(maxLineBytes) + "\r\n{}", []string{`1 {"a":"xxxxxxxxxxxxxx`, "2 {}"}},
		"past the limit":           {buildObjectOfSize(maxLineBytes+1) + "\n{}", []string{"1 too long", "2 {}"}},
		"a long last line":         {"{}\n" + buildObjectOfSize(2*(maxLineBytes+2)), []string{"1 {}", "2 too long"}},
	} {
		t.Run(name, func(t *testing.T) {
			actual, err := formatLines(strings.NewReader(c.file))
			if diff := cmp.Diff(c.expected, actual); diff != "" || err != nil {
				t.Errorf("error %v; lines (-expected +actual):\n%s", err, diff)
			}
		})
	}
}

func TestReadLinesReportsUnsupportedFormats(t *testing.T) {
	for name, c := range map[string]struct{ file, expected string }{
		"zip":                     {"PK\x03\x04\x14\x00", "zip archive"},
		"XML":                     {"<orders>\n</orders>", `file begins with "<orders>"`},
		"malformed indented JSON": {"{\n  \"a\": 1,\n  \"b\": oops\n}\n", "line 3: invalid JSON"},
		"an unbounded element":    {"[" + buildObjectOfSize(2*maxValueBytes) + "]", "is longer than"},
		"CSV":                     {"id,total\n" + strings.Repeat("1,2\n", 100), `CSV, since it begins with "id,total"`},
	} {
		t.Run(name, func(t *testing.T) {
			lines, err := formatLines(strings.NewReader(c.file))
			if len(lines) > 0 || err == nil || !strings.Contains(err.Error(), c.expected) {
				t.Errorf("got %q and error %v, expected only an error with %q", lines, err, c.expected)
			}
		})
	}
}

func TestReadLinesDoesNotBufferLongLine(t *testing.T) {
	file := strings.NewReader(buildObjectOfSize(32*maxLineBytes) + "\n{}")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	lines, err := formatLines(file)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 2*maxLineBytes || len(lines) != 2 || err != nil {
		t.Errorf("allocated %d bytes for %q, error %v", allocated, lines, err)
	}
}

func TestReadLinesReturnsReadError(t *testing.T) {
	readErr := errors.New("read failed")
	if _, err := formatLines(io.MultiReader(strings.NewReader("{}\n{\"a"), iotest.ErrReader(readErr))); !errors.Is(err, readErr) {
		t.Errorf("error %v, expected %v", err, readErr)
	}
}
