package table

import (
	"fmt"
	"slices"
)

// FormatDumpSQL selects each row as JSON text, in key order. It leaves out the columns that the database fills by itself.
func (t *Table) FormatDumpSQL() string {
	return fmt.Sprintf("select to_json(t.*)::text from (select %s from %s) as t order by %s",
		t.formatColumns(slices.Concat(t.keys, t.values), "%[1]s", ", "), t.name, t.formatColumns(t.keys, "t.%[1]s", ", "))
}
