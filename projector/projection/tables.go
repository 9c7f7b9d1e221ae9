package projection

import (
	"reflect"

	"freshet.test/freshet/projector/internal/fold"
	"freshet.test/freshet/projector/internal/fold/table"
)

// Table says what a state S contributes to one read table.
//
// A row is a struct. Each field goes to the column that its db tag names, or else to the one of its own name,
// ignoring case and underscores. A nil pointer is NULL, and a json or jsonb column takes any value.
//
// The function must depend on the state alone. If it returns other rows for a stored state than it did when that was
// written, the engine stops writing and rebuilds the tables.
type Table[S any] struct{ contributor fold.Contributor }

// Tables lists its arguments, and lets Go infer S.
func Tables[S any](tables ...Table[S]) []Table[S] { return tables }

// Row gives each aggregate one row in a table.
func Row[S, R any](name string, row func(*S) R) Table[S] {
	t := Rows(name, wrapSingleRow(row))
	t.contributor.IsSingleRow = true
	return t
}

// StateRow is [Row] for a table whose columns are the fields of the state.
func StateRow[S any](name string) Table[S] { return Row(name, func(state *S) S { return *state }) }

// Rows gives each aggregate any number of rows in a table. No two aggregates may contribute the same primary key.
func Rows[S, R any](name string, rows func(*S) []R) Table[S] {
	return newTable(name, table.Rows, rows)
}

// Sum is [Sums] with one contribution for each aggregate.
func Sum[S, R any](name string, row func(*S) R) Table[S] { return Sums(name, wrapSingleRow(row)) }

// Sums adds up the contributions of all aggregates by the table's primary key. The other fields are signed
// integers; give them numeric columns if a total can pass 64 bits. A row that comes down to all zeros is deleted.
// The engine sends differences, which may be negative, so a check constraint on them is refused.
func Sums[S, R any](name string, rows func(*S) []R) Table[S] {
	return newTable(name, table.Sums, rows)
}

func newTable[S, R any](name string, kind table.Kind, rows func(*S) []R) Table[S] {
	return Table[S]{fold.Contributor{Table: name, Kind: kind, RowType: reflect.TypeFor[R](), Rows: func(state any) reflect.Value {
		return reflect.ValueOf(rows(state.(*S)))
	}}}
}

func wrapSingleRow[S, R any](row func(*S) R) func(*S) []R {
	return func(state *S) []R { return []R{row(state)} }
}
