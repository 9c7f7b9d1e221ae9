package sqlcompiler

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// joinGraph has the relations that a query reads, at any depth, and the equalities between their columns.
type joinGraph struct {
	planner *planner
	root    *query
	items   []*joinItem
	edges   []joinEdge
}

// joinItem is one reference to a relation.
type joinItem struct {
	node     *node
	alias    string
	relation *relation
	// isNested is true inside a subquery, and isNullable on the null-extended side of an outer join.
	isNested, isNullable bool
}

// joinEdge states that a row of from affects only those result rows whose row of to satisfies condition.
type joinEdge struct {
	from, to             *joinItem
	fromColumn, toColumn column
	condition            string
}

// listNames returns the query's names for the relation's columns.
func (item *joinItem) listNames() []string {
	return overrideNames(item.relation.listNames(), getAliasClause(item.node).GetColnames())
}

func (item *joinItem) formatAlias() string { return formatAlias(item.alias, item.listNames()) }

// formatChange returns a FROM item with the row changeAlias in the place of item.
func (item *joinItem) formatChange() string {
	return "(select " + formatColumns(changeAlias+".", item.relation.listNames()) + ") " + item.formatAlias()
}

// buildJoinGraph also replaces an expression that is compared for equality by a stored column, which can be indexed.
func (p *planner) buildJoinGraph(q *query) *joinGraph {
	g := &joinGraph{planner: p, root: q}
	g.addQuery(q, map[string]*joinItem{})
	return g
}

func (g *joinGraph) addQuery(q *query, outer map[string]*joinItem) {
	scope := maps.Clone(outer)
	for _, n := range listFromItems(q.FromClause...) {
		delete(scope, getAlias(n))
		if r := g.planner.findRelation(n.GetRangeVar().GetRelname()); r != nil {
			item := &joinItem{node: n, alias: getAlias(n), relation: r, isNested: q != g.root}
			scope[item.alias], g.items = item, append(g.items, item)
		}
	}
	for _, tree := range q.FromClause {
		g.addJoin(tree, scope)
	}
	g.addCondition(q.WhereClause, listAliases(q.FromClause...), scope)
	for _, subquery := range listSubqueries(q) {
		g.addQuery(subquery, scope)
	}
}

func (g *joinGraph) addJoin(tree *node, scope map[string]*joinItem) {
	join := tree.GetJoinExpr()
	if join == nil {
		return
	}
	g.addJoin(join.Larg, scope)
	g.addJoin(join.Rarg, scope)
	preserved, nullable := listJoinSides(join)
	g.addCondition(join.Quals, filterSlice(listAliases(tree), func(alias string) bool { return !slices.Contains(preserved, alias) }), scope)
	for _, alias := range nullable {
		if item := scope[alias]; item != nil {
			item.isNullable = true
		}
	}
}

// listJoinSides returns the aliases whose rows survive without a match, and those that are then null-extended.
func listJoinSides(join *pg.JoinExpr) (preserved, nullable []string) {
	left, right := listAliases(join.Larg), listAliases(join.Rarg)
	switch join.Jointype {
	case pg.JoinType_JOIN_LEFT:
		return left, right
	case pg.JoinType_JOIN_RIGHT:
		return right, left
	case pg.JoinType_JOIN_FULL:
		return slices.Concat(left, right), slices.Concat(left, right)
	default:
		return nil, nil
	}
}

// addCondition adds the edges of a condition that discards rows of the aliases in filtered.
func (g *joinGraph) addCondition(condition *node, filtered []string, scope map[string]*joinItem) {
	findItem := func(operand *node) *joinItem {
		if aliases := listReferencedAliases(operand); len(aliases) == 1 && len(findAll[*query](operand)) == 0 {
			return scope[aliases[0]]
		}
		return nil
	}
	for _, equality := range listEqualities(condition) {
		operands := listOperands(equality)
		items := mapSlice(operands, findItem)
		if items[0] == nil || items[1] == nil || items[0] == items[1] {
			continue
		}
		left, isLeftColumn := g.resolveOperand(items[0], operands[0], condition)
		right, isRightColumn := g.resolveOperand(items[1], operands[1], condition)
		if !isLeftColumn || !isRightColumn {
			continue
		}
		sql := formatExpression(equality)
		for _, edge := range []joinEdge{{items[0], items[1], left, right, sql}, {items[1], items[0], right, left, sql}} {
			if slices.Contains(filtered, edge.from.alias) {
				g.edges = append(g.edges, edge)
			}
		}
	}
}

