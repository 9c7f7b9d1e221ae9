package jsondata

import (
	"bytes"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// DecodeRow decodes a row as PostgreSQL's to_json prints it. A date or a timestamp without time zone is taken as UTC.
func DecodeRow[E any](row []byte, into *E) error {
	if json.Unmarshal(row, into, ignoreCase) == nil {
		return nil // without the lookup of a conversion for each value
	}
	*into = *new(E)
	return json.Unmarshal(row, into, ignoreCase, postgresConversions)
}

var postgresConversions = json.WithUnmarshalers(json.JoinUnmarshalers(
	convertString(parseTime), convertString(parseBytea), convertString(parseInterval), json.UnmarshalFromFunc(convertScalar),
))

func convertString[T any](parse func(string) (T, error)) *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, into *T) error {
		if decoder.PeekKind() != '"' {
			return errors.ErrUnsupported
		}
		token, err := decoder.ReadToken()
		if err == nil {
			*into, err = parse(token.String())
		}
		return err
	})
}

func parseTime(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateOnly, time.TimeOnly, "15:04:05Z07", "15:04:05Z07:00"} {
		if parsed, err := time.Parse(layout, text); err == nil {
			return parsed, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a date or time in the years 1 to 9999", text)
}

// parseBytea also takes the base64 of a []byte within a json column.
func parseBytea(text string) (parsed []byte, err error) {
	if digits, isHex := strings.CutPrefix(text, `\x`); isHex {
		return hex.DecodeString(digits)
	}
	err = json.Unmarshal([]byte(strconv.Quote(text)), &parsed)
	return parsed, err
}

func parseInterval(text string) (time.Duration, error) {
	var parsed time.Duration
	err := pgtype.NewMap().Scan(pgtype.IntervalOID, pgtype.TextFormatCode, []byte(text), &parsed)
	return parsed, err
}

// convertScalar decodes any JSON value into a string, and a numeric with a scale, such as 12.00, into an integer.
func convertScalar(decoder *jsontext.Decoder, into any) error {
	target, kind := reflect.ValueOf(into).Elem(), decoder.PeekKind()
	isText, isInteger := target.Kind() == reflect.String && kind != '"' && kind != 'n', (target.CanInt() || target.CanUint()) && kind == '0'
	if !isText && !isInteger || decodesItself(target.Type()) {
		return errors.ErrUnsupported
	}
	value, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	if isText {
		target.SetString(string(value))
		return nil
	}
	if integer, fraction, _ := bytes.Cut(value, []byte(".")); len(bytes.Trim(fraction, "0")) == 0 {
		value = integer
	}
	return json.Unmarshal(value, into)
}
