package sqlcompiler

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"freshet.test/freshet/internal/sqlprogram"
)

// maxSplitDepth limits a query to 2^maxSplitDepth variants. Further outer joins recompute all matches of a preserved row.
const maxSplitDepth = 3

// planJoin plans a query that has only a select list, FROM and WHERE.
func (p *planner) planJoin(q *query, names []string) (plan partialPlan) {
	p.stageSubqueries(q)
	p.buildJoinGraph(q) // before the split, so that the variants share the stages that it adds
	variants := p.splitOuterJoins(q, nil, 0)
	for _, variant := range variants {
		g := p.buildJoinGraph(variant)
		if g.isLinear() {
			for i, item := range g.items {
				// A feed needs its relation's other references in their old state.
				if slices.ContainsFunc(g.items[:i], func(other *joinItem) bool { return other.relation == item.relation }) {
					p.copyItem(item, nil, "")
				}
			}
			plan.branches = append(plan.branches, variant)
			continue
		}
		keyed := p.addKeyedStage(variant, names, g.chooseKey())
		if len(variants) == 1 {
			return keyed
		}
		plan.branches = append(plan.branches, selectAll(keyed.stage))
	}
	return plan
}

func (g *joinGraph) isLinear() bool {
	return !slices.ContainsFunc(g.items, func(item *joinItem) bool {
		return item.isNested || item.isNullable || hasWholeRowReference(g.root, item.alias)
	})
}

// addLinearFeeds gives stage a feed for each relation of each branch: the branch with a changed row in its place.
func (p *planner) addLinearFeeds(stage *relation, branches []*query, scope sqlprogram.Scope, reason string) {
	for _, branch := range branches {
		g := p.buildJoinGraph(branch)
		g.addIndexes()
		for _, item := range g.items {
			table := item.node.Node
			item.node.Node = parseQuery("select from " + item.formatChange()).FromClause[0].Node
			sql := fmt.Sprintf(`select %s.%s, "$row".* from %s %[1]s, lateral (%[4]s offset 0) "$row"`, changeAlias, weightColumn, differenceCTE, formatQuery(branch))
			item.node.Node = table
			if scan := g.describeScan(item); scan != "" {
				stage.addFeed(item.relation, sql, sqlprogram.ScopeEverything, scan)
			} else {
				stage.addFeed(item.relation, sql, scope, reason)
			}
		}
	}
}

// splitOuterJoins returns queries whose UNION ALL is q. An outer join with many matches for a row becomes an inner join
// and an anti join, so that one more match does not recompute the others. unmatched has the aliases known to be NULL.
func (p *planner) splitOuterJoins(q *query, unmatched []string, depth int) []*query {
	for _, tree := range q.FromClause {
		reduceOuterJoins(tree, listStrictAliases(q.WhereClause))
	}
	if depth == maxSplitDepth {
		return []*query{q}
	}
	g := p.buildJoinGraph(q)
	for i, join := range listOuterJoins(q.FromClause...) {
		matchedType, antiType, nullSide := pg.JoinType_JOIN_INNER, join.Jointype, join.Larg
		switch join.Jointype {
		case pg.JoinType_JOIN_FULL:
			matchedType, antiType = pg.JoinType_JOIN_LEFT, pg.JoinType_JOIN_RIGHT
		case pg.JoinType_JOIN_LEFT:
			nullSide = join.Rarg
		default:
		}
		nullAliases := listAliases(nullSide)
		witness := findStrictOperand(join.Quals, nullAliases)
		position := slices.IndexFunc(g.items, func(item *joinItem) bool { return item.alias == getStrictAlias(witness) })
		hasFanOut := position >= 0 && (len(nullAliases) > 1 || !g.isUniqueMatch(g.items[position])) && !containsAny(unmatched, listStrictAliases(join.Quals))
		if witness == nil || !hasFanOut && join.Jointype != pg.JoinType_JOIN_FULL {
			continue
		}
		anti := proto.CloneOf(q)
		join.Jointype, listOuterJoins(anti.FromClause...)[i].Jointype = matchedType, antiType
		// Unlike IS NULL, this does not look into a composite value.
		anti.WhereClause = combineConditions(anti.WhereClause, parseExpression(formatExpression(witness)+" is not distinct from null"))
		return slices.Concat(p.splitOuterJoins(q, unmatched, depth+1), p.splitOuterJoins(anti, slices.Concat(unmatched, nullAliases), depth+1))
	}
	return []*query{q}
}

// listOuterJoins omits those on the null-extended side of another, over which UNION ALL does not distribute.
func listOuterJoins(trees ...*node) (joins []*pg.JoinExpr) {
	for _, tree := range trees {
		join := tree.GetJoinExpr()
		if join == nil {
			continue
		}
		if join.Jointype == pg.JoinType_JOIN_INNER || join.Jointype == pg.JoinType_JOIN_LEFT {
			joins = append(joins, listOuterJoins(join.Larg)...)
		}
		if join.Jointype == pg.JoinType_JOIN_INNER || join.Jointype == pg.JoinType_JOIN_RIGHT {
			joins = append(joins, listOuterJoins(join.Rarg)...)
		}
		if join.Jointype != pg.JoinType_JOIN_INNER {
			joins = append(joins, join)
		}
	}
	return joins
}

// findStrictOperand returns a column of one of aliases that is not NULL when condition is true, or nil.
func findStrictOperand(condition *node, aliases []string) *node {
	for _, equality := range listEqualities(condition) {
		for _, operand := range listOperands(equality) {
			if alias := getStrictAlias(operand); alias != "" && slices.Contains(aliases, alias) {
				return stripCasts(operand)
			}
		}
	}
	return nil
}

