package load

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// detectionBytes is how much of a file may be read to detect its format.
	detectionBytes  = 64 << 10
	acceptedFormats = "load takes orders as JSON objects: one a line, indented, or in an array"
)

// ReadLines yields the orders of a file: NDJSON, indented JSON objects or a JSON array, each optionally compressed with gzip.
// It ends with an error if the file has another format, or a syntax error after which no next order can be found.
func ReadLines(file io.Reader) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		if err := readOrders(file, func(line Line) bool { return yield(line, nil) }); err != nil {
			yield(Line{}, err)
		}
	}
}

// parser passes the orders in text to yield, until that returns false.
type parser func(text io.Reader, yield func(Line) bool) error

func readOrders(file io.Reader, yield func(Line) bool) error {
	file, err := decompressFile(file)
	if err != nil {
		return err
	}
	// Invalid UTF-8 passes unchanged, so that it is rejected and not stored as U+FFFD.
	text := &newlineNormalizer{source: transform.NewReader(file, unicode.BOMOverride(transform.Nop))}
	var head bytes.Buffer
	parse, err := detectFormat(io.TeeReader(io.LimitReader(text, detectionBytes), &head), &head)
	if err != nil {
		return err
	}
	return parse(io.MultiReader(&head, text), yield)
}

func decompressFile(file io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(file)
	switch magic, err := buffered.Peek(4); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case string(magic) == "PK\x03\x04":
		return nil, fmt.Errorf("the file is a zip archive, and %s; extract it, as in: unzip -p FILE | freshet load -", acceptedFormats)
	default:
		return buffered, nil
	}
}

// detectFormat reads text, which copies all that it returns to head.
func detectFormat(text io.Reader, head *bytes.Buffer) (parser, error) {
	switch decoder := newDecoder(text); decoder.PeekKind() {
	case '[':
		if _, err := decoder.ReadToken(); err == nil && (decoder.PeekKind() == '{' || decoder.PeekKind() == ']') {
			return parseValues, nil
		}
	case '{':
		if first, err := decoder.ReadValue(); err == nil && bytes.ContainsRune(first, '\n') {
			return parseValues, nil
		} else if err == nil {
			return parseLines, nil
		}
	default:
	}

	// The first order is malformed or longer than detectionBytes, or there is none.
	if _, err := io.Copy(io.Discard, text); err != nil {
		return nil, err
	}
	for line := range bytes.Lines(head.Bytes()) {
		// An indented object may be part of a larger one. A line without its newline may be truncated by detectionBytes.
		if trimmed := bytes.TrimSpace(line); line[0] == '{' && (bytes.HasSuffix(trimmed, []byte("}")) || len(line) > 1 && !bytes.HasSuffix(line, []byte("\n"))) {
			return parseLines, nil
		}
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(head.Bytes()), []byte("\n"))
	switch first = bytes.TrimSpace(first); {
	case len(first) == 0:
		return parseLines, nil
	case first[0] == '{' && bytes.ContainsAny(first[len(first)-1:], "{[,"):
		return parseValues, nil
	case first[0] == '{':
		return parseLines, nil
	case first[0] != '[' && bytes.ContainsAny(first, ",;\t") && !bytes.ContainsAny(first, "{\x00"):
		return nil, fmt.Errorf("the file looks like CSV, since it begins with %.40q, and %s", first, acceptedFormats)
	default:
		return nil, fmt.Errorf("the file begins with %.40q, and %s", first, acceptedFormats)
	}
}

// newDecoder accepts the errors that affect only one order, which is rejected later.
func newDecoder(text io.Reader) *jsontext.Decoder {
	return jsontext.NewDecoder(text, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// newlineNormalizer replaces CR and CRLF with LF. No JSON string holds either character unescaped.
type newlineNormalizer struct {
	source  io.Reader
	afterCR bool
}

func (r *newlineNormalizer) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	normalized := p[:0]
	for _, b := range p[:n] {
		if b == '\r' {
			normalized = append(normalized, '\n')
		} else if b != '\n' || !r.afterCR {
			normalized = append(normalized, b)
		}
		r.afterCR = b == '\r'
	}
	return len(normalized), err
}
