package sqlcompiler

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// builtinCast is a user-defined cast between built-in types. Only their owner can create it, and it would affect the whole
// read database. Without it, PostgreSQL would convert the value through its text.
type builtinCast struct {
	Source, Target string
	// TargetName is the name in pg_type.
	TargetName, Function string
}

func (cast builtinCast) refuseAt(offset int) {
	refuse(offset, "call "+cast.Function+"() instead, or cast through another type",
		"the write database defines its own cast from %s to %s, which cannot be copied", cast.Source, cast.Target)
}

// checkViewCasts refuses a view that has a value of a cast's source type, and converts something to its target type through text.
func (im *importer) checkViewCasts(s *statement) {
	for _, cast := range im.builtinCasts {
		if len(im.scratch.queryStrings(`
			select '' from pg_rewrite where ev_class = $1::regclass and ev_action::text ~ ('type ' || $2::regtype::oid || ' ')
				and ev_action::text ~ (':resulttype ' || $3::regtype::oid || ' :resultcollid \d+ :coerceformat')`, quoteName(s.target.Relname), cast.Source, cast.Target)) > 0 {
			cast.refuseAt(findCastOffset(s, cast.TargetName))
		}
	}
}

// checkBodyCasts refuses a body that casts anything to a cast's target type, since the source type is unknown until it runs.
func (im *importer) checkBodyCasts(f functionText) {
	tokens := scanTokens(f.body)
	for _, cast := range im.builtinCasts {
		for i, t := range tokens {
			if t.value != "::" && !t.isKeyword("as") {
				continue
			}
			if tree, err := pg.Parse("select null::" + tokens[i+1].value); err == nil && slices.ContainsFunc(findAll[*pg.TypeName](tree), func(name *pg.TypeName) bool {
				return getLastName(name.Names) == cast.TargetName
			}) && tokens[i+1].isName && f.name != cast.Function {
				cast.refuseAt(0)
			}
		}
	}
}

// checkCatalogReferences refuses a view that converts a value to a type such as regclass, which would read the read database's catalog.
func (im *importer) checkCatalogReferences(s *statement) {
	for _, name := range im.scratch.queryStrings(`
		select distinct typname from pg_rewrite, regexp_matches(ev_action::text, ':(?:consttype|resulttype) (\d+)', 'g') match, pg_type t
		where ev_class = $1::regclass and t.oid = match[1]::oid order by 1`, quoteName(s.target.Relname)) {
		// Text search configurations and dictionaries are found by name, and a missing one is an error.
		if objectIdentifierType.MatchString(name) && name != "regconfig" && name != "regdictionary" {
			refuse(findCastOffset(s, name), "store the name as text", "values of type %s refer to the write database's catalog", name)
		}
	}
}

// findCastOffset returns the offset of the first cast to a type in s, or else of s.
func findCastOffset(s *statement, typeName string) int {
	for _, name := range findAll[*pg.TypeName](s.tree) {
		if getLastName(name.Names) == typeName {
			return max(int(name.Location), s.start)
		}
	}
	return s.start
}
