// Package sqltext formats the fragments of SQL that the compiler and the runtime of SQL projections both write.
package sqltext

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// QuoteName returns name as a quoted identifier.
func QuoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// QuoteLiteral is independent of standard_conforming_strings.
func QuoteLiteral(text string) string {
	return "E'" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(text) + "'"
}

// FormatColumns returns a list of quoted names, each preceded by prefix.
func FormatColumns(prefix string, names []string) string {
	columns := make([]string, len(names))
	for i, name := range names {
		columns[i] = prefix + QuoteName(name)
	}
	return JoinList(columns...)
}

// JoinList joins the elements that are not empty with commas.
func JoinList(elements ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(elements), func(element string) bool { return element == "" }), ", ")
}

// FormatAlias returns an alias with its column list, which SQL does not allow to be empty.
func FormatAlias(alias string, names []string) string {
	if len(names) == 0 {
		return QuoteName(alias)
	}
	return QuoteName(alias) + " (" + FormatColumns("", names) + ")"
}

// FormatRowText returns a row's identity. Unlike equality, text exists for every type, treats NULLs as equal, and
// distinguishes 1.0 from 1.00.
func FormatRowText(prefix string, names []string) string {
	return "row(" + FormatColumns(prefix, names) + `)::text collate "C"`
}

// FormatSetConfig returns a query that changes settings until the end of the transaction.
func FormatSetConfig(settings map[string]string) string {
	var calls []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		calls = append(calls, fmt.Sprintf("set_config('%s', %s, true)", name, QuoteLiteral(settings[name])))
	}
	return "select " + JoinList(calls...)
}
