package api

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/service/problem"
)

// Body documents T as an operation's body. Together with a RawBody input and [Decode] it replaces huma's
// Body input, which parses a request twice.
func Body[T any](a *API) *huma.RequestBody {
	schema := a.Huma.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")
	return &huma.RequestBody{Required: true, Content: map[string]*huma.MediaType{"application/json": {Schema: schema}}}
}

// Decode decodes a JSON body into v. It rejects unknown and duplicate fields, wrong types and invalid Unicode with a
// problem that names the field.
func Decode(body []byte, v any) error {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	err := json.Unmarshal(body, v, json.RejectUnknownMembers(true))
	if errors.Is(err, strconv.ErrSyntax) {
		reflect.ValueOf(v).Elem().SetZero()
		err = json.Unmarshal(body, v, json.RejectUnknownMembers(true), WholeNumbers)
	}
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*problem.Problem](err); ok {
		return known
	}
	if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return problem.Malformed.At(formatFieldName(syntaxErr.JSONPointer), "is not valid JSON at byte %d: %v", syntaxErr.ByteOffset, syntaxErr.Err)
	}
	semanticErr, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok:
		return problem.Malformed.At("body", "is not valid JSON: %v", err)
	case errors.Is(err, json.ErrUnknownName):
		return problem.Unknown.At(formatFieldName(semanticErr.JSONPointer), "is not a known field")
	case errors.Is(err, strconv.ErrRange):
		return problem.Invalid.At(formatFieldName(semanticErr.JSONPointer), "is out of range")
	default:
		return problem.Invalid.At(formatFieldName(semanticErr.JSONPointer), "must be %s", describeType(semanticErr.GoType))
	}
}

// WholeNumbers makes an int64 accept 850.0 and 8.5e2, which JSON Schema counts as integers.
var WholeNumbers = json.WithUnmarshalers(json.UnmarshalFunc(func(text []byte, n *int64) error {
	const maxLength = 40 // with an exponent of at most two digits, this bounds the work
	if _, exponent, _ := bytes.Cut(bytes.ToLower(text), []byte("e")); len(text) > maxLength || len(bytes.TrimLeft(exponent, "+-0")) > 2 {
		return strconv.ErrSyntax
	}
	exact, ok := new(big.Rat).SetString(string(text))
	if !ok || !exact.IsInt() {
		return strconv.ErrSyntax
	}
	if *n = exact.Num().Int64(); !exact.Num().IsInt64() {
		return strconv.ErrRange
	}
	return nil
}))

// formatFieldName turns /lines/2/sku into lines[2].sku.
func formatFieldName(pointer jsontext.Pointer) string {
	var name strings.Builder
	for token := range pointer.Tokens() {
		if _, err := strconv.Atoi(token); err == nil {
			name.WriteString("[" + token + "]")
		} else {
			name.WriteString("." + token)
		}
	}
	if name.Len() == 0 {
		return "body"
	}
	const maxLength = 200 // the client controls an unknown field's name
	return strings.TrimPrefix(name.String()[:min(name.Len(), maxLength)], ".")
}

func describeType(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Time]():
		return "an RFC 3339 time, such as 2030-01-31T12:00:00Z"
	case t.Kind() == reflect.Pointer:
		return describeType(t.Elem())
	case zero.CanInt(), zero.CanUint():
		return "a whole number"
	case zero.CanFloat():
		return "a number"
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Slice:
		return "an array"
	default:
		return "an object"
	}
}