// listEqualities returns the equalities that condition implies.
func listEqualities(condition *node) (equalities []*node) {
	for _, conjunct := range listConjuncts(condition) {
		if operator := conjunct.GetAExpr(); operator.GetKind() == pg.A_Expr_Kind_AEXPR_OP && operator.Lexpr != nil && slices.Equal(listStrings(operator.Name), []string{"="}) {
			equalities = append(equalities, conjunct)
		} else if or := conjunct.GetBoolExpr(); or.GetBoolop() == pg.BoolExprType_OR_EXPR {
			common := listEqualities(or.Args[0])
			for _, alternative := range or.Args[1:] {
				common = intersectExpressions(common, listEqualities(alternative))
			}
			equalities = append(equalities, common...)
		}
	}
	return equalities
}

func listOperands(equality *node) []*node {
	return []*node{equality.GetAExpr().Lexpr, equality.GetAExpr().Rexpr}
}

func stripCasts(expression *node) *node {
	for expression.GetTypeCast() != nil {
		expression = expression.GetTypeCast().Arg
	}
	return expression
}

// getStrictAlias returns the alias whose null extension makes operand NULL, or "".
func getStrictAlias(operand *node) string {
	alias, _ := splitColumnReference(stripCasts(operand).GetColumnRef())
	return alias
}

// resolveOperand returns the column of item's relation that has the value of operand, if there is one or one can be added.
func (g *joinGraph) resolveOperand(item *joinItem, operand, condition *node) (_ column, ok bool) {
	_, name := splitColumnReference(stripCasts(operand).GetColumnRef())
	if position := slices.Index(item.listNames(), name); position >= 0 {
		c, cast := item.relation.columns[position], operand.GetTypeCast()
		if cast == nil {
			return c, true
		}
		// These casts only relabel the value, so an index on the column serves.
		target := getLastName(cast.TypeName.Names)
		if cast.Arg.GetColumnRef() != nil && len(cast.TypeName.Typmods)+len(cast.TypeName.ArrayBounds) == 0 && (target == c.BaseType || target == "text" && c.isText()) {
			return c, true
		}
	}
	// An expression index could fail on a row, which a mirror must accept, so the expression is stored in a stage.
	if item.isNullable && getStrictAlias(operand) == "" || hasWholeRowReference(g.root, item.alias) || operand.GetRowExpr() != nil {
		return column{}, false
	}
	expression := proto.CloneOf(operand)
	name = g.planner.makeName()
	// An equality that every alternative of an OR has must stay the same in all of them.
	for _, occurrence := range findAtLevel(condition, func(n *node) bool { return proto.Equal(n, expression) }) {
		occurrence.Node = makeColumnReference(item.alias, name).Node
	}
	g.planner.copyItem(item, expression, name)
	return item.relation.findColumn(name), true
}

// copyItem makes item read a stage of its own, with the columns of its relation and, unless it is nil, extra.
func (p *planner) copyItem(item *joinItem, extra *node, extraName string) {
	names := item.listNames()
	q := parseQuery("select " + formatColumns(quoteName(item.alias)+".", names) + " from " + quoteName(item.relation.name) + " " + item.formatAlias())
	if extra != nil {
		q.TargetList, names = append(q.TargetList, makeTargets(extra)...), append(names, extraName)
	}
	original := item.relation
	item.relation = p.storeQuery(q, names)
	item.relation.isSingleRow, item.relation.uniqueKey = original.isSingleRow, original.uniqueKey
	item.node.Node = makeTableReference(item.relation, item.alias).Node
}

