package sqlcompiler

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

type (
	node  = pg.Node
	query = pg.SelectStmt
)

// walkTree visits root and its descendants in preorder, and skips the children of a message for which visit returns false.
// visit may replace the contents of a [node].
func walkTree(root proto.Message, visit func(proto.Message) bool) {
	message := root.ProtoReflect()
	if !message.IsValid() || !visit(root) {
		return
	}
	if _, isNode := root.(*node); isNode {
		if field := message.WhichOneof(message.Descriptor().Oneofs().Get(0)); field != nil {
			walkTree(message.Get(field).Message().Interface(), visit)
		}
		return
	}
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch {
		case field.Message() == nil || !message.Has(field):
		case field.IsList():
			for j, list := 0, message.Get(field).List(); j < list.Len(); j++ {
				walkTree(list.Get(j).Message().Interface(), visit)
			}
		default:
			walkTree(message.Get(field).Message().Interface(), visit)
		}
	}
}

// walkNodes is [walkTree] for nodes only.
func walkNodes(root proto.Message, visit func(*node) bool) {
	walkTree(root, func(message proto.Message) bool {
		n, isNode := message.(*node)
		return !isNode || visit(n)
	})
}

// walkLevel is [walkNodes] without entering subqueries.
func walkLevel(root proto.Message, visit func(*node) bool) {
	walkTree(root, func(message proto.Message) bool {
		if _, isQuery := message.(*query); isQuery {
			return message == root
		}
		n, isNode := message.(*node)
		return !isNode || visit(n)
	})
}

// findAll returns every message of type T in root, at any depth.
func findAll[T proto.Message](root proto.Message) (found []T) {
	walkTree(root, func(message proto.Message) bool {
		if match, ok := message.(T); ok {
			found = append(found, match)
		}
		return true
	})
	return found
}

// findAtLevel returns the outermost nodes that match, outside subqueries.
func findAtLevel(root proto.Message, matches func(*node) bool) (found []*node) {
	walkLevel(root, func(n *node) bool {
		if matches(n) {
			found = append(found, n)
			return false
		}
		return true
	})
	return found
}

// listSubqueries returns the queries that are nested directly in q.
func listSubqueries(q *query) (subqueries []*query) {
	walkTree(q, func(message proto.Message) bool {
		subquery, isQuery := message.(*query)
		if isQuery && subquery != q {
			subqueries = append(subqueries, subquery)
			return false
		}
		return true
	})
	return subqueries
}

// walkTableReferences visits each table reference with the CTE that it names, or nil.
func walkTableReferences(root proto.Message, scope []*pg.CommonTableExpr, visit func(*node, *pg.CommonTableExpr)) {
	walkTree(root, func(message proto.Message) bool {
		if q, isQuery := message.(*query); isQuery && q.WithClause != nil {
			with := q.WithClause
			inner := slices.Concat(scope, mapSlice(with.Ctes, (*node).GetCommonTableExpr))
			for i, cte := range with.Ctes {
				visible := inner[:len(scope)+i]
				if with.Recursive {
					visible = inner
				}
				walkTableReferences(cte, visible, visit)
			}
			q.WithClause = nil
			walkTableReferences(q, inner, visit)
			q.WithClause = with
			return false
		}
		if n, isNode := message.(*node); isNode && n.GetRangeVar() != nil {
			var match *pg.CommonTableExpr
			for _, cte := range scope {
				if n.GetRangeVar().Schemaname == "" && cte.Ctename == n.GetRangeVar().Relname {
					match = cte
				}
			}
			visit(n, match)
			return false
		}
		return true
	})
}

// parseQuery returns the tree without locations, so that equal expressions are [proto.Equal].
func parseQuery(sql string) *query {
	tree, err := pg.Parse(sql)
	abortOnError(err)
	q := tree.Stmts[0].Stmt.GetSelectStmt()
	walkTree(q, func(message proto.Message) bool {
		if field := message.ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name("location")); field != nil {
			message.ProtoReflect().Clear(field)
		}
		return true
	})
	return q
}

