package sqlcompiler

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet.test/freshet/internal/sqlprogram"
)

// importer recreates in the scratch schema what SQL text uses of the write database, and edits the text to use the replicas.
type importer struct {
	writeDB, scratch session
	file             *File
	objects          []*catalogObject
	builtinCasts     []builtinCast
	// created has the imported objects and the file's functions, in the order of their creation.
	created []*catalogObject
	// requirements are the objects that the text being imported names, and depth is the number of unfinished imports around it.
	requirements []*catalogObject
	depth        int
	// readsViews and dependsOnCaller describe functions by name.
	readsViews, dependsOnCaller map[string]bool
	inlinedViews                []*catalogObject
	replicas                    []*replica
	// fileViews has the file's views so far: a plain view's query, or "" for a materialized view.
	fileViews map[string]string
}

// replica is an empty copy of a source table.
type replica struct {
	sqlprogram.Source
	// columnErrors has the reason for each column that cannot be mirrored. It matters only if a view uses the column.
	columnErrors       map[string]error
	columnRequirements map[string][]*catalogObject
	// keyCompressions are ALTER TABLE actions. A long key fits a B-tree entry only if it is compressed as in the source.
	keyCompressions []string
	isUsed          bool
	usedColumns     []string
}

// offsetError is an error at a byte offset of the text that is being imported.
type offsetError struct {
	offset int
	err    error
	hint   string
}

func (e *offsetError) Error() string { return e.err.Error() }
func (e *offsetError) Unwrap() error { return e.err }

// attributeErrors aborts at offset if work aborts.
func attributeErrors(offset int, work func()) {
	err := catchAbort(work)
	if nested, ok := errors.AsType[*offsetError](err); ok {
		abortOnError(&offsetError{offset, nested.err, nested.hint})
	} else if err != nil {
		abortOnError(&offsetError{offset: offset, err: err})
	}
}

func refuse(offset int, hint, format string, arguments ...any) {
	abortOnError(&offsetError{offset, fmt.Errorf(format, arguments...), hint})
}

func newImporter(writeDB, scratch session, file *File) *importer {
	return &importer{
		writeDB: writeDB, scratch: scratch, file: file, fileViews: map[string]string{}, readsViews: map[string]bool{}, dependsOnCaller: map[string]bool{},
		objects: writeDB.queryRows(pgx.RowToAddrOfStructByPos[catalogObject], objectsQuery), builtinCasts: writeDB.queryStructs[builtinCast](builtinCastsQuery),
	}
}

// importQuery returns the edits that make a statement read replicas. Views are inlined, so that only tables remain.
func (im *importer) importQuery(text string, tree *node, isFileText bool) []textEdit {
	tokens := scanTokens(text)
	// alias.column may be spelled like schema.type.
	edits := slices.DeleteFunc(im.importObjects(text), func(edit textEdit) bool {
		return slices.ContainsFunc(findAll[*pg.ColumnRef](tree), func(reference *pg.ColumnRef) bool { return int(reference.Location) == edit.start })
	})
	checkColumnNames(tree, edits)
	walkTableReferences(tree, nil, func(n *node, cte *pg.CommonTableExpr) {
		table := n.GetRangeVar()
		definition, isFileView := im.fileViews[table.Relname]
		isFileView = isFileView && isFileText && table.Schemaname == ""
		if cte != nil || isFileView && definition == "" {
			return
		}
		replacement := "(" + definition + ")"
		if !isFileView {
			attributeErrors(int(table.Location), func() { replacement = im.importRelation(table) })
		}
		if table.Alias == nil {
			replacement += " as " + quoteName(table.Relname)
		}
		first := findToken(tokens, int(table.Location))
		start, end := tokens[first].start, tokens[findNameEnd(tokens, first)].end
		if tokens[first-1].isKeyword("only") {
			first--
			start = tokens[first].start
		}
		if tokens[first-1].isKeyword("table") { // TABLE name takes no alias
			start, replacement = tokens[first-1].start, "select * from "+replacement
		}
		edits = append(edits, textEdit{start, end, replacement})
	})
	for _, reference := range findAll[*pg.ColumnRef](tree) {
		if len(reference.Fields) == 3 {
			first := findToken(tokens, int(reference.Location))
			edits = append(edits, textEdit{tokens[first].start, tokens[first+2].start, ""})
		}
	}
	return edits
}

// checkColumnNames refuses a column that would take its name from a function that edits rename.
func checkColumnNames(tree *node, edits []textEdit) {
	for _, target := range findAll[*pg.ResTarget](tree) {
		call := stripCasts(target.Val).GetFuncCall()
		for _, edit := range edits {
			if name := getLastName(call.GetFuncname()); call != nil && target.Name == "" && edit.start == int(call.Location) && edit.replacement != quoteName(name) {
				refuse(edit.start, "name the column with AS", "several schemas have a function %s, so its copy has another name", name)
			}
		}
	}
}

