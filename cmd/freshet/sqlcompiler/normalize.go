package sqlcompiler

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// normalizeQuery rewrites what pg_get_viewdef printed into the subset that the planner reads: USING becomes ON, a CTE
// is inlined or has a unique name, and subqueries lose their unused columns, which then need no capture.
func (c *compiler) normalizeQuery(definition string) string {
	q := parseQuery(definition)
	if !proto.Equal(q, parseQuery(formatQuery(q))) {
		abortOnError(errors.New("the query changes when it is formatted"))
	}
	qualifyColumns(q)
	inlineCTEs(q)
	for _, block := range findAll[*query](q) {
		for _, tree := range block.FromClause {
			c.expandUsing(q, block, tree)
		}
	}
	for hasPruned := true; hasPruned; {
		hasPruned = c.pruneColumns(q)
	}
	return formatQuery(q)
}

// qualifyColumns adds the alias that PostgreSQL 16 and later omit in an outermost query with one FROM item.
func qualifyColumns(q *query) {
	if len(q.FromClause) != 1 || q.FromClause[0].GetJoinExpr() != nil {
		return
	}
	walkLevel(q, func(n *node) bool {
		if reference := n.GetColumnRef(); len(reference.GetFields()) == 1 {
			reference.Fields = slices.Insert(reference.Fields, 0, pg.MakeStrNode(getAlias(q.FromClause[0])))
		}
		return true
	})
}

func inlineCTEs(q *query) {
	references := map[*pg.CommonTableExpr][]*node{}
	walkTableReferences(q, nil, func(n *node, cte *pg.CommonTableExpr) {
		n.GetRangeVar().Schemaname = "" // only needed where a CTE hid the table
		references[cte] = append(references[cte], n)
	})
	cteCount := 0
	for _, block := range findAll[*query](q) {
		with := block.WithClause
		if with == nil {
			continue
		}
		with.Ctes = slices.DeleteFunc(with.Ctes, func(n *node) bool {
			cte := n.GetCommonTableExpr()
			cteCount++
			cte.Ctename = fmt.Sprint("$cte", cteCount)
			// Two evaluations could break ties differently, so a CTE with several references stays shared.
			isInlined := len(references[cte]) <= 1 && !with.Recursive
			for _, reference := range references[cte] {
				table := reference.GetRangeVar()
				table.Alias = &pg.Alias{Aliasname: getAlias(reference), Colnames: table.Alias.GetColnames()}
				table.Relname = cte.Ctename
				if isInlined {
					table.Alias.Colnames = mapSlice(overrideNames(listStrings(cte.Aliascolnames), table.Alias.Colnames), pg.MakeStrNode)
					reference.Node = &pg.Node_RangeSubselect{RangeSubselect: &pg.RangeSubselect{Subquery: cte.Ctequery, Alias: table.Alias}}
				}
			}
			return isInlined
		})
		if len(with.Ctes) == 0 {
			block.WithClause = nil
		}
	}
}

// expandUsing replaces USING in a join tree of block, and returns an expression for each column name of the tree.
func (c *compiler) expandUsing(root, block *query, tree *node) map[string]*node {
	join := tree.GetJoinExpr()
	if join == nil {
		columns := map[string]*node{}
		for _, name := range c.listItemColumns(root, tree) {
			columns[name] = makeColumnReference(getAlias(tree), name)
		}
		return columns
	}
	if join.Alias != nil || join.JoinUsingAlias != nil {
		abortOnError(errors.New("a join has an alias"))
	}
	columns, right := c.expandUsing(root, block, join.Larg), c.expandUsing(root, block, join.Rarg)
	for _, name := range listStrings(join.UsingClause) {
		if columns[name] == nil || right[name] == nil {
			abortOnError(fmt.Errorf("USING column %q is not resolved", name))
		}
		first, second := formatExpression(columns[name]), formatExpression(right[name])
		join.Quals = combineConditions(join.Quals, parseExpression(first+" = "+second))
		if join.Jointype == pg.JoinType_JOIN_RIGHT {
			first, second, columns[name] = second, first, right[name]
		}
		merged := parseExpression("coalesce(" + first + ", " + second + ")")
		if join.Jointype == pg.JoinType_JOIN_FULL {
			columns[name] = merged
		}
		// PostgreSQL prints a merged column unqualified if it is neither input's column.
		columns[mergedPrefix+name] = merged
		delete(right, mergedPrefix+name)
		delete(right, name)
	}
	join.UsingClause = nil
	maps.Copy(columns, right)
	if slices.Contains(block.FromClause, tree) {
		walkNodes(block, func(n *node) bool {
			if alias, name := splitColumnReference(n.GetColumnRef()); alias == "" && columns[mergedPrefix+name] != nil {
				n.Node = proto.CloneOf(columns[mergedPrefix+name]).Node
			}
			return true
		})
	}
	return columns
}

