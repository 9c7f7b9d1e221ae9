package load

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"freshet.test/freshet/internal/order/orderevent"
)

const maxLineBytes = orderevent.MaxBodyBytes

// Line is one order of a file, as one line of text.
type Line struct {
	Number int // of the line on which the order begins; from 1, blank lines included
	// Element is the order's position in a JSON array, from 1. It is 0 outside an array.
	Element int
	Text    []byte
	// TooLong is true if the line exceeds the command API's size limit. Text may then hold only a prefix.
	TooLong bool
}

// FormatPosition returns the order's position in its file, for messages.
func (l Line) FormatPosition() string {
	if l.Element > 0 {
		return fmt.Sprintf("line %d, element %d", l.Number, l.Element)
	}
	return fmt.Sprint("line ", l.Number)
}

// parseLines reads NDJSON.
func parseLines(text io.Reader, yield func(Line) bool) error {
	lines := lineReader{buffer: bufio.NewReaderSize(text, maxLineBytes+len("\n"))}
	for {
		line, err := lines.readLine()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil || !yield(line) {
			return err
		}
	}
}

type lineReader struct {
	buffer *bufio.Reader
	number int
}

func (r *lineReader) readLine() (Line, error) {
	for {
		text, more, err := r.buffer.ReadLine()
		if err != nil {
			return Line{}, err
		}
		r.number++
		line := Line{Number: r.number, TooLong: more || len(text) > maxLineBytes}
		text = bytes.TrimPrefix(text, []byte("\uFEFF")) // concatenated files keep their byte order marks
		if line.TooLong {
			text = text[:80]
		} else if len(bytes.TrimSpace(text)) == 0 {
			continue
		}
		line.Text = bytes.Clone(text)
		for more && err == nil {
			_, more, err = r.buffer.ReadLine()
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return line, err
	}
}