// listStrictAliases returns the aliases whose null-extended rows condition rejects.
func listStrictAliases(condition *node) []string {
	return filterSlice(listReferencedAliases(condition), func(alias string) bool { return findStrictOperand(condition, []string{alias}) != nil })
}

// reduceOuterJoins removes the null extension of a side that contains one of strict.
func reduceOuterJoins(tree *node, strict []string) {
	join := tree.GetJoinExpr()
	if join == nil {
		return
	}
	isFull := join.Jointype == pg.JoinType_JOIN_FULL
	preservesLeft := (isFull || join.Jointype == pg.JoinType_JOIN_LEFT) && !containsAny(strict, listAliases(join.Rarg))
	preservesRight := (isFull || join.Jointype == pg.JoinType_JOIN_RIGHT) && !containsAny(strict, listAliases(join.Larg))
	join.Jointype = map[[2]bool]pg.JoinType{
		{false, false}: pg.JoinType_JOIN_INNER, {true, false}: pg.JoinType_JOIN_LEFT,
		{false, true}: pg.JoinType_JOIN_RIGHT, {true, true}: pg.JoinType_JOIN_FULL,
	}[[2]bool{preservesLeft, preservesRight}]
	for side, isPreserved := range map[*node]bool{join.Larg: preservesLeft, join.Rarg: preservesRight} {
		if isPreserved {
			reduceOuterJoins(side, strict)
		} else {
			reduceOuterJoins(side, slices.Concat(strict, listStrictAliases(join.Quals)))
		}
	}
}

// stageKey partitions a keyed stage by columns of one FROM item, the anchor, that is never null-extended.
type stageKey struct {
	alias string
	// names are the query's names for the columns. Those that cannot be hashed are ignored.
	names []string
	// peer is another relation whose rows affect only the key that they have in columns of the same names.
	peer   *relation
	scope  sqlprogram.Scope
	reason string
	// fullReason is reported if there is no key.
	fullReason string
}

// chooseKey prefers the anchor that most items have a path to, and then one on the many side of its joins.
func (g *joinGraph) chooseKey() stageKey {
	key := stageKey{fullReason: "every table is null-extended by an outer join or read in a subquery, or has no column that can be hashed"}
	bestScore := 0
	for _, item := range g.items {
		score := 4 * len(g.findPaths(item))
		if !item.relation.isSingleRow {
			score += 2
		}
		if !g.isUniqueMatch(item) {
			score++
		}
		if item.isNested || item.isNullable || score <= bestScore {
			continue
		}
		bestScore, key.alias, key.names = score, item.alias, nil
		for i, name := range item.listNames() {
			if unique := item.relation.uniqueKey; len(unique) == 0 || slices.Contains(unique, item.relation.columns[i].Name) {
				key.names = append(key.names, name)
			}
		}
	}
	key.scope, key.reason = sqlprogram.ScopeRows, fmt.Sprintf("equalities lead to the affected rows of %q, which are recomputed", key.alias)
	return key
}

// addKeyedStage adds a stage that recomputes the keys to which a change has a path, and otherwise everything.
func (p *planner) addKeyedStage(q *query, names []string, key stageKey) partialPlan {
	g := p.buildJoinGraph(q)
	g.addIndexes()
	stage := &relation{kind: keyedStage, querySQL: formatQuery(q)}
	p.addStage(stage, names, stage.querySQL)

	var anchor *joinItem
	var keyNames []string
	var keyColumns []column
	for _, item := range g.items {
		for i, name := range item.listNames() {
			if c := item.relation.columns[i]; !item.isNested && item.alias == key.alias && slices.Contains(key.names, name) && p.canHash(c) {
				anchor, keyNames, keyColumns = item, append(keyNames, name), append(keyColumns, c)
			}
		}
	}
	if anchor == nil {
		for _, item := range g.items {
			if key.peer != nil {
				stage.addFeed(item.relation, "", key.scope, key.reason)
			} else {
				stage.addFeed(item.relation, "", sqlprogram.ScopeEverything, key.fullReason)
			}
		}
		return partialPlan{stage: stage}
	}

	storedNames := mapSlice(keyColumns, column.getName)
	p.addIndex(anchor.relation, "("+formatKeyHash("", storedNames, keyColumns)+")")
	hash := formatKeyHash(quoteName(anchor.alias)+".", keyNames, keyColumns)
	q.TargetList = append(q.TargetList, makeTargets(parseExpression(hash))...)
	stage.hasKey, stage.querySQL = true, formatQuery(q)
	q.WhereClause = combineConditions(q.WhereClause, parseExpression(hash+" = "+keysCTE+"."+keyColumn))
	stage.recomputeSQL = fmt.Sprintf(`select "$row".* from %s, lateral (%s offset 0) "$row"`, keysCTE, formatQuery(q))

	next := g.findPaths(anchor)
	scope, reason := key.scope, key.reason
	if scan := g.describeScan(anchor); scan != "" && key.peer == nil {
		scope, reason = sqlprogram.ScopeEverything, scan
	}
	for _, item := range g.items {
		switch {
		case item.relation == key.peer:
			stage.addFeed(item.relation, "select "+formatKeyHash("", storedNames, keyColumns)+" from "+differenceCTE, scope, reason)
		case next[item] == nil:
			stage.addFeed(item.relation, "", sqlprogram.ScopeEverything, describeMissingEquality(item, anchor))
		case item.isNested && scope == sqlprogram.ScopeRows:
			stage.addFeed(item.relation, "select distinct "+hash+" from "+g.formatPath(item, next), sqlprogram.ScopeGroup,
				fmt.Sprintf("a correlated subquery is evaluated again for the matching rows of %q", anchor.alias))
		default:
			stage.addFeed(item.relation, "select distinct "+hash+" from "+g.formatPath(item, next), scope, reason)
		}
	}
	return partialPlan{stage: stage}
}
