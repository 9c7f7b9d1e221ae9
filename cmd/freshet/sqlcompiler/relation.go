package sqlcompiler

import (
	"fmt"
	"slices"

	"freshet.test/freshet/internal/sqlprogram"
)

type relationKind int

const (
	// mirrorRelation receives signed rows from the caller.
	mirrorRelation relationKind = iota
	// linearStage receives signed rows from its feeds.
	linearStage
	// counterStage receives signed rows from its feeds, and stores their counts and sums by group.
	counterStage
	// keyedStage receives key hashes from its feeds, and recomputes the rows that have them.
	keyedStage
)

// relation is a stored multiset: a mirror or a stage.
type relation struct {
	kind relationKind
	// name is that of a table or view that has exactly columns.
	name    string
	columns []column
	// deltaColumns are what the feeds of a linearStage or counterStage produce, after the weight.
	deltaColumns []column
	// uniqueKey is enforced for a mirror, where it locates rows. For a stage it only guides the planner.
	uniqueKey   []string
	isSingleRow bool
	// alterations are ALTER TABLE actions for a new table.
	alterations []string
	// hasChecksum adds hashColumn to a table that needs none to locate its rows.
	hasChecksum bool
	// querySQL computes all rows of a stage, with the hidden key if it has one.
	querySQL string
	// hasKey is true if a keyedStage stores keyColumn. If not, every change recomputes it.
	hasKey bool
	// totals are the columns of a counterStage that add up. The others identify a row.
	totals []string
	// recomputeSQL computes the rows of the affected keys or, for a counterStage, what to add to its rows.
	recomputeSQL string
	feeds        []feed
	// effects is indexed like [sqlprogram.Program].Sources.
	effects map[int]sqlprogram.Effect
}

// feed is how a stage learns of the changes to an input.
type feed struct {
	input *relation
	// sql reads the input's difference, and yields keys, or rows for the stage's delta table. If it is empty, the stage is recomputed in full.
	sql string
}

// index is on a table of a [relation].
type index struct {
	relation *relation
	// definition follows the table name in CREATE INDEX.
	definition string
}

// Identifiers of the generated SQL. User-defined names are not expected to start with $.
const (
	weightColumn = `"$weight"`
	keyColumn    = `"$key"`
	hashColumn   = `"$hash"`
	digestColumn = `"$digest"`
	batchColumn  = `"$batch"`
	tidColumn    = `"$tid"`
	// differenceCTE has the net signed rows of a relation, and changeAlias is one of them.
	differenceCTE = `"$difference"`
	changeAlias   = `"$change"`
	// inputCTE has the signed rows that a relation receives, and keysCTE the distinct affected keys.
	inputCTE = `"$input"`
	keysCTE  = `"$keys"`
)

func (r *relation) listNames() []string { return mapSlice(r.columns, column.getName) }

func (r *relation) findColumn(name string) column {
	return r.columns[slices.Index(r.listNames(), name)]
}

// getHiddenColumn returns the column that the table has after r.columns, or "".
func (r *relation) getHiddenColumn() string {
	switch {
	case r.kind == linearStage || r.kind == mirrorRelation && len(r.uniqueKey) == 0:
		return hashColumn
	case r.kind == counterStage:
		return digestColumn
	case r.hasKey:
		return keyColumn
	}
	return ""
}

func (r *relation) getTableName() string {
	if r.kind == mirrorRelation && len(r.uniqueKey) > 0 {
		return r.name // GROUP BY a primary key needs the table itself
	}
	return shortenName(r.name + "$rows")
}

func (r *relation) getDeltaName() string { return shortenName(r.name + "$delta") }

func (r *relation) getStagingName() string { return shortenName(r.name + "$load") }

var scopeOrder = []sqlprogram.Scope{sqlprogram.ScopeRows, sqlprogram.ScopeGroup, sqlprogram.ScopeEverything}

// addFeed records that a change to input recomputes scope of r.
func (r *relation) addFeed(input *relation, sql string, scope sqlprogram.Scope, reason string) {
	r.feeds = append(r.feeds, feed{input, sql})
	if r.effects == nil {
		r.effects = map[int]sqlprogram.Effect{}
	}
	isWider := func(a, b sqlprogram.Effect) bool {
		return b.Reason == "" || slices.Index(scopeOrder, a.Scope) > slices.Index(scopeOrder, b.Scope)
	}
	for source, effect := range input.effects {
		if own := (sqlprogram.Effect{Source: source, Scope: scope, Reason: reason}); isWider(own, effect) {
			effect = own
		}
		if isWider(effect, r.effects[source]) {
			r.effects[source] = effect
		}
	}
}

// formatIdentity returns expressions that are all equal exactly if two rows have the same text.
func formatIdentity(prefix string, columns []column) string {
	exact := mapSlice(filterSlice(columns, column.isExact), column.getName)
	others := filterSlice(mapSlice(columns, column.getName), func(name string) bool { return !slices.Contains(exact, name) })
	if len(exact) > 0 && len(others) == 0 {
		return formatColumns(prefix, exact)
	}
	return joinList(formatColumns(prefix, exact), formatRowText(prefix, others))
}

// formatRepresentatives returns a select list with the columns' values in a group of [formatIdentity].
func formatRepresentatives(columns []column) string {
	return joinList(mapSlice(columns, func(c column) string {
		if c.isExact() {
			return quoteName(c.Name)
		}
		return `"$first"(` + quoteName(c.Name) + ")"
	})...)
}

func formatRowHash(prefix string, columns []column) string {
	return "hash_record_extended(row(" + formatIdentity(prefix, columns) + "), 0)"
}

// formatKeyHash hashes by the types' equality, with NULLs equal. A collision only recomputes more rows.
func formatKeyHash(prefix string, names []string, columns []column) string {
	values := make([]string, len(names))
	for i, name := range names {
		values[i] = prefix + quoteName(name)
		if columns[i].IsEnum { // an enum's own hash is of an OID, which a restore changes
			values[i] = `"$label"(` + values[i] + ")"
		}
	}
	return "hash_record_extended(row(" + joinList(values...) + "), 0)"
}

func formatPrimaryKey(table string, key []string) string {
	return fmt.Sprintf("alter table %s add primary key (%s)", quoteName(table), formatColumns("", key))
}
