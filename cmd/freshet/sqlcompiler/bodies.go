package sqlcompiler

import (
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"
)

// functionText is a CREATE FUNCTION or CREATE AGGREGATE statement, with the edits that make it fit the generation's schema.
type functionText struct {
	text, name string
	edits      []textEdit
	// bodyClause spans AS and its string, and body is that string with local names. Both are zero if there is none.
	bodyClause textEdit
	body       string
	// namesLocalObject is true if body resolves a name in the generation's schema.
	namesLocalObject bool
	isSQL, isDefiner bool
}

// callerToken matches what makes a function's result depend on the role that runs it.
var callerToken = regexp.MustCompile(`^(user|current_(user|role)|pg_has_role|has_.*_privilege|row_security_active|execute)$`)

// copyFunction creates a function of the write database, and returns the statement that it used.
func (im *importer) copyFunction(definition string) string {
	// Without OR REPLACE, equal signatures from two schemas are an error.
	definition = strings.Replace(definition, "CREATE OR REPLACE FUNCTION", "CREATE FUNCTION", 1)
	tree, err := pg.Parse(definition)
	abortOnError(err)
	f := im.importFunctionText(definition, tree.Stmts[0].Stmt)
	im.checkTables(f, true)
	f.isDefiner = false // it must not gain the privileges of its new owner
	return im.createFunction(f)
}

// importFunctionText imports what a statement names, and removes its SECURITY and SET search_path clauses.
func (im *importer) importFunctionText(text string, tree *node) functionText {
	statement, tokens := tree.GetCreateFunctionStmt(), scanTokens(text)
	f := functionText{text: text, name: getDefinedName(tree)}
	var searchPath []string
	for _, n := range statement.GetOptions() {
		option := n.GetDefElem()
		first := findToken(tokens, int(option.Location))
		switch setting := option.Arg.GetVariableSetStmt(); {
		case option.Defname == "language":
			f.isSQL = option.Arg.GetString_().GetSval() == "sql"
		case option.Defname == "security":
			f.isDefiner = option.Arg.GetBoolean().GetBoolval()
			f.edits = append(f.edits, textEdit{tokens[first].start, tokens[first+1].end, ""})
		case setting.GetName() == "search_path":
			searchPath = mapSlice(setting.Args, func(schema *node) string { return schema.GetAConst().GetSval().GetSval() })
			f.edits = append(f.edits, textEdit{tokens[first].start, tokens[first+max(3, 2*len(setting.Args)+1)].end, ""})
			if len(searchPath) == 0 { // FROM CURRENT
				searchPath = nil
			}
		case option.Defname == "as" && len(option.Arg.GetList().Items) == 1:
			f.bodyClause, f.body = textEdit{tokens[first].start, tokens[first+1].end, ""}, listStrings(option.Arg.GetList().Items)[0]
		}
	}
	f.edits = append(f.edits, im.importObjects(text)...)
	attributeErrors(f.bodyClause.start, func() {
		im.checkBodyCasts(f)
		named := im.collectRequirements(func() { f.body = applyEdits(f.body, im.importFromPath(f.body, searchPath)) })
		im.requirements = append(im.requirements, named...)
		f.namesLocalObject = len(named) > 0 || slices.ContainsFunc(scanTokens(f.body), func(t token) bool {
			return im.file.definesFunction(t.value) || im.file.findView(t.value) != nil
		})
	})
	return f
}

// listEdits returns the edits that yield the statement with its body as a string.
func (f functionText) listEdits() []textEdit {
	if f.body == "" {
		return f.edits
	}
	return append(slices.Clone(f.edits), textEdit{f.bodyClause.start, f.bodyClause.end, "as " + quoteLiteral(f.body)})
}

// createFunction creates f in a form that works for readers, and returns the statement. Readers have no USAGE on the
// generation's schema, so a body that names something in it is either parsed now, or runs as the schema's owner.
func (im *importer) createFunction(f functionText) string {
	const asOwner = "\nsecurity definer set search_path from current"
	tokens := scanTokens(f.body + "\n" + f.text)
	readsViews := im.readsViews[f.name] || slices.ContainsFunc(tokens, func(t token) bool { return im.readsViews[t.value] })
	dependsOnCaller := readsViews || slices.ContainsFunc(tokens, func(t token) bool { return callerToken.MatchString(t.value) || im.dependsOnCaller[t.value] })
	im.readsViews[f.name] = readsViews
	im.dependsOnCaller[f.name] = im.dependsOnCaller[f.name] || dependsOnCaller && !f.isDefiner

	sql := strings.TrimSpace(applyEdits(f.text, f.listEdits()))
	switch {
	case f.isDefiner && f.body == "": // a parsed body must come last
		sql = strings.TrimSpace(applyEdits(f.text, filterSlice(f.edits, func(edit textEdit) bool { return edit.replacement != "" })))
	case f.isDefiner:
		sql += asOwner
	case f.namesLocalObject:
		parsed := strings.TrimSpace(applyEdits(f.text, append(slices.Clone(f.edits), f.bodyClause))) + "\nbegin atomic " + f.body + "\n; end"
		if f.isSQL && findRelativeTime(tokens) == "" && im.scratch.attempt(func() { im.scratch.execute(parsed) }) == nil {
			return parsed
		}
		if dependsOnCaller {
			refuse(0, "write it in LANGUAGE sql without polymorphic arguments, or declare it SECURITY DEFINER",
				"function %s depends on the role that calls it and names objects of the projection, which readers cannot look up", f.name)
		}
		sql += asOwner
	}
	im.scratch.execute(sql)
	return sql
}

// checkTables refuses a function that reads a table of the write database. Only a function of the file may read the file's views.
func (im *importer) checkTables(f functionText, isCopy bool) {
	for _, table := range slices.Concat(listTableNames(f.body), listTableNames(f.text)) {
		if isFileView := im.file.findView(table[0]) != nil && len(table) == 1; isFileView && !isCopy {
			im.readsViews[f.name] = true
		} else if isFileView || len(im.writeDB.queryStrings(`select '' where to_regclass($1) is not null`, pgx.Identifier(table).Sanitize())) > 0 {
			refuse(0, readsTableHint, "function %s reads table %s", f.name, strings.Join(table, "."))
		}
	}
}

const readsTableHint = "write its query into a materialized view, as a join or a subquery"

// listTableNames returns the parts of each name in a FROM clause of text, which may be PL/pgSQL.
func listTableNames(text string) (names [][]string) {
	type level struct{ isArguments, isInFrom bool }
	tokens, levels := slices.Insert(scanTokens(text), 0, token{}), []level{{}}
	for i := 1; i < len(tokens)-1; i++ {
		t, current := tokens[i], &levels[len(levels)-1]
		isOneOf := func(t token, keywords string) bool { return slices.ContainsFunc(strings.Fields(keywords), t.isKeyword) }
		switch {
		case t.value == "(":
			levels = append(levels, level{isArguments: isOneOf(tokens[i-1], "extract substring trim overlay")})
		case t.value == ")" && len(levels) > 1:
			levels = levels[:len(levels)-1]
		case isOneOf(t, "; select where group order window union intersect except into loop"):
			current.isInFrom = false
		case isOneOf(t, "from join") && !current.isArguments && !tokens[i-1].isKeyword("distinct") || t.value == "," && current.isInFrom:
			current.isInFrom = true
			if last := findNameEnd(tokens, min(i+1, len(tokens)-2)); tokens[i+1].isName && tokens[last+1].value != "(" && last <= i+3 {
				names = append(names, []string{tokens[i+1].value, tokens[last].value}[:1+(last-i)/2])
			}
		}
	}
	return names
}
