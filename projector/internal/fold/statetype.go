package fold

import (
	"encoding"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

var marshalerTypes = []reflect.Type{reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.MarshalerTo](), reflect.TypeFor[encoding.TextMarshaler]()}

// formatShape describes t as JSON stores it, and reports what would not survive decoding. Fingerprints are stored, so the text must not change.
func formatShape(t reflect.Type, parents []reflect.Type, addError func(string, ...any)) string {
	if slices.ContainsFunc(marshalerTypes, reflect.PointerTo(t).Implements) {
		return "custom"
	}
	if depth := slices.Index(parents, t); depth >= 0 {
		return fmt.Sprint("recursive", depth)
	}
	parents = append(parents, t)
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return t.Kind().String() + " " + formatShape(t.Elem(), parents, addError)
	case reflect.Struct:
		var fields []string
		for field := range t.Fields() {
			if !field.IsExported() && !field.Anonymous || field.Tag.Get("json") == "-" {
				addError("the field %s of %s would be lost between batches: export it", field.Name, t)
				continue
			}
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "" {
				name = field.Name
			}
			fields = append(fields, name+":"+formatShape(field.Type, parents, addError))
		}
		slices.Sort(fields)
		return "{" + strings.Join(fields, ",") + "}"
	case reflect.Interface, reflect.Func, reflect.Chan, reflect.Complex64, reflect.Complex128:
		addError("a state cannot hold the type %s, which does not survive JSON", t)
		return ""
	default:
		return t.Kind().String()
	}
}

// mayChangeInStorage reports whether a value of t may come back from JSON in another form, such as raw JSON without its
// spaces or nil for an empty slice. parents are the types that contain t.
func mayChangeInStorage(t reflect.Type, parents ...reflect.Type) bool {
	if t == reflect.TypeFor[time.Time]() || slices.Contains(parents, t) {
		return false
	}
	if slices.ContainsFunc(marshalerTypes, reflect.PointerTo(t).Implements) {
		return true
	}
	parents = append(parents, t)
	switch t.Kind() {
	case reflect.Pointer:
		return isNillable(t.Elem()) || mayChangeInStorage(t.Elem(), parents...)
	case reflect.Slice, reflect.Array, reflect.Map:
		return mayChangeInStorage(t.Elem(), parents...)
	case reflect.Struct:
		for field := range t.Fields() {
			if isNillable(field.Type) && strings.Contains(field.Tag.Get("json"), ",omitempty") || mayChangeInStorage(field.Type, parents...) {
				return true
			}
		}
		return false
	default:
		return false
	}
}

func isNillable(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map
}
