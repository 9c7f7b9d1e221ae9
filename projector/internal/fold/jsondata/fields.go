// Package jsondata decodes an event's data or a Snapshot's row into a Go value, and finds the fields that it lacks.
package jsondata

import (
	"cmp"
	"encoding"
	"encoding/json/v2"
	"reflect"
	"slices"
	"strings"
)

// schema lists the JSON members of a struct type, or describes the elements of a slice, array or map. It is nil for a
// type that has neither, or that decodes itself.
type schema struct {
	fields  []field
	element *schema
}

// presence is what it means that a JSON object lacks a field's member.
type presence int

const (
	required         presence = iota // the data is incomplete
	omittedIfZero                    // the writer's value is zero: the field has omitempty or omitzero
	omittedIfUnknown                 // the writer does not know the field, which is a pointer
)

type field struct {
	goName, jsonName string
	index            []int
	presence         presence
	isCaseSensitive  bool
	schema           *schema
}

var unmarshalerTypes = []reflect.Type{
	reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[json.UnmarshalerFrom](), reflect.TypeFor[encoding.TextUnmarshaler](),
}

func decodesItself(t reflect.Type) bool {
	return slices.ContainsFunc(unmarshalerTypes, reflect.PointerTo(t).Implements)
}

// buildSchema keeps each schema in cache, which ends the recursion of a recursive type.
func buildSchema(t reflect.Type, cache map[reflect.Type]*schema) *schema {
	t = dereferenceType(t)
	if s, isCached := cache[t]; isCached || decodesItself(t) {
		return s
	}
	s := &schema{}
	switch cache[t] = s; t.Kind() {
	case reflect.Struct:
		s.fields = listFields(t, cache)
	case reflect.Slice, reflect.Array, reflect.Map:
		s.element = buildSchema(t.Elem(), cache)
	default:
	}
	if s.fields == nil && s.element == nil {
		cache[t] = nil
	}
	return cache[t]
}

// listFields searches embedded structs breadth first, as encoding/json/v2 does, so a shallower field hides a deeper one.
func listFields(t reflect.Type, cache map[reflect.Type]*schema) (fields []field) {
	type embedding struct {
		structType reflect.Type
		index      []int
		isOptional bool
	}
	queue := []embedding{{structType: t}}
	for next := 0; next < len(queue); next++ {
		parent := queue[next]
		for f := range parent.structType.Fields() {
			tag := f.Tag.Get("json")
			name, optionList, _ := strings.Cut(tag, ",")
			options, index, fieldType := strings.Split(optionList, ","), slices.Concat(parent.index, f.Index), dereferenceType(f.Type)
			isEmbedded, isPointer := f.Anonymous && name == "" || slices.Contains(options, "embed"), f.Type.Kind() == reflect.Pointer
			added := field{goName: f.Name, jsonName: cmp.Or(name, f.Name), index: index, isCaseSensitive: slices.Contains(options, "case:strict")}
			switch {
			case tag == "-" || !f.IsExported() && !f.Anonymous:
				continue
			case isEmbedded:
				if fieldType.Kind() == reflect.Struct && !slices.ContainsFunc(queue, func(e embedding) bool { return e.structType == fieldType }) {
					queue = append(queue, embedding{fieldType, index, parent.isOptional || isPointer})
				}
				continue
			case slices.ContainsFunc(fields, func(other field) bool { return other.jsonName == added.jsonName }):
				continue
			case parent.isOptional || slices.Contains(options, "omitempty") || slices.Contains(options, "omitzero"):
				added.presence = omittedIfZero
			case isPointer:
				added.presence = omittedIfUnknown
			}
			added.schema = buildSchema(f.Type, cache)
			fields = append(fields, added)
		}
	}
	return fields
}

func dereferenceType(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

var separatorRemover = strings.NewReplacer("_", "", "-", "")

// findField returns the index of the field into which a member is decoded, or -1.
func (s *schema) findField(memberName string) int {
	if i := slices.IndexFunc(s.fields, func(f field) bool { return f.jsonName == memberName }); i >= 0 {
		return i
	}
	memberName = separatorRemover.Replace(memberName)
	return slices.IndexFunc(s.fields, func(f field) bool {
		return !f.isCaseSensitive && strings.EqualFold(separatorRemover.Replace(f.jsonName), memberName)
	})
}

// MatchColumns returns the Go names of the fields of E that have no column, and the columns that have no field.
func MatchColumns[E any](columns []string) (unmatchedFields, unmatchedColumns []string) {
	s := buildSchema(reflect.TypeFor[E](), map[reflect.Type]*schema{})
	if s == nil {
		return nil, nil
	}
	isMatched := make([]bool, len(s.fields))
	for _, column := range columns {
		if i := s.findField(column); i >= 0 {
			isMatched[i] = true
		} else {
			unmatchedColumns = append(unmatchedColumns, column)
		}
	}
	for i, f := range s.fields {
		if !isMatched[i] {
			unmatchedFields = append(unmatchedFields, f.goName)
		}
	}
	return unmatchedFields, unmatchedColumns
}
