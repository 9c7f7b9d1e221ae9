package sqlcompiler

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"freshet.test/freshet/internal/sqlprogram"
)

// orderAnalysis finds what can differ between two valid evaluations of a query. It errs toward open.
type orderAnalysis struct {
	*planner
	// openColumns has the alias and name of each subquery column that depends on the evaluation order.
	openColumns map[[2]string]bool
	// cteColumns has, by name, whether each column of a CTE does.
	cteColumns map[string][]bool
	cteNames   map[string][]string
}

func (p *planner) chooseComparison(q *query, result *relation) sqlprogram.Comparison {
	columns := result.columns
	a := &orderAnalysis{p, map[[2]string]bool{}, map[string][]bool{}, map[string][]string{}}
	qualifyColumns(q)
	isOpen, isRowSetOpen := a.analyzeQuery(q)
	// Which of several equal values, such as 1.0 and 1.00, represents them all is open too.
	choosesRepresentative := slices.ContainsFunc(findAll[*query](q), func(block *query) bool {
		return p.functions.isGrouped(block) || len(block.DistinctClause) > 0 || block.Larg != nil || len(findAtLevel(block, isWindowCall)) > 0
	})
	var invariants, canonicals []string
	for i, c := range columns {
		name := quoteName(c.Name)
		switch {
		case !isOpen[i] && choosesRepresentative && p.canHash(c):
			invariants = append(invariants, formatKeyHash("", []string{c.Name}, []column{c}))
		case !isOpen[i]:
			invariants = append(invariants, name)
		case c.BaseType == "float4":
			canonicals = append(canonicals, "to_char("+name+", '9.999EEEE')")
		case c.BaseType == "float8":
			canonicals = append(canonicals, "to_char("+name+", '9.999999999EEEE')")
		default:
			canonicals = append(canonicals, fmt.Sprintf(`array(select "$part" from string_to_table(%s::text, null) "$part" order by "$part" collate "C")`, name))
		}
	}
	comparison := sqlprogram.Comparison{Canonical: "row(" + joinList(slices.Concat(invariants, canonicals)...) + ")"}
	if !isRowSetOpen {
		comparison.Invariant = "row(" + joinList(invariants...) + ")"
	}
	if isRowSetOpen || len(canonicals) > 0 {
		result.hasChecksum = result.getHiddenColumn() != hashColumn
		comparison.IsEdited = hashColumn + " is distinct from " + formatRowHash("", columns)
	}
	return comparison
}

// analyzeQuery returns whether each output column is open, and whether the set of rows is, apart from those columns.
func (a *orderAnalysis) analyzeQuery(q *query) (isOpen []bool, isRowSetOpen bool) {
	analyzeInput := func(subquery *query) []bool {
		columns, hasOpenRows := a.analyzeQuery(subquery)
		isRowSetOpen = isRowSetOpen || hasOpenRows
		return columns
	}
	for _, n := range q.WithClause.GetCtes() {
		cte := n.GetCommonTableExpr()
		a.cteNames[cte.Ctename] = listOutputNames(cte.Ctequery.GetSelectStmt(), cte.Aliascolnames)
		a.cteColumns[cte.Ctename] = analyzeInput(cte.Ctequery.GetSelectStmt())
	}
	for _, item := range listFromItems(q.FromClause...) {
		names, columns := a.cteNames[item.GetRangeVar().GetRelname()], a.cteColumns[item.GetRangeVar().GetRelname()]
		if subquery := item.GetRangeSubselect().GetSubquery().GetSelectStmt(); subquery != nil {
			names, columns = listOutputNames(subquery, nil), analyzeInput(subquery)
		} else if a.isOpen(item) { // a function of an open value
			isRowSetOpen = true
		}
		for i, name := range overrideNames(names, getAliasClause(item).GetColnames()) {
			if i < len(columns) && columns[i] {
				a.openColumns[[2]string{getAlias(item), name}], a.openColumns[[2]string{getAlias(item), "*"}] = true, true
			}
		}
	}
	isOpen = mapSlice(listTargets(q), func(target *node) bool { return a.isOpen(target) })
	if q.Larg != nil {
		isOpen = analyzeInput(q.Larg)
		for i, isRightOpen := range analyzeInput(q.Rarg) {
			isOpen[i] = isOpen[i] || isRightOpen
		}
	} else if len(q.ValuesLists) > 0 {
		isOpen = slices.Repeat([]bool{a.isOpen(&pg.List{Items: q.ValuesLists})}, len(listOutputNames(q, nil)))
	}

	conditions := slices.Concat([]*node{q.WhereClause, q.HavingClause}, q.GroupClause, q.DistinctClause, findAtLevel(&pg.List{Items: q.TargetList}, a.functions.isSetReturning))
	for _, join := range findAll[*pg.JoinExpr](&pg.List{Items: q.FromClause}) {
		conditions = append(conditions, join.Quals)
	}
	comparesRows := hasPlainDistinct(q) || q.Larg != nil && (q.Op != pg.SetOperation_SETOP_UNION || !q.All)
	isRowSetOpen = isRowSetOpen || comparesRows && slices.Contains(isOpen, true) || slices.ContainsFunc(conditions, func(n *node) bool { return a.isOpen(n) })
	if hasLimit(q) || hasDistinctOn(q) { // among ties, only the sort keys are determined
		keys := slices.Concat(q.DistinctClause, mapSlice(q.SortClause, func(sort *node) *node { return sort.GetSortBy().Node }))
		hasOpenKey := slices.ContainsFunc(keys, func(n *node) bool { return a.isOpen(n) })
		for i := range isOpen {
			isOpen[i] = isOpen[i] || hasOpenKey || i >= len(q.TargetList) || findExpression(keys, listTargets(q)[i]) < 0
		}
	}
	return isOpen, isRowSetOpen
}

func (a *orderAnalysis) isOpen(expression proto.Message) (isOpen bool) {
	walkLevel(expression, func(n *node) bool {
		alias, name := splitColumnReference(n.GetColumnRef())
		isSum := (a.functions.isAggregate(n) || isWindowCall(n)) && !slices.Contains([]string{"count", "min", "max"}, getFunctionName(n))
		isOpen = isOpen || a.openColumns[[2]string{alias, name}] || a.functions.isOrderSensitive(n) || isSum && a.view.hasFloatSum
		if link := n.GetSubLink(); link != nil {
			columns, isRowSetOpen := a.analyzeQuery(link.Subselect.GetSelectStmt())
			isOpen = isOpen || isRowSetOpen || slices.Contains(columns, true) || link.SubLinkType == pg.SubLinkType_ARRAY_SUBLINK
		}
		return !isOpen
	})
	return isOpen
}
