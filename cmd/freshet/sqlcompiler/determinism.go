package sqlcompiler

import (
	"regexp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

const plainViewHint = "store the columns in the materialized view, and evaluate this in a plain view (CREATE VIEW) or a policy over it"

var (
	// Volatility does not decide for built-in functions: most STABLE ones depend only on settings that a [sqlprogram.Program] fixes.
	sessionFunction = regexp.MustCompile(`^(now|(statement|transaction)_timestamp|current_.*|session_user|system_user|version|pg_.*|has_.*_privilege|` +
		`txid_.*|inet_(client|server)_.*|to_reg.*|reg(class|type|proc).*|.*_description|.*_to_xml.*|format_type|row_security_active|getpgusername|mxid_age)$`)
	sessionKeyword = regexp.MustCompile(`^(current_(date|time|timestamp|user|role|catalog|schema)|localtime(stamp)?|session_user)$`)
	relativeTime   = regexp.MustCompile(`(?i)\b(now|today|tomorrow|yesterday)\b`)
	dateTimeType   = regexp.MustCompile(`^(date|time|timetz|timestamp|timestamptz)$`)
)

func dependsOnSession(function, volatility string) bool {
	return volatility == "v" || volatility == "s" && sessionFunction.MatchString(function) && function != "pg_typeof"
}

// checkRelativeTimes refuses literals such as 'today', which PostgreSQL turns into constants while it parses. It finds out
// whether a literal is a date by creating the view with an invalid date instead.
func (c *compiler) checkRelativeTimes(s *statement, edits []textEdit) {
	const hint = "write a fixed date, or use current_date or now() in a plain view (CREATE VIEW)"
	tokens := scanTokens(s.text)
	for _, literal := range findAll[*pg.A_Const](s.tree) {
		value := literal.GetSval().GetSval()
		if !relativeTime.MatchString(value) {
			continue
		}
		t := tokens[findToken(tokens, int(literal.Location))]
		probe := applyEdits(s.text, append(slices.Clone(edits), textEdit{t.start, t.end, quoteLiteral(relativeTime.ReplaceAllString(value, "invalid"))}))
		err := c.scratch.runAndRollBack(func() { c.scratch.execute(probe) })
		isCastLater := s.kind == materializedViewStatement && slices.ContainsFunc(findAll[*pg.TypeCast](s.tree), func(cast *pg.TypeCast) bool {
			return dateTimeType.MatchString(getLastName(cast.TypeName.Names)) && stripCasts(cast.Arg).GetAConst() == literal
		})
		if getSQLState(err) == "22007" || isCastLater {
			refuse(t.start, hint, "'%s' depends on the current time", value)
		}
	}
}

// findRelativeTime returns the first literal such as 'today' that is next to the name of a date or time type, or "".
func findRelativeTime(tokens []token) string {
	for i, t := range tokens {
		if !t.isName && len(t.value) < 30 && relativeTime.MatchString(t.value) &&
			slices.ContainsFunc(tokens[max(i-1, 0):min(i+3, len(tokens))], func(other token) bool { return dateTimeType.MatchString(other.value) }) {
			return t.value
		}
	}
	return ""
}

// checkSyntax refuses constructs in tree, which is s's own or one with the source views inlined.
func checkSyntax(s *statement, tree proto.Message) {
	walkTree(tree, func(message proto.Message) bool {
		offset := s.start
		if located, ok := message.(interface{ GetLocation() int32 }); ok {
			offset = max(offset, int(located.GetLocation()))
		}
		switch n := message.(type) {
		case *pg.SQLValueFunction:
			name := strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(n.Op.String(), "SVFOP_"), "_N"))
			refuse(offset, plainViewHint, "%s depends on the time or the session", name)
		case *pg.RangeTableSample:
			refuse(offset, "filter by a hash of the key, such as hashtext(id::text) % 100 = 0", "TABLESAMPLE depends on the physical row order")
		case *pg.LockingClause:
			refuse(offset, "remove the locking clause", "a materialized view cannot lock rows")
		}
		return true
	})
}

type usedFunction struct {
	Name, Volatility, Body                         string
	ArgumentCount                                  int
	IsBuiltIn, IsFloatSum, IsAggregate, IsEquality bool
}

// listUsedFunctions reads the view's rule, because pg_depend omits built-in functions. It includes those of aggregates.
func (c *compiler) listUsedFunctions(view string) []usedFunction {
	return c.scratch.queryStructs[usedFunction](`
		with used as (
			select match[1]::oid from pg_rewrite, regexp_matches(ev_action::text, ':(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') match
			where ev_class = $1::regclass)
		select proname, provolatile::text, coalesce(pg_get_function_sqlbody(oid), prosrc), pronargs,
			pronamespace <> (select oid from pg_namespace where nspname = current_schema),
			prokind = 'a' and proname not in ('min', 'max') and prorettype in ('float4'::regtype, 'float8'::regtype),
			prokind = 'a', oid >= 16384 and exists (select from pg_operator where oprname = '=' and oprcode = pg_proc.oid)
		from pg_proc where oid in (table used) or oid >= 16384 and oid in (
			select unnest(array[aggtransfn, aggfinalfn])::oid from pg_aggregate where aggfnoid::oid in (table used))
		order by 1, 4`, quoteName(view))
}

func (c *compiler) checkFunctions(s *statement, functions []usedFunction) {
	for _, function := range functions {
		offset := s.start
		for _, call := range slices.Backward(findAll[*pg.FuncCall](s.tree)) {
			if getLastName(call.Funcname) == function.Name {
				offset = int(call.Location)
			}
		}
		switch {
		case !function.IsBuiltIn && function.Volatility != "i":
			refuse(offset, "declare it IMMUTABLE if it depends only on its arguments, or write its query into the view", "function %s is not IMMUTABLE", function.Name)
		case !function.IsBuiltIn:
			c.checkFunctionBody(offset, function.Name, function.Body, map[string]bool{function.Name: true})
		case dependsOnSession(function.Name, function.Volatility), function.Name == "age" && function.ArgumentCount == 1:
			refuse(offset, plainViewHint, "%s() depends on the time, the session or the server", function.Name)
		}
	}
}

// checkFunctionBody finds the usual ways in which a function is IMMUTABLE only by declaration.
func (c *compiler) checkFunctionBody(offset int, name, body string, isVisited map[string]bool) {
	if c.readsViews[name] {
		refuse(offset, readsTableHint, "function %s reads a view of this file", name)
	}
	tokens := scanTokens(body)
	if literal := findRelativeTime(tokens); literal != "" {
		refuse(offset, plainViewHint, "function %s uses %s, which depends on the current time", name, literal)
	}
	for i, t := range tokens {
		if !t.isName {
			continue
		}
		isCall := tokens[i+1].value == "("
		switch {
		case sessionKeyword.MatchString(t.value) || isCall && dependsOnSession(t.value, c.functions[t.value].Volatility):
			refuse(offset, plainViewHint, "function %s uses %s, which depends on the time, the session or the server", name, t.value)
		case isCall && c.functions[t.value].IsUserDefined && !isVisited[t.value]:
			isVisited[t.value] = true
			for _, calledBody := range c.scratch.queryStrings(`select coalesce(pg_get_function_sqlbody(oid), prosrc) from pg_proc
				where proname = $1 and pronamespace = (select oid from pg_namespace where nspname = current_schema)`, t.value) {
				c.checkFunctionBody(offset, t.value, calledBody, isVisited)
			}
		}
	}
}
