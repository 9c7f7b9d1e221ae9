package table

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

// ConstraintKind is the contype of pg_constraint.
type ConstraintKind string

// The kinds of constraint. An exclusion constraint and a unique index count as Unique.
const (
	Unique     ConstraintKind = "u"
	ForeignKey ConstraintKind = "f"
	Check      ConstraintKind = "c"
)

// Constraint is one that does not follow from the table's primary key.
type Constraint struct {
	Name string
	Kind ConstraintKind
	// Columns has "" for an expression.
	Columns []string
	// ReferencedOID is the row type of the table that a foreign key references.
	ReferencedOID uint32
	// IsImmediate says that a foreign key is checked, or cascades a delete, before the commit.
	IsImmediate bool
}

// ListConstraints reads t's constraints from the catalog.
func (t *Table) ListConstraints(ctx context.Context, db postgres.DB) ([]Constraint, error) {
	rows, _ := db.Query(ctx, `
		select name, kind, array(
			select coalesce(attname::text, '') from unnest(columns) as c (number) left join pg_attribute on attrelid = to_regclass($1) and attnum = number
		), coalesce((select reltype from pg_class where oid = referenced), 0), is_immediate
		from (
			select conname, contype::text, conkey, confrelid, not condeferred or confdeltype not in ('a', 'r')
			from pg_constraint where conrelid = to_regclass($1) and contype in ('f', 'c')
			union all
			select relname, 'u', (indkey::smallint[])[0:indnkeyatts - 1], 0, true
			from pg_index join pg_class on oid = indexrelid where indrelid = to_regclass($1) and (indisunique or indisexclusion)
		) as constraints (name, kind, columns, referenced, is_immediate) order by name`, t.name)
	constraints, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Constraint])
	return slices.DeleteFunc(constraints, func(c Constraint) bool {
		return c.Kind == Unique && !slices.ContainsFunc(t.keys, func(i int) bool { return !slices.Contains(c.Columns, t.columns[i].Name) })
	}), err
}

// IsReferencedBy reports whether c is a foreign key to t.
func (t *Table) IsReferencedBy(c Constraint) bool { return c.ReferencedOID == t.rowOID }

// IsSummed reports whether the engine sends differences to the column.
func (t *Table) IsSummed(columnName string) bool {
	return t.kind == Sums && slices.ContainsFunc(t.values, func(i int) bool { return t.columns[i].Name == columnName })
}
