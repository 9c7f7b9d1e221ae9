package load

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
)

// maxValueBytes bounds the memory for one order, indentation included.
const maxValueBytes = 8 * maxLineBytes

// parseValues reads a sequence of JSON values, in which a top-level array is expanded to its elements.
func parseValues(text io.Reader, yield func(Line) bool) error {
	input := &countingReader{source: text}
	decoder := newDecoder(input)
	countNewlines := func(text []byte) int { return bytes.Count(text, []byte("\n")) }
	for {
		var value jsontext.Value
		var err error
		input.valueBytes = 0
		if kind := decoder.PeekKind(); kind == ']' || kind == '[' && decoder.StackDepth() == 0 {
			_, err = decoder.ReadToken()
		} else {
			value, err = decoder.ReadValue()
		}
		unread := decoder.UnreadBuffer()
		number := 1 + input.newlines - countNewlines(unread) - countNewlines(value)
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			number += countNewlines(unread[:min(max(0, syntax.ByteOffset-decoder.InputOffset()), int64(len(unread)))])
			err = fmt.Errorf("invalid JSON: %w", syntax.Err)
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("line %d: %w; no later order was read, so correct the file and load it again", number, err)
		case value == nil:
			continue
		}

		line := Line{Number: number}
		if decoder.StackDepth() > 0 {
			_, length := decoder.StackIndex(1)
			line.Element = int(length)
		}
		value = value.Clone()
		if err := value.Compact(); err != nil {
			return err
		}
		if line.Text, line.TooLong = value, len(value) > maxLineBytes; !yield(line) {
			return nil
		}
	}
}

// countingReader counts newlines, and fails once valueBytes exceeds maxValueBytes.
type countingReader struct {
	source               io.Reader
	newlines, valueBytes int
}

func (r *countingReader) Read(p []byte) (int, error) {
	if r.valueBytes > maxValueBytes {
		return 0, fmt.Errorf("the next order is longer than %d bytes", maxValueBytes)
	}
	n, err := r.source.Read(p[:min(len(p), 4<<10)]) // the decoder's unread bytes are scanned for each order
	r.newlines += bytes.Count(p[:n], []byte("\n"))
	r.valueBytes += n
	return n, err
}
