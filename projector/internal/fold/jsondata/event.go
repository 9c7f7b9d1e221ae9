package jsondata

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"reflect"
)

var ignoreCase = json.MatchCaseInsensitiveNames(true)

// EventDecoder decodes the data of events into an E.
type EventDecoder[E any] struct{ schema *schema }

// NewEventDecoder inspects E.
func NewEventDecoder[E any]() EventDecoder[E] {
	return EventDecoder[E]{buildSchema(reflect.TypeFor[E](), map[reflect.Type]*schema{})}
}

// Decode fails if data lacks the member of a required field. A pointer field that has no member, and neither omitempty
// nor omitzero, takes its value from previous, which may be nil.
func (d EventDecoder[E]) Decode(data []byte, into, previous *E) error {
	if err := json.Unmarshal(data, into, ignoreCase); err != nil {
		return err
	}
	value := reflect.ValueOf(into)
	if !d.schema.mayLackMember(value) {
		return nil
	}
	if jsontext.Value(data).Kind() == 'n' {
		data = []byte("{}")
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true))
	if missing := d.schema.fillMembers(decoder, value, reflect.ValueOf(previous)); missing != "" {
		return fmt.Errorf("it has no member for the field %s; if the field is optional, make it a pointer or tag it omitzero", missing)
	}
	return nil
}

// mayLackMember spares most events a second pass over their JSON: a field that had no member is zero.
func (s *schema) mayLackMember(value reflect.Value) bool {
	if value = dereferenceValue(value); s == nil || !value.IsValid() {
		return false
	}
	switch value.Kind() {
	case reflect.Struct:
		for i := range s.fields {
			f := &s.fields[i]
			if v := getField(value, f); f.presence != omittedIfZero && v.IsZero() || f.schema.mayLackMember(v) {
				return true
			}
		}
	case reflect.Map:
		return value.Len() > 0
	default:
		for i := range value.Len() {
			if s.element.mayLackMember(value.Index(i)) {
				return true
			}
		}
	}
	return false
}

// fillMembers reads the next JSON value, which was decoded into value without error, and copies from previous the
// fields that its writer does not know. It returns the path of the first required field that has no member, or "".
func (s *schema) fillMembers(decoder *jsontext.Decoder, value, previous reflect.Value) (missing string) {
	kind := decoder.PeekKind()
	if s == nil || kind != '{' && kind != '[' {
		_ = decoder.SkipValue()
		return ""
	}
	hasMember := make([]bool, len(s.fields))
	for _, _ = decoder.ReadToken(); decoder.PeekKind() != '}' && decoder.PeekKind() != ']'; {
		i := -1
		if kind == '{' {
			name, _ := decoder.ReadToken()
			i = s.findField(name.String())
		}
		if i < 0 {
			// An element has no counterpart in previous.
			if missing = s.element.fillMembers(decoder, reflect.Value{}, reflect.Value{}); missing != "" {
				return missing
			}
			continue
		}
		f := &s.fields[i]
		hasMember[i] = true
		if missing = f.schema.fillMembers(decoder, getField(value, f), getField(previous, f)); missing != "" {
			return f.goName + "." + missing
		}
	}
	_, _ = decoder.ReadToken()
	for i := range s.fields {
		switch f := &s.fields[i]; {
		case hasMember[i]:
		case f.presence == required:
			return f.goName
		case f.presence == omittedIfUnknown && getField(previous, f).IsValid():
			getField(value, f).Set(getField(previous, f))
		}
	}
	return ""
}

// getField returns the invalid Value if parent is invalid, or a pointer on the way to f is nil.
func getField(parent reflect.Value, f *field) reflect.Value {
	if parent = dereferenceValue(parent); !parent.IsValid() {
		return parent
	}
	value, _ := parent.FieldByIndexErr(f.index)
	return value
}

func dereferenceValue(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer {
		value = value.Elem()
	}
	return value
}
