package sqlcompiler

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet.test/freshet/internal/sqlprogram"
)

// catalogObject is a user-defined object of the write database, or a function of the file.
type catalogObject struct {
	OID          uint32
	Schema, Name string
	// Kind is a key of definitionQueries.
	Kind string
	// IsVisible is true if the unqualified name finds the object, and HasNamesake if another schema has a function of that name.
	IsVisible, HasNamesake bool
	// OperandTypes has the user-defined types of an operator or a cast, which is imported with any of them.
	OperandTypes []uint32

	isImported bool
	// sql creates the object in the generation's schema, after requirements.
	sql          string
	requirements []*catalogObject
}

// getLocalName keeps an object from hiding, or being hidden by, another one in the generation's schema or in pg_catalog.
// A function keeps its name if it can, because that also names the column that it computes.
func (im *importer) getLocalName(o *catalogObject) string {
	switch {
	case o.Kind == "type" && (reservedName.MatchString(o.Name) || im.file.findView(o.Name) != nil),
		!o.IsVisible && (o.Kind == "type" || o.Kind == "collation" || o.HasNamesake || im.file.definesFunction(o.Name)):
		return shortenName(o.Schema + "." + o.Name)
	}
	return o.Name
}

// implicitOperators are those that IN, USING, BETWEEN, LIKE and other syntax resolve by name.
var implicitOperators = []string{"=", "<>", "<", "<=", ">", ">=", "~~", "!~~", "~~*", "!~~*", "~", "!~"}

// importObjects imports each object that text names, and returns the edits that give them their local names. It reads
// tokens, not a tree, because text may be a function body. A column that is named like a type imports it needlessly.
func (im *importer) importObjects(text string) []textEdit {
	return im.importFromPath(text, nil)
}

// importFromPath resolves unqualified names in the schemas of searchPath or, if that is nil, as the write database's session does.
func (im *importer) importFromPath(text string, searchPath []string) (edits []textEdit) {
	tokens := scanTokens(text)
	parseText := sync.OnceValue(func() *pg.ParseResult { tree, _ := pg.Parse(text); return tree })
	for i := 0; i < len(tokens)-1; i++ {
		first, last := i, i
		if tokens[i].isName {
			last = findNameEnd(tokens, i)
		}
		i = last
		var localNames []string
		for _, object := range im.objects {
			isInScope := first == last && (searchPath == nil && object.IsVisible || slices.Contains(searchPath, object.Schema)) || first < last && object.Schema == tokens[last-2].value
			if object.Kind == "operator" && len(object.OperandTypes) == 0 && im.depth == 0 && slices.Contains(implicitOperators, object.Name) {
				attributeErrors(tokens[first].start, func() { im.importObject(object) })
			}
			if object.Name != tokens[last].value || !isInScope || !object.canBeNamedAt(tokens, first, last) {
				continue
			}
			attributeErrors(tokens[first].start, func() { im.importObject(object) })
			if name := im.getLocalName(object); first < last || name != object.Name && (object.Kind != "type" || isTypeName(parseText(), tokens, first)) {
				localNames = append(localNames, name)
			}
		}
		if localNames = slices.Compact(localNames); len(localNames) > 1 {
			refuse(tokens[first].start, "qualify it with its schema", "%s may mean any of %q", tokens[last].value, localNames)
		} else if len(localNames) == 1 {
			edits = append(edits, textEdit{tokens[first].start, tokens[last].end, quoteName(localNames[0])})
		}
	}
	return edits
}

func (o *catalogObject) canBeNamedAt(tokens []token, first, last int) bool {
	var option string
	if first >= 2 && tokens[first-1].value == "=" {
		option = tokens[first-2].value
	}
	switch o.Kind {
	case "function", "aggregate":
		return tokens[last+1].value == "(" || strings.HasSuffix(option, "func") || option == "function"
	case "collation":
		return first > 0 && (tokens[first-1].isKeyword("collate") || tokens[first-1].isKeyword("collation")) || option == "collation"
	case "operator":
		return len(o.OperandTypes) == 0
	}
	return true
}

