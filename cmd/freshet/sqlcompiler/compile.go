package sqlcompiler

import (
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

// TxBeginner is a pool or a connection.
type TxBeginner interface {
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
}

type compiler struct {
	*importer
	program   *sqlprogram.Program
	functions functionCatalog
	views     []*viewPlan
	// lateFunctions has the DDL of the file's functions that read its views, and so cannot precede the tables.
	lateFunctions map[*statement]string
}

// viewPlan is what the compiler knows about a materialized view.
type viewPlan struct {
	statement *statement
	// viewIndex is an index into [sqlprogram.Program].Views.
	viewIndex int
	// normalizeErr is the reason why the query is not in the planner's subset, or nil.
	normalizeErr  error
	hasFloatSum   bool
	userFunctions []usedFunction
	// upstream has the materialized views that the query reads, directly or not.
	upstream []*viewPlan
	// stages are in dependency order, so the last one stores the view.
	stages  []*relation
	indexes []index
}

func (v *viewPlan) isUserDefined(function string) bool {
	return slices.ContainsFunc(v.userFunctions, func(used usedFunction) bool { return used.Name == function })
}

// Compile only reads the catalog of writeDB. In scratch, a transaction on the read database whose role may create a schema,
// it rolls back all that it does. A mistake in the file is a [*FileError].
func Compile(ctx context.Context, writeDB TxBeginner, scratch pgx.Tx, file *File) (*sqlprogram.Program, error) {
	writeTx, err := writeDB.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly})
	if err != nil {
		return nil, err
	}
	defer writeTx.Rollback(ctx) //nolint:errcheck // the transaction is read-only
	savepoint, err := scratch.Begin(ctx)
	if err != nil {
		return nil, err
	}
	c := &compiler{program: &sqlprogram.Program{Name: file.Name}, lateFunctions: map[*statement]string{}}
	err = catchAbort(func() { c.compile(session{ctx, writeTx}, session{ctx, savepoint}, file) })
	if rollbackErr := savepoint.Rollback(ctx); err == nil {
		err = rollbackErr
	}
	if located, ok := errors.AsType[*offsetError](err); ok && !isTransient(err) {
		if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok {
			return nil, file.newError(located.offset, serverErr.Message, serverErr.Hint)
		}
		return nil, file.newError(located.offset, located.Error(), located.hint)
	} else if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(c.program, json.Deterministic(true))
	c.program.Fingerprint = fmt.Sprintf("%x", sha256.Sum256(encoded))
	return c.program, err
}

func (c *compiler) compile(writeDB, scratch session, file *File) {
	// The process id keeps concurrent compilations from waiting for each other's schema.
	generation := sqlprogram.Generation{Program: c.program, Schema: "freshet_scratch_" + scratch.queryStrings("select pg_backend_pid()::text")[0]}
	c.importer = newImporter(writeDB, scratch, file)
	checkLocales(writeDB, scratch)
	c.chooseSettings(writeDB, scratch)
	writeDB.execute(sqltext.FormatSetConfig(c.program.Settings))
	scratch.execute("create schema " + quoteName(generation.Schema))
	attributeErrors(0, func() { scratch.execute(sqltext.FormatSetConfig(generation.GetSettings())) })
	var relations []*relation
	abortOnError(scratch.runAndRollBack(func() {
		for _, sql := range helperSQL {
			scratch.execute(sql)
		}
		for _, s := range c.file.statements {
			c.resolveStatement(s)
		}
		relations = c.planViews(c.createMirrors())
	}))
	c.program.Dependencies = c.listDependencies()
	c.generateProgram(relations)
}

func (c *compiler) chooseSettings(writeDB, scratch session) {
	settings := map[string]string{
		"TimeZone": "UTC", "DateStyle": "ISO, MDY", "IntervalStyle": "postgres", "extra_float_digits": "1", "bytea_output": "hex",
		"standard_conforming_strings": "on", "array_nulls": "on", "xmloption": "content", "xmlbinary": "base64", "transform_null_equals": "off",
		"row_security": "off",
	}
	for _, name := range []string{"lc_monetary", "lc_numeric", "lc_time", "default_text_search_config"} {
		settings[name] = writeDB.queryStrings("select current_setting($1)", name)[0]
	}
	for _, s := range c.file.statements {
		if s.kind == timeZoneStatement {
			abortOnError(scratch.runAndRollBack(func() {
				executeEdited(s, nil, scratch.execute)
				settings["TimeZone"] = scratch.queryStrings("select current_setting('TimeZone')")[0]
			}))
		}
	}
	c.program.Settings = settings
	c.program.ExtensionSchemas = writeDB.queryStrings(`
		select distinct nspname from pg_extension join pg_namespace n on n.oid = extnamespace where nspname <> 'pg_catalog' order by 1`)
}

