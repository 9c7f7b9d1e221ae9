package api

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"
)

// Text is the rule for a string that will reach PostgreSQL: its minimum and maximum length in characters.
type Text struct{ Min, Max int }

// Fault returns how value violates the rule, as a message to follow the field's name. It returns "" for a valid value.
func (t Text) Fault(value string) string {
	switch length := utf8.RuneCountInString(value); {
	case length < t.Min:
		return "must not be empty"
	case length > t.Max:
		return fmt.Sprintf("must have at most %d characters, not %d", t.Max, length)
	case !utf8.ValidString(value):
		return "must be UTF-8 text"
	case strings.IndexByte(value, 0) >= 0:
		return "must not contain the character U+0000"
	}
	return ""
}

// Document adds the rule to an OpenAPI schema, and returns schema.
func (t Text) Document(schema *huma.Schema) *huma.Schema {
	schema.MinLength, schema.MaxLength, schema.Pattern = &t.Min, &t.Max, `^[^\x00]*$`
	return schema
}

// Schema returns the schema of a string that satisfies the rule.
func (t Text) Schema() *huma.Schema { return t.Document(&huma.Schema{Type: huma.TypeString}) }

// DocumentParams sets the schemas, by parameter name, of the operations that are registered after it. It is for rules
// that handlers enforce with their own messages: huma does not check them.
func (a *API) DocumentParams(schemas map[string]*huma.Schema) {
	document := a.Huma.OpenAPI()
	document.OnAddOperation = append(document.OnAddOperation, func(_ *huma.OpenAPI, op *huma.Operation) {
		for _, param := range op.Parameters {
			param.Schema = cmp.Or(schemas[param.Name], param.Schema)
		}
	})
}

// Enum returns the schema of a string that is one of values.
func Enum[T ~string](values []T) *huma.Schema {
	schema := &huma.Schema{Type: huma.TypeString}
	for _, value := range values {
		schema.Enum = append(schema.Enum, string(value))
	}
	schema.PrecomputeMessages()
	return schema
}

// OrEmpty returns the schema of a parameter that matches one of forms or is empty, which counts as absent.
func OrEmpty(forms ...*huma.Schema) *huma.Schema {
	return &huma.Schema{AnyOf: append(forms, &huma.Schema{Type: huma.TypeString, MaxLength: new(0)})}
}
