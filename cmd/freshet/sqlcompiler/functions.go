package sqlcompiler

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// functionCatalog classifies calls by name, since a parse tree has no OIDs.
type functionCatalog map[string]functionClass

type functionClass struct {
	Name                        string
	IsAggregate, IsSetReturning bool
	// IsUserDefined is true if any function of that name is.
	IsUserDefined bool
	// Volatility is the lowest of the built-in and extension functions of that name, or empty.
	Volatility string
}

func readFunctionCatalog(scratch session) functionCatalog {
	catalog := functionCatalog{}
	for _, class := range scratch.queryStructs[functionClass](`
		select proname, bool_or(prokind = 'a'), bool_or(proretset), bool_or(p.oid >= 16384),
			coalesce(min(provolatile::text) filter (where nspname <> current_schema), '')
		from pg_proc p join pg_namespace n on n.oid = pronamespace where nspname = any (current_schemas(true)) group by proname`) {
		catalog[class.Name] = class
	}
	return catalog
}

func (f functionCatalog) isAggregate(n *node) bool {
	return !isWindowCall(n) && (f[getFunctionName(n)].IsAggregate || n.GetJsonArrayAgg() != nil || n.GetJsonObjectAgg() != nil)
}

func (f functionCatalog) isSetReturning(n *node) bool { return f[getFunctionName(n)].IsSetReturning }

// isRowExpression reports whether expression yields one value from one input row.
func (f functionCatalog) isRowExpression(expression *node) bool {
	return len(findAtLevel(expression, func(n *node) bool {
		return f.isAggregate(n) || f.isSetReturning(n) || isWindowCall(n) || n.GetGroupingFunc() != nil
	})) == 0
}

func (f functionCatalog) isGrouped(q *query) bool {
	return len(q.GroupClause) > 0 || q.HavingClause != nil || len(findAtLevel(q, f.isAggregate)) > 0
}

// checkNames returns an error if the planner, which knows calls and operators by name, would mistake one of functions for another.
func (f functionCatalog) checkNames(functions []usedFunction) error {
	for _, function := range functions {
		if function.IsEquality {
			return fmt.Errorf("operator = is user-defined, by function %s", function.Name)
		} else if !function.IsAggregate && f[function.Name].IsAggregate {
			return fmt.Errorf("function %s has the name of an aggregate", function.Name)
		}
	}
	return nil
}

// commutativeFunctions are the aggregates and window functions whose result is independent of the input order, but for rounding.
var commutativeFunctions = []string{
	"count", "sum", "avg", "min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or", "bit_xor", "range_agg", "range_intersect_agg",
	"stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp", "corr", "covar_pop", "covar_samp",
	"mode", "percentile_cont", "percentile_disc", "rank", "dense_rank", "percent_rank", "cume_dist",
}

// isOrderSensitive reports whether n is a call whose result can depend on the order of its input rows.
func (f functionCatalog) isOrderSensitive(n *node) bool {
	const rowsFrame = 0x4 // FRAMEOPTION_ROWS
	window := getWindow(n)
	return (f.isAggregate(n) || window != nil) && !slices.Contains(commutativeFunctions, getFunctionName(n)) ||
		window.GetFrameOptions()&rowsFrame != 0 || window.GetName() != "" && f[getFunctionName(n)].IsAggregate
}

// reliesOnInputOrder reports whether q has a call such as array_agg(x) over a subquery with ORDER BY. SQL does not
// promise that order, but PostgreSQL keeps it, and its manual suggests this form.
func (f functionCatalog) reliesOnInputOrder(q *query) bool {
	isSorted := func(item *node) bool {
		return len(item.GetRangeSubselect().GetSubquery().GetSelectStmt().GetSortClause()) > 0
	}
	return slices.ContainsFunc(listFromItems(q.FromClause...), isSorted) && len(findAtLevel(q, func(n *node) bool {
		return f.isOrderSensitive(n) && len(n.GetFuncCall().GetAggOrder())+len(getWindow(n).GetOrderClause()) == 0
	})) > 0
}

// hasOuterAggregate reports whether a subquery has an aggregate that belongs to an enclosing query.
func (f functionCatalog) hasOuterAggregate(root *query) bool {
	return slices.ContainsFunc(findAll[*query](root), func(q *query) bool {
		return slices.ContainsFunc(findAtLevel(q, f.isAggregate), func(call *node) bool {
			return len(listFreeAliases(call)) > 0 && !containsAny(listAliases(q.FromClause...), listFreeAliases(call))
		})
	})
}

// listFreeAliases relies on pg_get_viewdef, which never gives a FROM item the alias of one in an enclosing query.
func listFreeAliases(root *node) []string {
	var defined []string
	for _, q := range findAll[*pg.SelectStmt](root) {
		defined = append(defined, listAliases(q.FromClause...)...)
	}
	return filterSlice(listReferencedAliases(root), func(alias string) bool { return !slices.Contains(defined, alias) })
}