// checkLocales refuses databases that differ in their default collation. COLLATE on the mirrors' columns would not make up for
// that: literals, casts to text and function bodies would still use the read database's.
func checkLocales(writeDB, scratch session) {
	// The column of an ICU or built-in locale was renamed in PostgreSQL 17.
	const localeQuery = `
		select pg_encoding_to_char(encoding), concat_ws(' ', 'LOCALE_PROVIDER', case datlocprovider when 'i' then 'icu' when 'b' then 'builtin' else 'libc' end,
			'LC_COLLATE', quote_literal(datcollate), 'LC_CTYPE', quote_literal(datctype),
			case datlocprovider when 'i' then 'ICU_LOCALE ' else 'BUILTIN_LOCALE ' end || quote_literal(coalesce(fields ->> 'daticulocale', fields ->> 'datlocale')),
			'ICU_RULES ' || quote_literal(fields ->> 'daticurules'))
		from pg_database d, to_jsonb(d) fields where datname = current_database()`
	type locale struct{ Encoding, Options string }
	source, target := writeDB.queryStructs[locale](localeQuery)[0], scratch.queryStructs[locale](localeQuery)[0]
	if source.Encoding != "UTF8" || target.Encoding != "UTF8" {
		refuse(0, "create both with ENCODING 'UTF8'", "the write database has encoding %s, and the read database %s", source.Encoding, target.Encoding)
	}
	normalizer := strings.NewReplacer("-", "", "'POSIX'", "'C'")
	if !strings.EqualFold(normalizer.Replace(source.Options), normalizer.Replace(target.Options)) {
		refuse(0, "create the read database with TEMPLATE template0 "+source.Options,
			"text would compare differently than in the write database, because the read database has %s", target.Options)
	}
}

// executeEdited reports an error at its position in the file.
func executeEdited(s *statement, edits []textEdit, execute func(string)) {
	sql := applyEdits(s.text, edits)
	err := catchAbort(func() { execute(sql) })
	offset := s.start
	if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok && serverErr.Position > 0 {
		offset = getOriginalOffset(getByteOffset(sql, int(serverErr.Position)), edits)
	}
	attributeErrors(offset, func() { abortOnError(err) })
}

func (c *compiler) resolveStatement(s *statement) {
	switch s.kind {
	case functionStatement:
		c.resolveFunction(s)
	case materializedViewStatement:
		c.resolveMaterializedView(s)
	case plainViewStatement:
		c.checkReadsFileViews(s)
		c.createView(s, c.importObjects(s.text))
		c.fileViews[s.target.Relname] = c.scratch.readViewDefinition(quoteName(s.target.Relname))
	case policyStatement:
		c.checkReadsFileViews(s)
		c.checkPolicyCondition(s)
		c.findProgramView(s.target.Relname).HasPolicy = true
	case indexStatement:
		c.importObjects(s.text)
	case timeZoneStatement:
	}
}

func (c *compiler) resolveFunction(s *statement) {
	f := c.importFunctionText(s.text, s.tree)
	attributeErrors(s.start, func() { c.checkTables(f, false) })
	abortOnError(c.scratch.runAndRollBack(func() {
		c.scratch.execute("set local check_function_bodies = on")
		executeEdited(s, f.listEdits(), c.scratch.execute)
	}))
	function := &catalogObject{}
	attributeErrors(s.start, func() { function.sql = c.createFunction(f) })
	if c.readsViews[f.name] {
		c.lateFunctions[s] = function.sql
	} else {
		c.created, c.requirements = append(c.created, function), append(c.requirements, function)
	}
}

func (c *compiler) checkReadsFileViews(s *statement) {
	walkTableReferences(s.tree, nil, func(n *node, cte *pg.CommonTableExpr) {
		table := n.GetRangeVar()
		if _, isFileView := c.fileViews[table.Relname]; cte == nil && (!isFileView || table.Schemaname != "") {
			refuse(int(table.Location), "select what you need of it in a materialized view, and read that",
				"%q is not an earlier view of this file, and plain views and policies can read nothing else", table.Relname)
		}
	})
}

// checkPolicyCondition parses USING as a WHERE clause, because errors of CREATE POLICY have no position.
func (c *compiler) checkPolicyCondition(s *statement) {
	edits, tokens := c.importObjects(s.text), scanTokens(s.text)
	if policy := s.tree.GetCreatePolicyStmt(); policy.Qual != nil && policy.WithCheck == nil {
		using := tokens[slices.IndexFunc(tokens, func(t token) bool { return t.isKeyword("using") })]
		edits = append(edits, textEdit{s.start, using.end, "select from " + quoteName(s.target.Relname) + " where false and "})
		c.checkRelativeTimes(s, edits)
		executeEdited(s, edits, c.scratch.execute)
	}
}