type catalogRelation struct {
	OID                                 uint32
	Schema, Name, Kind                  string
	HasChildren, IsCapturable, IsSystem bool
}

// importRelation returns the FROM item that replaces table.
func (im *importer) importRelation(table *pg.RangeVar) string {
	name := quoteName(table.Relname)
	if table.Schemaname != "" {
		name = quoteName(table.Schemaname) + "." + name
	}
	found := im.writeDB.queryStructs[catalogRelation](`
		with recursive tree (oid) as (select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = tree.oid)
		select c.oid, n.nspname, c.relname, c.relkind::text, (select count(*) > 1 from tree),
			(select bool_and(relkind in ('r', 'p') and relpersistence = 'p') from tree join pg_class using (oid)), c.oid < 16384
		from pg_class c join pg_namespace n on n.oid = c.relnamespace where c.oid = to_regclass($1)`, name)
	if len(found) == 0 {
		refuse(0, "name a table or view of the write database, or an earlier view of this file", "relation %s does not exist", name)
	}
	r := found[0]
	if !r.IsSystem && (r.Kind == "v" || r.Kind == "m") {
		im.inlinedViews = append(im.inlinedViews, &catalogObject{OID: r.OID, Kind: "view"})
		definition := im.writeDB.readViewDefinition(name)
		tree, err := pg.Parse(definition)
		abortOnError(err)
		return "(" + applyEdits(definition, im.importQuery(definition, tree.Stmts[0].Stmt, false)) + ")"
	}
	if r.IsSystem || !r.IsCapturable {
		refuse(0, "copy its rows into an ordinary table, and read that",
			"changes to %s cannot be captured: it is, or includes, a system catalog, a sequence, or a foreign, unlogged or temporary table", name)
	}
	source := sqlprogram.Source{Schema: r.Schema, Table: r.Name, IncludesDescendants: table.Inh && (r.HasChildren || r.Kind == "p")}
	source.Mirror = r.Schema + "." + r.Name
	if !table.Inh && (r.HasChildren || r.Kind == "p") {
		source.Mirror += "$only"
	}
	if im.file.findView(source.Mirror) != nil {
		source.Mirror += "$source"
	}
	source.Mirror = shortenName(source.Mirror)
	if im.findReplica(source.Mirror) == nil {
		if r.Kind == "p" || !source.IncludesDescendants {
			source.PrimaryKey = im.writeDB.queryStrings(`
				select attname from pg_constraint, unnest(conkey) with ordinality k (number, position), pg_attribute
				where conrelid = $1::regclass and contype = 'p' and not condeferrable and attrelid = conrelid and attnum = k.number
					and not (select indisexclusion from pg_index where indexrelid = conindid)
				order by k.position`, name)
		}
		im.createReplica(source, im.writeDB.readColumns(name))
		im.findReplica(source.Mirror).keyCompressions = im.writeDB.queryStrings(`
			select format('alter %I set compression %s', attname,
				case attcompression when 'l' then 'lz4' when 'p' then 'pglz' else current_setting('default_toast_compression') end)
			from pg_attribute where attrelid = $1::regclass and attname = any ($2) and attstorage <> 'p' order by attnum`, name, source.PrimaryKey)
	}
	return quoteName(source.Mirror)
}

var objectIdentifierType = regexp.MustCompile(`^(reg(class|collation|config|dictionary|namespace|oper|operator|proc|procedure|role|type)|aclitem)$`)

func (im *importer) createReplica(source sqlprogram.Source, columns []column) {
	r := &replica{Source: source, columnErrors: map[string]error{}, columnRequirements: map[string][]*catalogObject{}}
	im.replicas = append(im.replicas, r)
	table := quoteName(source.Mirror)
	im.scratch.execute("create table " + table + " ()")
	for _, c := range columns {
		addColumn := func(sqlType string) {
			im.scratch.execute("alter table " + table + " add " + quoteName(c.Name) + " " + sqlType)
		}
		err := im.attemptImport(func() {
			r.columnRequirements[c.Name] = im.collectRequirements(func() { addColumn(im.rewriteType(c.Type + c.Collation)) })
		})
		if err != nil {
			r.columnErrors[c.Name] = err
			addColumn("text")
		} else if slices.ContainsFunc(im.writeDB.listComponentTypes(c), func(t componentType) bool { return objectIdentifierType.MatchString(t.Name) }) {
			r.columnErrors[c.Name] = fmt.Errorf("values of type %s refer to the write database's catalog", c.Type)
		}
	}
	if len(source.PrimaryKey) > 0 {
		im.scratch.execute(formatPrimaryKey(source.Mirror, source.PrimaryKey))
	}
}

func (im *importer) findReplica(name string) *replica {
	for _, r := range im.replicas {
		if r.Mirror == name {
			return r
		}
	}
	return nil
}
