package capture

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"sync"
	"unicode/utf8"

	"freshet.test/freshet/internal/txid"
)

// postgresEpochMicros is 2000-01-01 in Unix microseconds.
const postgresEpochMicros = 946_684_800_000_000

// Header names the table whose rows a record has.
type Header struct {
	SourceID            string `json:"sourceId"`
	Schema              string `json:"schema"`
	Table               string `json:"table"`
	IncludesDescendants bool   `json:"descendants"`
	// Columns names the fields of each image.
	Columns []string `json:"columns"`
}

// Record is a payload of freshet.captured_rows:
//
//	TRANSACTION_ID SP STARTED_AT SP RECORD_ID SP HEADER LF BODY
//
// STARTED_AT is timestamptz_send(now()) in hex, and HEADER is JSON. BODY is one of:
//
//	-(1,"a b",)+(1,c,)          images: PostgreSQL's record text of old and new rows
//	~GROUP INDEX COUNT TEXT     one of COUNT consecutive fragments, whose TEXTs concatenate to images
//	!                           the table or one of its partitions was truncated
type Record struct {
	Transaction txid.ID
	// ID is unique in the transaction.
	ID int64
	// Header is shared between records.
	Header *Header
	// Images is a fragment's text if FragmentCount is not 0.
	Images                       []byte
	FragmentIndex, FragmentCount int
	IsTruncation                 bool
}

// ParseRecord returns a record that refers to value.
func ParseRecord(value []byte) (r Record, err error) {
	line, body, hasBody := bytes.Cut(value, []byte("\n"))
	fields := bytes.SplitN(line, []byte(" "), 4)
	if !hasBody || len(fields) < 4 || !utf8.Valid(value) {
		return r, errors.New("the record is neither captured rows nor a transaction marker")
	}
	number, numberErr := strconv.ParseUint(string(fields[0]), 10, 64)
	start, startErr := strconv.ParseInt(string(fields[1]), 16, 64)
	id, idErr := strconv.ParseInt(string(fields[2]), 10, 64)
	header, headerErr := parseHeader(fields[3])
	r = Record{Transaction: txid.ID{Number: number, StartMicros: start + postgresEpochMicros}, ID: id, Header: header}
	if err := errors.Join(numberErr, startErr, idErr, headerErr, r.parseBody(body)); err != nil {
		return r, fmt.Errorf("the record's captured rows are malformed: %w", err)
	}
	return r, nil
}

func (r *Record) parseBody(body []byte) error {
	if r.IsTruncation = string(body) == "!"; r.IsTruncation {
		return nil
	}
	if fields := bytes.SplitN(body, []byte(" "), 4); bytes.HasPrefix(body, []byte("~")) && len(fields) == 4 {
		var indexErr, countErr error
		r.FragmentIndex, indexErr = strconv.Atoi(string(fields[1]))
		r.FragmentCount, countErr = strconv.Atoi(string(fields[2]))
		r.Images = fields[3]
		return errors.Join(indexErr, countErr)
	}
	r.Images = body
	length := 0
	for _, image := range SplitImages(body) {
		length += 1 + len(image)
	}
	if length != len(body) {
		return fmt.Errorf("no row image starts at byte %d of the body", length)
	}
	return nil
}

// maxCachedHeaders is far above the number of installed triggers, and bounds what corrupted records can add.
const maxCachedHeaders = 10_000

var headerCache = struct {
	sync.Mutex
	byText map[string]*Header
}{byText: map[string]*Header{}}

func parseHeader(text []byte) (*Header, error) {
	headerCache.Lock()
	defer headerCache.Unlock()
	if header := headerCache.byText[string(text)]; header != nil {
		return header, nil
	}
	header := &Header{}
	if err := json.Unmarshal(text, header); err != nil {
		return nil, err
	}
	if len(headerCache.byText) >= maxCachedHeaders {
		clear(headerCache.byText)
	}
	headerCache.byText[string(text)] = header
	return header, nil
}

// SplitImages yields whether each image is a new row, and its record text. It stops at anything that is no image.
func SplitImages(images []byte) iter.Seq2[bool, []byte] {
	return func(yield func(bool, []byte) bool) {
		// PostgreSQL quotes a field that has a parenthesis, and doubles a quote within it.
		start, isQuoted := 0, false
		for i, character := range images {
			switch {
			case i == start && character != '+' && character != '-', i == start+1 && character != '(':
				return
			case character == '"':
				isQuoted = !isQuoted
			case character == ')' && !isQuoted:
				if !yield(images[start] == '+', images[start+1:i+1]) {
					return
				}
				start = i + 1
			}
		}
	}
}

// FormatRecord returns the payload of a record with old and new images that belongs to no transaction.
func FormatRecord(header Header, oldRows, newRows []string) ([]byte, error) {
	encoded, err := json.Marshal(header)
	value := fmt.Appendf(nil, "0 0 0 %s\n", encoded)
	for _, row := range oldRows {
		value = append(append(value, '-'), row...)
	}
	for _, row := range newRows {
		value = append(append(value, '+'), row...)
	}
	return value, err
}
