package views

import (
	"fmt"
	"slices"
	"strings"

	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

// buildPageStatement returns a query for the rowCount rows after c, which may be nil. A result row has the row as JSON, and then its
// position.
//
// One condition for "after c" would need OR, for NULLs and mixed directions, and an index cannot start a scan at that. So each
// alternative is a branch of UNION ALL. The branches run in order, and only until the page is full.
func (r *request) buildPageStatement(o ordering, c *cursor, rowCount int) *statement {
	s := &statement{view: r.view}
	var expressions, aliases, orderBy []string
	for i, key := range o.keys {
		expressions, aliases = append(expressions, o.formatExpression(key)), append(aliases, fmt.Sprint("$key", i))
		orderBy = append(orderBy, fmt.Sprint(i+1, key.formatDirection()))
	}
	names := listColumnNames(r.selected)
	prefix := "(select " + sqltext.JoinList(append(slices.Clone(expressions), sqltext.FormatColumns("", names))...) + " " + r.formatSource(s)
	var branches []string
	for _, rowRange := range o.listRanges(s, c, expressions) {
		branches = append(branches, fmt.Sprintf("%s and %s order by %s offset %d limit %d)", prefix, rowRange.condition, strings.Join(orderBy, ", "), rowRange.offset, rowCount))
	}
	s.sql = fmt.Sprintf(`select (select to_json("$row".*) from (select %s) "$row"), %s from (%s) %s limit %d`, sqltext.FormatColumns(`"$page".`, names),
		sqltext.FormatColumns("", aliases), strings.Join(branches, " union all "), sqltext.FormatAlias("$page", aliases), rowCount)
	return s
}

// rowRange is a run of adjacent rows in an ordering.
type rowRange struct {
	condition string
	offset    int64
}

// listRanges returns the ranges that follow c, in order. It adds c's values to s.
func (o ordering) listRanges(s *statement, c *cursor, expressions []string) (ranges []rowRange) {
	if c == nil {
		return []rowRange{{condition: "true"}}
	}
	// conditions[i] select the rows that equal c before key i, and follow it in that key.
	conditions, equalPrefixes := make([][]string, len(c.Keys)), []string{"true"}
	for i, key := range c.Keys {
		equal, following := key.formatComparisons(s, expressions[i])
		for _, condition := range following {
			conditions[i] = append(conditions[i], equalPrefixes[i]+" and "+condition)
		}
		equalPrefixes = append(equalPrefixes, equalPrefixes[i]+" and "+equal)
	}
	if c.TieCount > 0 {
		ranges = append(ranges, rowRange{equalPrefixes[len(c.Keys)], c.TieCount})
	}
	// A branch that no index supports scans the whole view, so the keys after splitCount share one.
	splitCount := 1
	if o.isIndexed {
		splitCount = min(max(1, o.principalCount), len(c.Keys))
	}
	if shared := slices.Concat(conditions[splitCount:]...); len(shared) > 0 {
		ranges = append(ranges, rowRange{condition: "(" + strings.Join(shared, " or ") + ")"}) // the planner factors out their common prefix
	}
	for _, alternatives := range slices.Backward(conditions[:splitCount]) {
		for _, condition := range alternatives {
			ranges = append(ranges, rowRange{condition: condition})
		}
	}
	if len(ranges) == 0 {
		return []rowRange{{condition: "false"}}
	}
	return ranges
}

// formatComparisons returns the condition that expression equals k's value, and in order those under which it follows that value.
func (k cursorKey) formatComparisons(s *statement, expression string) (equal string, following []string) {
	if k.Value == nil {
		if k.HasNullsFirst {
			following = []string{expression + " is not null"}
		}
		return expression + " is null", following
	}
	value := s.addParameter(*k.Value, newInvalidCursorError)
	following = []string{expression + map[bool]string{false: " > ", true: " < "}[k.IsDescending] + value}
	if !k.HasNullsFirst {
		following = append(following, expression+" is null")
	}
	return expression + " = " + value, following
}