func (c *compiler) createView(s *statement, edits []textEdit) {
	c.checkRelativeTimes(s, edits)
	executeEdited(s, edits, c.scratch.execute)
	c.checkViewCasts(s)
	columns := c.scratch.readColumns(quoteName(s.target.Relname))
	c.program.Views = append(c.program.Views, sqlprogram.View{Name: s.target.Relname, Columns: exportColumns(columns)})
}

func exportColumns(columns []column) []sqlprogram.Column {
	return mapSlice(columns, func(c column) sqlprogram.Column { return sqlprogram.Column{Name: c.Name, Type: c.Type} })
}

func (c *compiler) findProgramView(name string) *sqlprogram.View {
	return &c.program.Views[slices.IndexFunc(c.program.Views, func(view sqlprogram.View) bool { return view.Name == name })]
}

// resolveMaterializedView leaves a plain view in the scratch schema, with the normalized query if there is one.
func (c *compiler) resolveMaterializedView(s *statement) {
	checkSyntax(s, s.tree)
	name, tokens := quoteName(s.target.Relname), scanTokens(s.text)
	header := textEdit{s.start, tokens[slices.IndexFunc(tokens, func(t token) bool { return t.isKeyword("as") })].start,
		"create view " + formatAlias(s.target.Relname, listStrings(s.tree.GetCreateTableAsStmt().Into.ColNames)) + " "}
	edits := append([]textEdit{header}, c.importQuery(s.text, s.tree, true)...)
	for _, suffix := range [][]string{{"with", "data", ""}, {"with", "no", "data", ""}} {
		if tail := tokens[len(tokens)-len(suffix):]; slices.Equal(mapSlice(tail, func(t token) string { return t.value }), suffix) {
			edits = append(edits, textEdit{tail[0].start, len(s.text), ""})
		}
	}
	c.createView(s, edits)
	c.fileViews[s.target.Relname] = ""
	c.functions = readFunctionCatalog(c.scratch)

	view := &viewPlan{statement: s, viewIndex: len(c.program.Views) - 1}
	view.normalizeErr = c.scratch.attempt(func() {
		// OR REPLACE checks that the column types are unchanged.
		c.scratch.execute("create or replace view " + formatAlias(s.target.Relname, mapSlice(c.scratch.readColumns(name), column.getName)) +
			" as " + c.normalizeQuery(c.scratch.readViewDefinition(name)))
	})
	var resolved *query
	attributeErrors(s.start, func() { resolved = parseQuery(c.scratch.readViewDefinition(name)) })
	checkSyntax(s, resolved)
	functions := c.listUsedFunctions(s.target.Relname)
	c.checkFunctions(s, functions)
	c.checkCatalogReferences(s)
	view.userFunctions = filterSlice(functions, func(function usedFunction) bool { return !function.IsBuiltIn })
	view.hasFloatSum = slices.ContainsFunc(functions, func(function usedFunction) bool { return function.IsFloatSum })
	tables := mapSlice(findAll[*pg.RangeVar](resolved), (*pg.RangeVar).GetRelname)
	named := filterSlice(c.views, func(other *viewPlan) bool { return slices.Contains(tables, other.statement.target.Relname) })
	view.upstream = filterSlice(c.views, func(other *viewPlan) bool {
		return slices.ContainsFunc(named, func(direct *viewPlan) bool { return direct == other || slices.Contains(direct.upstream, other) })
	})
	c.views = append(c.views, view)
	c.markUsedColumns(s, resolved)
}