func parseExpression(sql string) *node { return listTargets(parseQuery("select " + sql))[0] }

func formatQuery(q *query) string {
	tree, err := pg.Parse("") // for the version, which Deparse checks
	abortOnError(err)
	tree.Stmts = []*pg.RawStmt{{Stmt: wrapQuery(q)}}
	sql, err := pg.Deparse(tree)
	abortOnError(err)
	return sql
}

// formatExpression returns the expression in parentheses.
func formatExpression(expression *node) string {
	return "(" + strings.TrimPrefix(formatQuery(&query{TargetList: makeTargets(expression)}), "SELECT ") + ")"
}

func wrapQuery(q *query) *node { return &node{Node: &pg.Node_SelectStmt{SelectStmt: q}} }

func makeTargets(expressions ...*node) []*node {
	return mapSlice(expressions, func(expression *node) *node { return pg.MakeResTargetNodeWithVal(expression, 0) })
}

func listTargets(q *query) []*node {
	return mapSlice(q.TargetList, func(target *node) *node { return target.GetResTarget().Val })
}

func makeColumnReference(alias, name string) *node {
	return pg.MakeColumnRefNode([]*node{pg.MakeStrNode(alias), pg.MakeStrNode(name)}, 0)
}

// splitColumnReference returns an empty alias if reference is unqualified or nil, and the name "*" for a whole row.
func splitColumnReference(reference *pg.ColumnRef) (alias, name string) {
	for _, field := range reference.GetFields() {
		alias, name = name, field.GetString_().GetSval()
		if field.GetAStar() != nil {
			name = "*"
		}
	}
	return alias, name
}

func hasWholeRowReference(root proto.Message, alias string) bool {
	return slices.ContainsFunc(findAll[*pg.ColumnRef](root), func(reference *pg.ColumnRef) bool {
		qualifier, name := splitColumnReference(reference)
		return qualifier == alias && name == "*"
	})
}

// getAlias returns the name by which columns of a FROM item are qualified, or "" for any other node.
func getAlias(n *node) string {
	if table := n.GetRangeVar(); table != nil && table.Alias == nil {
		return table.Relname
	}
	return getAliasClause(n).GetAliasname()
}

func getAliasClause(n *node) *pg.Alias {
	for _, item := range []interface{ GetAlias() *pg.Alias }{
		n.GetRangeVar(), n.GetRangeSubselect(), n.GetRangeFunction(), n.GetRangeTableFunc(), n.GetJsonTable(), n.GetJoinExpr(),
	} {
		if item.GetAlias() != nil {
			return item.GetAlias()
		}
	}
	return nil
}

// listFromItems returns the leaves of the join trees.
func listFromItems(trees ...*node) (items []*node) {
	for _, tree := range trees {
		if join := tree.GetJoinExpr(); join != nil {
			items = append(items, listFromItems(join.Larg, join.Rarg)...)
		} else {
			items = append(items, tree)
		}
	}
	return items
}

func listAliases(trees ...*node) []string { return mapSlice(listFromItems(trees...), getAlias) }

func listReferencedAliases(root proto.Message) []string {
	aliases := mapSlice(findAll[*pg.ColumnRef](root), func(reference *pg.ColumnRef) string {
		alias, _ := splitColumnReference(reference)
		return alias
	})
	return slices.Compact(slices.Sorted(slices.Values(aliases)))
}

// listOutputNames returns the column names of a query that pg_get_viewdef printed, overridden by columnAliases.
func listOutputNames(q *query, columnAliases []*node) []string {
	for q.Larg != nil {
		q = q.Larg
	}
	names := mapSlice(q.TargetList, func(target *node) string {
		if name := target.GetResTarget().Name; name != "" {
			return name
		}
		if _, name := splitColumnReference(target.GetResTarget().Val.GetColumnRef()); name != "" {
			return name
		}
		return "?column?"
	})
	if len(q.ValuesLists) > 0 {
		names = makeNames("column", len(q.ValuesLists[0].GetList().Items))
	}
	return overrideNames(names, columnAliases)
}

