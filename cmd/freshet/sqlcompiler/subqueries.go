package sqlcompiler

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// canStage reports whether a subquery reads relations, and depends on nothing else outside itself.
func (p *planner) canStage(subquery *node) bool {
	isClosed := len(listFreeAliases(subquery)) == 0
	walkTableReferences(subquery, nil, func(n *node, cte *pg.CommonTableExpr) {
		isClosed = isClosed && (cte != nil || p.findRelation(n.GetRangeVar().Relname) != nil)
	})
	return isClosed && readsTable(subquery)
}

// stageCTEs replaces the CTEs of q that are neither recursive nor correlated by stages.
func (p *planner) stageCTEs(q *query) {
	if q.WithClause == nil {
		return
	}
	for _, n := range slices.Clone(q.WithClause.Ctes) {
		cte := n.GetCommonTableExpr()
		if readsTable(cte) && !p.canStage(cte.Ctequery) || len(listFreeAliases(n)) > 0 {
			continue
		}
		q.WithClause.Ctes = slices.DeleteFunc(q.WithClause.Ctes, func(other *node) bool { return other == n })
		subquery := cte.Ctequery.GetSelectStmt()
		stage := p.storeQuery(subquery, listOutputNames(subquery, cte.Aliascolnames))
		walkNodes(q, func(reference *node) bool {
			if table := reference.GetRangeVar(); table.GetRelname() == cte.Ctename {
				table.Alias = &pg.Alias{Aliasname: getAlias(reference), Colnames: table.Alias.GetColnames()}
				table.Relname = stage.name
			}
			return true
		})
	}
	if len(q.WithClause.Ctes) == 0 {
		q.WithClause = nil
	}
}

func (p *planner) stageFromSubqueries(q *query) {
	keepsOrder := p.functions.reliesOnInputOrder(q)
	items := listFromItems(q.FromClause...)
	for _, item := range items {
		alias, subquery := getAliasClause(item), item.GetRangeSubselect().GetSubquery().GetSelectStmt()
		// Constant rows, such as a calendar from generate_series, are stored so that a join can use them as its anchor.
		isJoinedConstant := len(items) > 1 && !readsTable(item) && len(listFreeAliases(item)) == 0
		if isJoinedConstant && item.GetRangeFunction() != nil && len(alias.GetColnames()) > 0 && !hasWholeRowReference(q, alias.Aliasname) {
			subquery = parseQuery("select " + formatColumns(quoteName(alias.Aliasname)+".", listStrings(alias.Colnames)))
			subquery.FromClause = []*node{{Node: item.Node}}
		}
		if subquery != nil && (isJoinedConstant || p.canStage(wrapQuery(subquery))) && (!keepsOrder || len(subquery.SortClause) == 0) {
			item.Node = makeTableReference(p.storeQuery(subquery, listOutputNames(subquery, alias.Colnames)), alias.Aliasname).Node
		}
	}
}

// stageSubqueries replaces the uncorrelated subqueries of q, at any depth, by stages.
func (p *planner) stageSubqueries(q *query) {
	p.stageCTEs(q)
	p.stageFromSubqueries(q)
	conditions := listConjuncts(q.WhereClause)
	var correlated []*query
	for _, subquery := range listSubqueries(q) {
		if !slices.ContainsFunc(findAll[*pg.SubLink](q), func(link *pg.SubLink) bool { return link.Subselect.GetSelectStmt() == subquery }) {
			correlated = append(correlated, subquery)
		}
	}
	var links []*node
	walkLevel(q, func(n *node) bool {
		if n.GetSubLink() != nil {
			links = append(links, n)
		}
		return true
	})
	// In reverse, so that a subquery in the left operand of IN is staged before the operand is copied.
	for _, n := range slices.Backward(links) {
		if p.canStage(n.GetSubLink().Subselect) {
			p.stageSubLink(n, slices.Contains(conditions, n))
		} else {
			correlated = append(correlated, n.GetSubLink().Subselect.GetSelectStmt())
		}
	}
	for _, subquery := range correlated {
		p.stageSubqueries(subquery)
	}
}

// stageSubLink stages an uncorrelated subquery of an expression. If isFilter, NULL has the same effect as false.
func (p *planner) stageSubLink(n *node, isFilter bool) {
	link := n.GetSubLink()
	subquery := link.Subselect.GetSelectStmt()
	names := makeColumnNames(subquery)
	switch link.SubLinkType {
	case pg.SubLinkType_ARRAY_SUBLINK: // the order of its rows matters
		p.stageSubqueries(subquery)
		return
	case pg.SubLinkType_EXISTS_SUBLINK:
		n.Node = parseExpression(p.stageCondition(p.storeQuery(subquery, names), "count(*) > 0")).Node
		return
	default:
	}
	stage := p.storeQuery(subquery, names)
	stage.isSingleRow = link.SubLinkType == pg.SubLinkType_EXPR_SUBLINK
	link.Subselect = wrapQuery(selectAll(stage))
	operands := []*node{link.Testexpr}
	if row := link.Testexpr.GetRowExpr(); row != nil {
		operands = row.Args
	}
	isIn := link.SubLinkType == pg.SubLinkType_ANY_SUBLINK && (len(link.OperName) == 0 || getLastName(link.OperName) == "=")
	if !isIn || len(operands) != len(names) || len(names) > 1 && !isFilter || !p.functions.isRowExpression(link.Testexpr) {
		return
	}
	// As EXISTS, IN shows its equality to the join analysis.
	table := quoteName(stage.name)
	var equalities []string
	for i, operand := range operands {
		equalities = append(equalities, fmt.Sprintf("%s = %s.%s", formatExpression(operand), table, names[i]))
	}
	sql := fmt.Sprintf("exists (select from %s where %s)", table, strings.Join(equalities, " and "))
	if !isFilter {
		sql = fmt.Sprintf("case when %s then true when %s or num_nulls(%s) = 1 and %s then null else false end", sql,
			p.stageCondition(stage, "count(*) > count("+table+".c1)"), formatExpression(operands[0]), p.stageCondition(stage, "count(*) > 0"))
	}
	n.Node = parseExpression(sql).Node
}

// stageCondition returns a subquery for an aggregate condition on r. Its stage changes only when the condition does.
func (p *planner) stageCondition(r *relation, condition string) string {
	stage := p.storeQuery(parseQuery("select "+condition+" from "+quoteName(r.name)), []string{"c1"})
	return "(" + formatQuery(selectAll(stage)) + ")"
}