// markUsedColumns adds the columns that the view of s reads to the replicas' usedColumns.
func (c *compiler) markUsedColumns(s *statement, resolved *query) {
	type dependency struct {
		Table, Column string
		IsSystem      bool
	}
	dependencies := c.scratch.queryStructs[dependency](`
		select relname, attname, attnum < 0 from pg_rewrite r
		join pg_depend on classid = r.tableoid and objid = r.oid and refclassid = 'pg_class'::regclass
		join pg_class c on c.oid = refobjid join pg_attribute on attrelid = refobjid and attnum = refobjsubid
		where ev_class = $1::regclass order by 1, 2`, quoteName(s.target.Relname))
	hasJoinAlias := slices.ContainsFunc(findAll[*pg.JoinExpr](resolved), func(join *pg.JoinExpr) bool { return join.Alias != nil })
	walkTableReferences(resolved, nil, func(n *node, _ *pg.CommonTableExpr) {
		r := c.findReplica(n.GetRangeVar().Relname)
		if r == nil {
			return
		}
		r.isUsed = true
		// A whole-row reference has no column dependencies.
		isWholeRow := hasWholeRowReference(resolved, getAlias(n)) || hasJoinAlias && len(findAll[*pg.A_Star](resolved)) > 0
		for _, column := range c.scratch.readColumns(quoteName(r.Mirror)) {
			if isWholeRow || slices.Contains(r.PrimaryKey, column.Name) {
				dependencies = append(dependencies, dependency{Table: r.Mirror, Column: column.Name})
			}
		}
	})
	for _, d := range dependencies {
		offset := s.start
		for _, reference := range slices.Backward(findAll[*pg.ColumnRef](s.tree)) {
			if getLastName(reference.Fields) == d.Column {
				offset = int(reference.Location)
			}
		}
		if d.IsSystem {
			refuse(offset, "use an ordinary column", "system column %s cannot be captured", d.Column)
		}
		if r := c.findReplica(d.Table); r != nil {
			if err := r.columnErrors[d.Column]; err != nil {
				refuse(offset, "leave the column out, or install the extension or locale that it needs in the read database",
					"column %s of %s cannot be mirrored: %v", strconv.Quote(d.Column), d.Table, err)
			}
			r.usedColumns, c.requirements = append(r.usedColumns, d.Column), append(c.requirements, r.columnRequirements[d.Column]...)
		}
	}
}

// createMirrors drops the replicas' unused columns, after which pg_get_viewdef prints queries that fit the mirrors.
func (c *compiler) createMirrors() (mirrors []*relation) {
	replicas := filterSlice(c.replicas, func(r *replica) bool { return r.isUsed })
	slices.SortFunc(replicas, func(a, b *replica) int { return strings.Compare(a.Mirror, b.Mirror) })
	for i, r := range replicas {
		table := quoteName(r.Mirror)
		for _, column := range c.scratch.readColumns(table) {
			if !slices.Contains(r.usedColumns, column.Name) {
				c.scratch.execute("alter table " + table + " drop " + quoteName(column.Name))
			}
		}
		columns := c.scratch.readColumns(table)
		r.Columns = exportColumns(columns)
		c.program.Sources = append(c.program.Sources, r.Source)
		mirrors = append(mirrors, &relation{
			kind: mirrorRelation, name: r.Mirror, columns: columns, uniqueKey: r.PrimaryKey, alterations: r.keyCompressions,
			effects: map[int]sqlprogram.Effect{i: {Source: i, Scope: sqlprogram.ScopeRows}},
		})
	}
	return mirrors
}

// planViews returns mirrors followed by the stages of every view.
func (c *compiler) planViews(mirrors []*relation) []*relation {
	relations := mirrors
	for _, plan := range c.views {
		view := &c.program.Views[plan.viewIndex]
		c.checkPolicyInheritance(plan)
		view.Query = c.scratch.readViewDefinition(quoteName(view.Name))
		c.planView(plan, view, relations)
		relations = append(relations, plan.stages...)
	}
	for i, view := range c.program.Views {
		if definition := c.fileViews[view.Name]; definition != "" {
			c.program.Views[i].Query = definition
		}
	}
	return relations
}

func (c *compiler) checkPolicyInheritance(plan *viewPlan) {
	view := c.program.Views[plan.viewIndex]
	for _, upstream := range plan.upstream {
		if protected := c.program.Views[upstream.viewIndex]; protected.HasPolicy && !view.HasPolicy {
			refuse(plan.statement.start, fmt.Sprintf("give it a policy, or make it public: CREATE POLICY public_rows ON %s USING (true)", quoteName(view.Name)),
				"view %q has no policy but reads %q, which has one", view.Name, protected.Name)
		}
	}
}

// executeOnTable runs an index or policy statement on the table that stores its view, and returns the edited text.
func (c *compiler) executeOnTable(s *statement) (executed string) {
	view, tokens := c.findProgramView(s.target.Relname), scanTokens(s.text)
	edits := c.importObjects(s.text)
	for i, t := range tokens {
		switch {
		case t.start == int(s.target.Location) || t.isName && t.value == view.Name && tokens[i+1].value == ".":
			edits = append(edits, textEdit{t.start, t.end, quoteName(view.Table)})
		case t.start < int(s.target.Location) && t.value == s.tree.GetIndexStmt().GetIdxname() && reservedName.MatchString(t.value):
			edits = append(edits, textEdit{t.start, t.end, quoteName(shortenName(t.value + "$index"))})
		case t.isKeyword("concurrently"):
			edits = append(edits, textEdit{t.start, t.end, ""})
		}
	}
	executeEdited(s, edits, func(sql string) {
		c.scratch.execute(sql)
		executed = strings.TrimSpace(sql)
	})
	return executed
}
