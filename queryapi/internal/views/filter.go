package views

import (
	"strings"

	"freshet.test/freshet/service/api"
)

const maxListLength = 1000

var (
	binaryOperators = map[string]string{"eq": "=", "neq": "<>", "gt": ">", "gte": ">=", "lt": "<", "lte": "<=", "like": "like", "ilike": "ilike"}
	nullTests       = map[string]string{"null": "is null", "not_null": "is not null"}
	booleanTests    = map[string]string{"true": "is true", "false": "is false", "unknown": "is unknown"}

	valueRule = api.Text{Max: 10_000}
)

// filter is a condition on one column, in PostgREST's syntax: COLUMN=[not.]OPERATOR.VALUE.
type filter struct {
	parameter string
	column    column
	isNegated bool
	// operator is SQL.
	operator string
	values   []string
}

func (r *request) parseFilter(parameter, text string) (err error) {
	if len(r.filters) == maxFilterCount {
		return rejectParameter(parameter, "exceeds the limit of %d filters", maxFilterCount)
	}
	name, f := parameter, filter{parameter: parameter}
	if unquoted, rest, isTerminated := cutText(parameter, ""); isTerminated && rest == "" {
		name = unquoted
	}
	if f.column, err = r.resolveColumn(parameter, name); err != nil {
		return err
	}
	text, f.isNegated = strings.CutPrefix(text, "not.")
	operator, value, hasValue := strings.Cut(text, ".")
	switch f.operator = binaryOperators[operator]; {
	case f.operator == "" && operator != "in" && operator != "is":
		return rejectParameter(parameter, "has the unknown operator %.100q; use eq, neq, gt, gte, lt, lte, like, ilike, in or is, as in eq.1", operator)
	case !hasValue:
		return rejectParameter(parameter, "lacks a value after the operator %q, as in %[1]s.VALUE", operator)
	case operator == "in":
		err = f.parseList(value)
	case operator == "is":
		err = f.parseTest(value)
	case strings.HasSuffix(operator, "like"):
		err = f.parsePattern(value)
	default:
		err = f.addValue(value)
	}
	r.filters = append(r.filters, f)
	return err
}

func (f *filter) addValue(value string) error {
	if violation := valueRule.Fault(value); violation != "" {
		return rejectParameter(f.parameter, "%s", violation)
	}
	f.values = append(f.values, value)
	return nil
}

func (f *filter) parseList(text string) error {
	f.operator = "in"
	inner, hasStart := strings.CutPrefix(text, "(")
	inner, hasEnd := strings.CutSuffix(inner, ")")
	if !hasStart || !hasEnd {
		return rejectParameter(f.parameter, "has the value %.100q, but in takes a list such as (1,2)", text)
	} else if inner == "" {
		return nil
	}
	return forEachItem(f.parameter, inner, ",", func(value, suffix string) error {
		switch {
		case suffix != "":
			return rejectParameter(f.parameter, "has %.100q after the quoted value %.100q", suffix, value)
		case len(f.values) == maxListLength:
			return rejectParameter(f.parameter, "must have at most %d values", maxListLength)
		}
		return f.addValue(value)
	})
}

func (f *filter) parseTest(value string) error {
	keyword := strings.ToLower(value)
	if f.operator = nullTests[keyword]; f.operator == "" && f.column.Category == booleanCategory {
		f.operator = booleanTests[keyword]
	}
	if f.operator == "" {
		return rejectParameter(f.parameter, "has the value %.100q, but is takes null or not_null, and for a boolean also true, false or unknown", value)
	}
	return nil
}

func (f *filter) parsePattern(pattern string) error {
	if f.column.Category != stringCategory {
		return rejectParameter(f.parameter, "has the type %s, but the operator %q takes text", f.column.Type, f.operator)
	}
	if backslashCount := len(pattern) - len(strings.TrimRight(pattern, `\`)); backslashCount%2 == 1 {
		return rejectParameter(f.parameter, "has the pattern %.100q, which ends with the escape character", pattern)
	}
	// An asterisk stands for %, which a URL must escape.
	return f.addValue(strings.NewReplacer(`\\`, `\\`, `\*`, `\*`, "*", "%").Replace(pattern))
}

// formatCondition adds f's values to s.
func (f filter) formatCondition(s *statement) string {
	placeholders := make([]string, len(f.values))
	for i, value := range f.values {
		placeholders[i] = s.addParameter(value, func() error {
			return rejectParameter(f.parameter, "has the value %.100q, which is not valid for the type %s", value, f.column.Type)
		})
	}
	condition := f.column.formatComparable() + " " + f.operator
	if len(placeholders) > 0 {
		condition += " (" + strings.Join(placeholders, ", ") + ")"
	} else if f.operator == "in" {
		condition = "false"
	}
	if f.isNegated {
		return "not (" + condition + ")"
	}
	return condition
}

// formatSource returns the FROM and WHERE clauses of r.
func (r *request) formatSource(s *statement) string {
	conditions := []string{"true"}
	for _, f := range r.filters {
		conditions = append(conditions, f.formatCondition(s))
	}
	return "from " + r.view.formatSQL() + " where " + strings.Join(conditions, " and ")
}