// mergedPrefix cannot occur in a column name.
const mergedPrefix = "\x00"

func (c *compiler) listItemColumns(root *query, item *node) []string {
	var names []string
	if subquery := item.GetRangeSubselect(); subquery != nil {
		names = listOutputNames(subquery.Subquery.GetSelectStmt(), nil)
	} else if table := item.GetRangeVar(); table != nil {
		ctes := findAll[*pg.CommonTableExpr](root)
		if i := slices.IndexFunc(ctes, func(cte *pg.CommonTableExpr) bool { return cte.Ctename == table.Relname }); i >= 0 {
			names = listOutputNames(ctes[i].Ctequery.GetSelectStmt(), ctes[i].Aliascolnames)
		} else {
			names = mapSlice(c.scratch.readColumns(quoteName(table.Relname)), column.getName)
		}
	}
	return overrideNames(names, getAliasClause(item).GetColnames())
}

// pruneColumns removes output columns that nothing reads, and reports whether it found any.
func (c *compiler) pruneColumns(root *query) (hasPruned bool) {
	isUsed := map[[2]string]bool{}
	for _, reference := range findAll[*pg.ColumnRef](root) {
		alias, name := splitColumnReference(reference)
		isUsed[[2]string{alias, name}] = true
	}
	// prune keeps the columns of q that one of readers uses.
	prune := func(q *query, readers ...*pg.Alias) {
		names := listOutputNames(q, nil)
		isKept := make([]bool, len(names))
		for _, reader := range readers {
			for i, name := range overrideNames(names, reader.GetColnames()) {
				isKept[i] = isKept[i] || isUsed[[2]string{reader.GetAliasname(), name}] || isUsed[[2]string{reader.GetAliasname(), "*"}] || isUsed[[2]string{"", name}]
			}
		}
		blocks := listUnionBlocks(q)
		for _, block := range blocks {
			if len(block.TargetList) != len(names) || len(block.DistinctClause) > 0 {
				return
			}
			for i, target := range block.TargetList {
				decidesRowCount := slices.ContainsFunc(findAll[*node](target), c.functions.isSetReturning) ||
					len(block.GroupClause) == 0 && slices.ContainsFunc(findAll[*node](target), c.functions.isAggregate)
				isKept[i] = isKept[i] || decidesRowCount
			}
		}
		hasPruned = hasPruned || slices.Contains(isKept, false)
		for _, block := range blocks {
			for i, target := range block.TargetList {
				target.GetResTarget().Name = names[i]
			}
			block.TargetList = selectKept(block.TargetList, isKept)
		}
		for _, reader := range readers {
			if len(reader.GetColnames()) > 0 {
				reader.Colnames = selectKept(mapSlice(overrideNames(names, reader.Colnames), pg.MakeStrNode), isKept)
			}
		}
	}
	cteReaders := map[string][]*pg.Alias{}
	for _, table := range findAll[*pg.RangeVar](root) {
		cteReaders[table.Relname] = append(cteReaders[table.Relname], table.Alias)
	}
	walkNodes(root, func(n *node) bool {
		if subquery := n.GetRangeSubselect(); subquery != nil {
			prune(subquery.Subquery.GetSelectStmt(), subquery.Alias)
		} else if n.GetSubLink().GetSubLinkType() == pg.SubLinkType_EXISTS_SUBLINK {
			prune(n.GetSubLink().Subselect.GetSelectStmt())
		} else if cte := n.GetCommonTableExpr(); cte != nil && cte.SearchClause == nil && cte.CycleClause == nil {
			// The readers take over the CTE's column list, so that only theirs must be shortened.
			for _, reader := range cteReaders[cte.Ctename] {
				reader.Colnames = mapSlice(overrideNames(listStrings(cte.Aliascolnames), reader.Colnames), pg.MakeStrNode)
			}
			cte.Aliascolnames = nil
			prune(cte.Ctequery.GetSelectStmt(), cteReaders[cte.Ctename]...)
		}
		return true
	})
	return hasPruned
}

// listUnionBlocks returns the operands of an unsorted UNION ALL, at any depth, or else q.
func listUnionBlocks(q *query) []*query {
	if q.Op != pg.SetOperation_SETOP_UNION || !q.All || len(q.SortClause) > 0 {
		return []*query{q}
	}
	return slices.Concat(listUnionBlocks(q.Larg), listUnionBlocks(q.Rarg))
}

func selectKept(nodes []*node, isKept []bool) (kept []*node) {
	for i, n := range nodes {
		if isKept[i] {
			kept = append(kept, n)
		}
	}
	return kept
}
