package views

import (
	"context"
	_ "embed"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

//go:embed catalog.sql
var catalogQuery string

// versionQuery returns [view].Version for the quoted name $1. Each cutover replaces the view's rule.
const versionQuery = `select oid || '/' || xmin from pg_rewrite where ev_class = to_regclass($1)`

// viewName identifies a view across its versions.
type viewName struct{ Projection, Name string }

func (n viewName) formatSQL() string { return pgx.Identifier{n.Projection, n.Name}.Sanitize() }

// view is one version of a published view. It is immutable.
type view struct {
	viewName
	Version                   string
	IsDropped, IsMaterialized bool
	// HasPolicy means that every materialized view that it reads has one. BypassesPolicy means that the role is exempt from one.
	HasPolicy, BypassesPolicy bool
	// Settings are those under which the projection's file is evaluated.
	Settings         map[string]string
	ExtensionSchemas []string
	// Columns are those that the role may select.
	Columns []column
	// Indexes of a plain view are those of the tables beneath it. Their columns match the view's by name at best, so they only guide
	// the choice of an order.
	Indexes []index
}

type index struct {
	IsUnique bool
	Keys     []sortKey
}

type column struct {
	Name, Type string
	// BaseType and Category are typname and typcategory, of the underlying type in the case of a domain.
	BaseType, Category       string
	IsFixedSize, IsOrderable bool
	// HasCanonicalText means that equal values have the same text, unlike 1.0 and 1.00.
	HasCanonicalText bool
}

// The values of [column].Category that need special handling.
const (
	arrayCategory     = "A"
	booleanCategory   = "B"
	compositeCategory = "C"
	numericCategory   = "N"
	stringCategory    = "S"
)

// formatComparable returns the expression by which c is filtered and sorted.
func (c column) formatComparable() string {
	if c.IsOrderable {
		return sqltext.QuoteName(c.Name)
	}
	return "(" + sqltext.QuoteName(c.Name) + `::text collate "C")`
}

func (v *view) findColumn(name string) (column, bool) {
	if i := slices.IndexFunc(v.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return v.Columns[i], true
	}
	return column{}, false
}

// ignoresClaims reports whether all callers see the same rows. A plain view's own query may read the claims.
func (v *view) ignoresClaims() bool { return v.IsMaterialized && !v.HasPolicy }

func listColumnNames(columns []column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return names
}

// readViews returns the views sorted by projection and name.
func readViews(ctx context.Context, pool *pgxpool.Pool) (views []*view, err error) {
	for {
		err = postgres.RunAsReader(ctx, pool, func(tx pgx.Tx) error {
			// The planner overestimates the recursive queries, and would compile them.
			if _, err := tx.Exec(ctx, "set local jit = off"); err != nil {
				return err
			}
			rows, _ := tx.Query(ctx, catalogQuery)
			views, err = pgx.CollectRows(rows, pgx.RowToAddrOf[view])
			return err
		})
		if err != nil || !slices.ContainsFunc(views, func(v *view) bool { return v.IsDropped }) {
			return views, err
		}
	}
}