// listJoinColumns returns the columns of item that an equality compares with other.
func (g *joinGraph) listJoinColumns(item, other *joinItem) (columns []column) {
	for _, edge := range g.edges {
		if edge.from == item && edge.to == other {
			columns = append(columns, edge.fromColumn)
		} else if edge.from == other && edge.to == item {
			columns = append(columns, edge.toColumn)
		}
	}
	slices.SortFunc(columns, func(a, b column) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(columns)
}

// isUniqueMatch reports whether a row of some other item has at most one matching row of item.
func (g *joinGraph) isUniqueMatch(item *joinItem) bool {
	key := item.relation.uniqueKey
	return item.relation.isSingleRow || len(key) > 0 && slices.ContainsFunc(g.items, func(other *joinItem) bool {
		return containsAll(mapSlice(g.listJoinColumns(item, other), column.getName), key)
	})
}

// maxIndexColumns keeps an entry of bounded columns within the B-tree's size limit.
const maxIndexColumns = 2

// addIndexes indexes both ends of every edge: changes travel one way, and recomputation the other.
func (g *joinGraph) addIndexes() {
	for _, item := range g.items {
		for _, other := range g.items {
			r, columns := item.relation, g.listJoinColumns(item, other)
			names, key := mapSlice(columns, column.getName), r.uniqueKey
			if len(columns) == 0 || r.kind == mirrorRelation && len(key) > 0 && containsAll(names, key[:min(len(key), len(names))]) {
				continue
			}
			columns = filterSlice(columns, g.planner.canHash)
			if bounded := filterSlice(columns, func(c column) bool { return c.IsBounded }); len(bounded) > 0 {
				g.planner.addIndex(r, "("+formatColumns("", mapSlice(bounded[:min(len(bounded), maxIndexColumns)], column.getName))+")")
			}
			// Unlike a B-tree, SP-GiST and hash indexes accept values of any size. SP-GiST also handles many duplicates.
			for _, c := range filterSlice(columns, func(c column) bool { return !c.IsBounded }) {
				method := "hash"
				if c.isText() && c.Collation == "" {
					method = "spgist"
				}
				g.planner.addIndex(r, "using "+method+" ("+quoteName(c.Name)+")")
			}
		}
	}
}

// findPaths returns, for each item with a path of edges to target, the next item on a shortest one.
func (g *joinGraph) findPaths(target *joinItem) map[*joinItem]*joinItem {
	next := map[*joinItem]*joinItem{target: target}
	for queue := []*joinItem{target}; len(queue) > 0; queue = queue[1:] {
		for _, edge := range g.edges {
			if edge.to == queue[0] && next[edge.from] == nil {
				next[edge.from], queue = edge.to, append(queue, edge.from)
			}
		}
	}
	return next
}

// formatPath returns a FROM clause that joins the changes of item to the end of its path. OFFSET 0 fixes the join order.
func (g *joinGraph) formatPath(item *joinItem, next map[*joinItem]*joinItem) string {
	items := []string{differenceCTE + " " + changeAlias, item.formatChange()}
	for ; next[item] != item; item = next[item] {
		var conditions []string
		for _, edge := range g.edges {
			if edge.from == item && edge.to == next[item] {
				conditions = append(conditions, edge.condition)
			}
		}
		items = append(items, fmt.Sprintf("(select * from %s %s where %s offset 0) %s",
			quoteName(next[item].relation.name), next[item].formatAlias(), strings.Join(conditions, " and "), quoteName(next[item].alias)))
	}
	return strings.Join(items, ", lateral ")
}

// describeScan returns the reason why a row of item is compared with every row of another relation, or "".
func (g *joinGraph) describeScan(item *joinItem) string {
	reached := []*joinItem{item}
	for i := 0; i < len(reached); i++ {
		for _, other := range g.items {
			if !slices.Contains(reached, other) && len(g.listJoinColumns(reached[i], other)) > 0 {
				reached = append(reached, other)
			}
		}
	}
	for _, other := range g.items {
		if !slices.Contains(reached, other) && !other.relation.isSingleRow {
			return describeMissingEquality(item, other)
		}
	}
	return ""
}

func describeMissingEquality(from, to *joinItem) string {
	if from.relation.isSingleRow {
		return "when the value of an uncorrelated subquery changes, every row is evaluated again"
	}
	return fmt.Sprintf("no equality leads from %q to %q", from.alias, to.alias)
}