func overrideNames(names []string, columnAliases []*node) []string {
	return append(listStrings(columnAliases), names[min(len(names), len(columnAliases)):]...)
}

func listStrings(nodes []*node) []string {
	return mapSlice(nodes, func(n *node) string { return n.GetString_().GetSval() })
}

// getLastName returns the unqualified part of a name.
func getLastName(parts []*node) string {
	if len(parts) == 0 {
		return ""
	}
	return parts[len(parts)-1].GetString_().GetSval()
}

func getFunctionName(n *node) string { return getLastName(n.GetFuncCall().GetFuncname()) }

// getWindow returns the OVER clause of a call, or nil.
func getWindow(n *node) *pg.WindowDef {
	for _, window := range []*pg.WindowDef{
		n.GetFuncCall().GetOver(), n.GetJsonArrayAgg().GetConstructor().GetOver(), n.GetJsonObjectAgg().GetConstructor().GetOver(),
	} {
		if window != nil {
			return window
		}
	}
	return nil
}

func isWindowCall(n *node) bool { return getWindow(n) != nil }

func readsTable(root proto.Message) bool { return len(findAll[*pg.RangeVar](root)) > 0 }

func hasPlainDistinct(q *query) bool {
	return len(q.DistinctClause) == 1 && q.DistinctClause[0].GetNode() == nil
}

func hasDistinctOn(q *query) bool { return len(q.DistinctClause) > 0 && !hasPlainDistinct(q) }

func hasLimit(q *query) bool { return q.LimitCount != nil || q.LimitOffset != nil }

// combineConditions returns the conjunction of the conditions that are not nil.
func combineConditions(conditions ...*node) *node {
	conditions = slices.DeleteFunc(conditions, func(condition *node) bool { return condition == nil })
	switch len(conditions) {
	case 0:
		return nil
	case 1:
		return conditions[0]
	}
	return pg.MakeBoolExprNode(pg.BoolExprType_AND_EXPR, conditions, 0)
}

func listConjuncts(condition *node) (conjuncts []*node) {
	if condition == nil {
		return nil
	}
	if condition.GetBoolExpr().GetBoolop() != pg.BoolExprType_AND_EXPR {
		return []*node{condition}
	}
	for _, argument := range condition.GetBoolExpr().Args {
		conjuncts = append(conjuncts, listConjuncts(argument)...)
	}
	return conjuncts
}

func findExpression(expressions []*node, expression *node) int {
	return slices.IndexFunc(expressions, func(other *node) bool { return proto.Equal(other, expression) })
}

func intersectExpressions(left, right []*node) []*node {
	return filterSlice(left, func(expression *node) bool { return findExpression(right, expression) >= 0 })
}

// Nearly every line of generated SQL uses one of these.
var (
	quoteName, quoteLiteral    = sqltext.QuoteName, sqltext.QuoteLiteral
	formatColumns, formatAlias = sqltext.FormatColumns, sqltext.FormatAlias
	formatRowText, joinList    = sqltext.FormatRowText, sqltext.JoinList
)

func makeNames(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i+1)
	}
	return names
}

// shortenName keeps distinct names distinct within PostgreSQL's limit of 63 bytes.
func shortenName(name string) string {
	if len(name) <= 63 {
		return name
	}
	digest := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s$%x", strings.ToValidUTF8(name[:46], ""), digest[:8])
}

func mapSlice[T, U any](elements []T, convert func(T) U) []U {
	converted := make([]U, len(elements))
	for i, element := range elements {
		converted[i] = convert(element)
	}
	return converted
}

func filterSlice[T any](elements []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(elements), func(element T) bool { return !keep(element) })
}

func containsAll(set, elements []string) bool {
	return !slices.ContainsFunc(elements, func(element string) bool { return !slices.Contains(set, element) })
}

func containsAny(set, elements []string) bool {
	return slices.ContainsFunc(elements, func(element string) bool { return slices.Contains(set, element) })
}