// isTypeName reports whether the token at index names a type. If tree is nil, as for PL/pgSQL, it recognizes casts and declarations.
func isTypeName(tree *pg.ParseResult, tokens []token, index int) bool {
	if tree != nil {
		return slices.ContainsFunc(findAll[*pg.TypeName](tree), func(name *pg.TypeName) bool { return int(name.Location) == tokens[index].start })
	}
	isPrecededBy := func(distance int, values ...string) bool {
		return index >= distance && slices.Contains(values, tokens[index-distance].value)
	}
	return isPrecededBy(1, "::", "constant") || isPrecededBy(1, "as") && tokens[index+1].value == ")" ||
		isPrecededBy(2, "declare", ";") && tokens[index-1].isName && !isPrecededBy(1, "return", "select", "perform", "if", "while", "case")
}

// rewriteType returns a type, and its COLLATE clause if it has one, with local names.
func (im *importer) rewriteType(text string) string {
	const prefix = "select null::"
	return strings.TrimPrefix(applyEdits(prefix+text, im.importObjects(prefix+text)), prefix)
}

// collectRequirements returns the objects that work names directly.
func (im *importer) collectRequirements(work func()) []*catalogObject {
	outer := im.requirements
	defer func() { im.requirements = outer }()
	im.requirements = nil
	work()
	return im.requirements
}

func (im *importer) importObject(object *catalogObject) {
	im.requirements = append(im.requirements, object)
	if object.isImported {
		return
	}
	object.isImported = true // before the recursion, which may reach object again
	definition := im.writeDB.queryStructs[struct{ SQL, Obstacle string }](definitionQueries[object.Kind], object.OID)[0]
	if definition.Obstacle != "" {
		refuse(0, "write what it computes with other functions or types", "%s %s.%s cannot be copied, because %s", object.Kind, object.Schema, object.Name, definition.Obstacle)
	}
	im.depth++
	object.requirements = im.collectRequirements(func() {
		if object.Kind == "function" {
			object.sql = im.copyFunction(definition.SQL)
		} else {
			object.sql = applyEdits(definition.SQL, im.importObjects(definition.SQL))
			im.scratch.execute(object.sql)
		}
	})
	im.created = append(im.created, object)
	// Operators and casts wait until every function that they may call exists.
	if im.depth--; im.depth == 0 {
		im.importOperations()
	}
}

// importOperations imports the operators and casts of the imported types.
func (im *importer) importOperations() {
	for _, operation := range im.objects {
		for _, operand := range im.created {
			if operand.Kind == "type" && slices.Contains(operation.OperandTypes, operand.OID) && !slices.Contains(operand.requirements, operation) {
				operand.requirements = append(operand.requirements, operation)
				im.collectRequirements(func() { im.importObject(operation) })
			}
		}
	}
}

// attemptImport is [session.attempt] that also forgets the objects that it rolls back.
func (im *importer) attemptImport(work func()) error {
	createdCount, depth := len(im.created), im.depth
	err := im.scratch.attempt(work)
	if err != nil {
		im.created, im.depth = im.created[:createdCount], depth
		for _, object := range im.objects {
			object.isImported = slices.Contains(im.created, object)
		}
	}
	return err
}

// listRequiredObjects returns, in the order of creation, what the file and the used columns need.
func (im *importer) listRequiredObjects() []*catalogObject {
	required := slices.Clone(im.requirements)
	for i := 0; i < len(required); i++ {
		required = append(required, filterSlice(required[i].requirements, func(o *catalogObject) bool { return !slices.Contains(required, o) })...)
	}
	return filterSlice(im.created, func(o *catalogObject) bool { return slices.Contains(required, o) })
}

// listDependencies omits operators, casts and collations, whose meaning no ALTER statement changes.
func (im *importer) listDependencies() (dependencies []sqlprogram.Dependency) {
	for _, object := range slices.Concat(im.listRequiredObjects(), im.inlinedViews) {
		if catalog := map[string]string{"view": "pg_class", "type": "pg_type", "function": "pg_proc", "aggregate": "pg_proc"}[object.Kind]; catalog != "" {
			identity := im.writeDB.queryStrings("select identity from pg_identify_object($1::regclass, $2, 0)", catalog, object.OID)[0]
			dependencies = append(dependencies, sqlprogram.Dependency{Kind: object.Kind, Identity: identity})
		}
	}
	slices.SortFunc(dependencies, func(a, b sqlprogram.Dependency) int {
		return cmp.Or(cmp.Compare(a.Identity, b.Identity), cmp.Compare(a.Kind, b.Kind))
	})
	return slices.Compact(dependencies)
}
