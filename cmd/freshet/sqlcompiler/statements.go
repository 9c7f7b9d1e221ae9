package sqlcompiler

import (
	"fmt"
	"slices"
	"strings"
)

// currentBatch selects this transaction's rows of a delta table through its index, so that dead rows are never scanned.
const currentBatch = batchColumn + " = pg_current_xact_id()"

// listStoredColumns returns the relation's columns, and then its hidden key if it has one.
func (r *relation) listStoredColumns() []column {
	if r.hasKey {
		return slices.Concat(r.columns, []column{{Name: strings.Trim(keyColumn, `"`), BaseType: "int8"}})
	}
	return r.columns
}

func (r *relation) listStoredNames() []string { return mapSlice(r.listStoredColumns(), column.getName) }

// listDeltaColumns returns the quoted names of the columns that a feed fills.
func (r *relation) listDeltaColumns() []string {
	return append([]string{weightColumn}, mapSlice(mapSlice(r.deltaColumns, column.getName), quoteName)...)
}

func (r *relation) hasDelta() bool { return r.kind == linearStage || r.kind == counterStage }

// invokerOption marks the file's views, and no others: the engine publishes the views that have it.
const invokerOption = " with (security_invoker = true)"

// listCreateStatements creates the table, the view that hides its extra column, and the delta table.
func (r *relation) listCreateStatements(isPublished bool) []string {
	table, definitions := quoteName(r.getTableName()), mapSlice(r.columns, column.formatDefinition)
	if hidden := r.getHiddenColumn(); hidden == digestColumn {
		definitions = append(definitions, hidden+" bytea")
	} else if hidden != "" {
		definitions = append(definitions, hidden+" bigint")
	}
	if r.hasChecksum {
		definitions = append(definitions, hashColumn+" bigint")
	}
	statements := []string{fmt.Sprintf("create table %s (%s)", table, joinList(definitions...))}
	if len(r.alterations) > 0 {
		statements = append(statements, "alter table "+table+" "+joinList(r.alterations...))
	}
	if r.getTableName() != r.name {
		statements = append(statements, fmt.Sprintf("create view %s%s as select %s from %s",
			quoteName(r.name), map[bool]string{true: invokerOption}[isPublished], formatColumns("", r.listNames()), table))
	}
	if r.kind == mirrorRelation && r.getHiddenColumn() != "" {
		statements = append(statements, fmt.Sprintf("create unlogged table %s (like %s)", quoteName(r.getStagingName()), quoteName(r.name)))
	}
	if r.hasDelta() {
		delta := quoteName(r.getDeltaName())
		// It is empty between transactions. Truncation by vacuum would lock it.
		statements = append(statements,
			fmt.Sprintf("create unlogged table %s (%s) with (vacuum_truncate = off)", delta, joinList(
				batchColumn+" xid8 default pg_current_xact_id()", weightColumn+" bigint", joinList(mapSlice(r.deltaColumns, column.formatDefinition)...))),
			fmt.Sprintf("create index on %s (%s)", delta, batchColumn))
	}
	return statements
}

// formatValues returns the columns that a row with names fills, and the select list for them.
func (r *relation) formatValues(names []string) (targets, values string) {
	columns := formatColumns("", names)
	switch {
	case r.hasChecksum || r.getHiddenColumn() == hashColumn:
		return joinList(columns, hashColumn), joinList(columns, formatRowHash("", r.columns))
	case r.kind == counterStage:
		identity := filterSlice(names, func(name string) bool { return !slices.Contains(r.totals, name) })
		return joinList(columns, digestColumn), joinList(columns, "sha256(convert_to("+formatRowText("", identity)+", 'UTF8'))")
	}
	return columns, columns
}

// formatInsert stores the rows of a query that has the relation's columns, and then its hidden key if hasKey.
func (r *relation) formatInsert(sql string, hasKey bool) string {
	names := r.listNames()
	if hasKey {
		names = r.listStoredNames()
	}
	targets, values := r.formatValues(names)
	if targets != "" {
		targets = " (" + targets + ")"
	}
	return fmt.Sprintf(`insert into %s as "$table"%s select %s from (%s) %s`, quoteName(r.getTableName()), targets, values, sql, formatAlias("$row", names))
}

// formatLoad returns where a mirror's rows are copied to, and the script that moves them from there into its table.
func (r *relation) formatLoad() (copyTarget, sql string) {
	if r.getHiddenColumn() == "" {
		return quoteName(r.name), ""
	}
	// The row hash must come from the read database's text, so the rows pass through a staging table.
	staging := quoteName(r.getStagingName())
	return staging, r.formatInsert("table "+staging, false) + "; drop table " + staging
}

// listIndexStatements returns those of indexes that are on r, after the one that locates its rows.
func (r *relation) listIndexStatements(indexes []index) []string {
	var statements []string
	add := func(definition string) {
		if sql := "create index on " + quoteName(r.getTableName()) + " " + definition; !slices.Contains(statements, sql) {
			statements = append(statements, sql)
		}
	}
	switch {
	case r.getHiddenColumn() == hashColumn:
		add("(" + hashColumn + ")")
	case r.hasKey:
		add("(" + keyColumn + ")")
	case r.kind == counterStage:
		statements = append(statements, fmt.Sprintf("create unique index on %s (%s)", quoteName(r.getTableName()), digestColumn))
	case r.kind == mirrorRelation:
		statements = append(statements, formatPrimaryKey(r.name, r.uniqueKey))
	}
	for _, i := range indexes {
		if i.relation == r {
			add(i.definition)
		}
	}
	return statements
}
