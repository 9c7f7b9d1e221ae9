package table

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// buildStatements calls the table t and the given rows d, whose columns are c0, c1 and so on.
func (t *Table) buildStatements() {
	written := slices.Concat(t.keys, t.values)
	keyJoin := t.formatKeyJoin()
	insert := fmt.Sprintf("insert into %s as t (%s) select ", t.name, t.formatColumns(written, "%[1]s", ", "))
	t.deleteSQL = fmt.Sprintf("delete from %s as t using %s where %s", t.name, t.formatInput("", ""), keyJoin)

	switch t.kind {
	case Rows:
		t.insertSQL = insert + t.formatColumns(written, "c%[2]d", ", ") + " from " + t.formatInput("", "")
		// A column that keeps its value keeps its TOAST data too.
		t.updateSQL = fmt.Sprintf("update %s as t set %s from %s where %s", t.name,
			t.formatColumns(t.values, "%[1]s = case get_byte(d.changed, %[2]d) when 1 then d.c%[2]d else t.%[1]s end", ", "),
			t.formatInput(", $2::bytea[]", ", changed"), keyJoin)
		t.updateSQL, t.deleteSQL = requireRowCount(t.updateSQL), requireRowCount(t.deleteSQL)
	case Sums:
		// Sorted, so that all writers lock sums in one order. Grouped, since a delta past 64 bits comes in parts.
		key := t.formatColumns(t.keys, "c%[2]d", ", ")
		t.insertSQL = fmt.Sprintf("%s%s, %s from %s group by %[2]s order by %[2]s on conflict (%[5]s) do update set %[6]s",
			insert, key, t.formatColumns(t.values, "sum(delta%[2]d)", ", "),
			t.formatDeltaInput(),
			t.formatColumns(t.keys, "%[1]s", ", "), t.formatColumns(t.values, "%[1]s = t.%[1]s + excluded.%[1]s", ", "))
		t.deleteSQL += t.formatColumns(t.values, " and t.%[1]s = 0", "")
		t.requireSumsSQL = fmt.Sprintf("select freshet.raise_changed('a sum') from %s where not exists (select from %s as t where %s offset 0)",
			t.formatInput("", ""), t.name, keyJoin)
	}
}

// requireRowCount makes statement fail unless it writes one row for each that is given. The client would learn the
// count too late, since it sends the commit in the same round trip.
func requireRowCount(statement string) string {
	return "with written as (" + statement + " returning 1) select freshet.raise_changed('a row') from written having count(*) < cardinality($1)"
}

func (t *Table) formatInput(moreArrays, moreNames string) string {
	all := make([]int, len(t.columns))
	for i := range all {
		all[i] = i
	}
	return fmt.Sprintf("unnest($1::%s[]%s) as d (%s%s)", t.name, moreArrays, t.formatColumns(all, "c%[2]d", ", "), moreNames)
}

func (t *Table) formatDeltaInput() string {
	return t.formatInput(t.formatColumns(t.values, ", $%[3]d::bigint[]", ""), t.formatColumns(t.values, ", delta%[2]d", ""))
}

func (t *Table) formatKeyJoin() string { return t.formatColumns(t.keys, "t.%[1]s = d.c%[2]d", " and ") }

// formatColumns formats each column with its quoted name, its index in the table, and its parameter number after $1.
func (t *Table) formatColumns(columns []int, format, separator string) string {
	parts := make([]string, len(columns))
	for n, i := range columns {
		parts[n] = fmt.Sprintf(format, pgx.Identifier{t.columns[i].Name}.Sanitize(), i, n+2)
	}
	return strings.Join(parts, separator)
}
