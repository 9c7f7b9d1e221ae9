package sqlcompiler

import (
	"fmt"
	"slices"

	"freshet.test/freshet/internal/sqlprogram"
)

// helperSQL creates what the stages' queries call.
var helperSQL = []string{
	`create function "$keep"(anyelement, anyelement) returns anyelement language plpgsql immutable strict as 'begin return $1; end'`,
	`create aggregate "$first"(anyelement) (sfunc = "$keep", stype = anyelement)`,
	`create function "$label"(anyelement) returns text language plpgsql immutable strict as 'begin return concat($1); end'`,
}

// stateSQL creates the row that records, by position among the materialized views, whose stages are out of date, and the
// error if the views themselves are. "$queue" has the images of a transaction's earlier calls.
var stateSQL = []string{
	`create table "$state" (stale integer[] not null, failed_view text, sqlstate text, message text)`,
	`insert into "$state" values ('{}')`,
	`create unlogged table "$queue" ("$batch" xid8 default pg_current_xact_id(), code integer, image text) with (vacuum_truncate = off)`,
	`create index on "$queue" ("$batch", code)`,
}

// generateProgram fills in the program's SQL, and runs its DDL in the scratch schema to check the file's indexes and policies.
func (c *compiler) generateProgram(relations []*relation) {
	program := c.program
	addSchema := func(statements ...string) {
		for _, sql := range statements {
			c.scratch.execute(sql)
		}
		program.SchemaSQL = append(program.SchemaSQL, statements...)
	}
	addSchema(slices.Concat(helperSQL, stateSQL, mapSlice(c.listRequiredObjects(), func(o *catalogObject) string { return o.sql }))...)
	var indexes []index
	for _, view := range c.views {
		indexes = append(indexes, view.indexes...)
	}
	for _, r := range relations {
		addSchema(r.listCreateStatements(r.kind != mirrorRelation && c.file.findView(r.name) != nil)...)
		// A type may lack an operator class. The lookup is then a scan, with the same result.
		step := sqlprogram.LoadStep{Table: r.getTableName(), IndexSQL: filterSlice(r.listIndexStatements(indexes), func(sql string) bool {
			err := c.scratch.attempt(func() { c.scratch.execute(sql) })
			if getSQLState(err) != "42704" {
				abortOnError(err)
			}
			return err == nil
		})}
		if r.kind != mirrorRelation {
			step.ComputeSQL = r.formatInsert(r.querySQL, true)
		} else {
			step.CopyTarget, step.ComputeSQL = r.formatLoad()
		}
		program.LoadSteps = append(program.LoadSteps, step)
	}
	for _, s := range c.file.statements {
		switch s.kind {
		case plainViewStatement:
			addSchema(fmt.Sprintf("create view %s%s as %s", quoteName(s.target.Relname), invokerOption, c.fileViews[s.target.Relname]))
		case functionStatement:
			if sql := c.lateFunctions[s]; sql != "" {
				addSchema(sql)
			}
		case policyStatement:
			addSchema("alter table " + quoteName(c.findProgramView(s.target.Relname).Table) + " enable row level security")
			program.SchemaSQL = append(program.SchemaSQL, c.executeOnTable(s))
		case indexStatement:
			step := &program.LoadSteps[slices.IndexFunc(relations, func(r *relation) bool { return r.name == s.target.Relname })]
			step.IndexSQL = append(step.IndexSQL, c.executeOnTable(s))
		default:
		}
	}
	mirrors := relations[:len(program.Sources)]
	addSchema(c.formatPropagate(relations), c.formatRefresh(), formatAnalyze(relations), c.formatMaintain(mirrors))
}
