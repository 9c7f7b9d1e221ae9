package sqlcompiler

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"freshet.test/freshet/internal/sqlprogram"
)

// aggregation is a grouped query that is being split into its input rows and its groups.
type aggregation struct {
	*planner
	query *query
	lower *lowerQuery
	// keys are all grouping expressions, and commonKeys those that every grouping set has.
	keys, commonKeys []*node
	// groupValues are the nodes above the grouping that read from it: keys, aggregates and functionally dependent columns.
	groupValues []*node
}

func (p *planner) planAggregation(q *query, names []string) partialPlan {
	a := &aggregation{planner: p, query: q, keys: mapSlice(listGroupingExpressions(q.GroupClause), proto.CloneOf)}
	a.commonKeys = mapSlice(filterSlice(q.GroupClause, func(n *node) bool { return n.GetGroupingSet() == nil }), proto.CloneOf)
	calls := findAtLevel(q, p.functions.isAggregate)
	argumentTypes, isAdditive := a.describeArguments(calls)
	key := stageKey{scope: sqlprogram.ScopeGroup, fullReason: "there is no GROUP BY column that every grouping set has and that can be hashed"}
	if !isAdditive {
		call := calls[slices.IndexFunc(calls, func(call *node) bool { _, ok := argumentTypes[call]; return !ok })]
		cause := describeCall(call) + " cannot be computed from a difference"
		key.reason, key.fullReason = "the group is recomputed, because "+cause, key.fullReason+", and "+cause
	}
	hasUpperStage := hasDistinctOn(q) || len(findAtLevel(q, isWindowCall)) > 0
	if !isAdditive && !hasUpperStage && p.isKeyedInPlace(q, a.commonKeys) {
		key.alias, key.names = getAlias(q.FromClause[0]), listColumnNames(a.commonKeys)
		return p.addKeyedStage(q, names, key)
	}

	a.lower = p.splitInput(q, a.keys)
	groups := &query{GroupClause: q.GroupClause, GroupDistinct: q.GroupDistinct}
	q.GroupClause, q.GroupDistinct = nil, false
	a.findGroupValues()
	hasUpperStage = hasUpperStage || a.hasUpperSubquery()
	key.alias, key.names = a.lower.alias, mapSlice(a.commonKeys, a.lower.addColumn)
	identity := a.rewriteKeys(groups)
	if isAdditive {
		key.reason = "the difference is added to the group's counts and sums; any min or max comes from an index"
		groups.FromClause, key.peer = a.addCounter(identity, key.names, argumentTypes)
	} else {
		for _, call := range calls {
			a.lower.moveExpressions(call, nil)
		}
		groups.FromClause = a.lower.store()
	}

	isSingleRow := len(groups.GroupClause) == 0
	if isSingleRow { // the query must stay grouped even if no aggregate is left in it
		groups.HavingClause = parseExpression("true")
	}
	if !hasUpperStage {
		groups.TargetList, groups.HavingClause = q.TargetList, combineConditions(groups.HavingClause, q.HavingClause)
		uniqueKey := findUniqueKey(groups, names)
		plan := p.addKeyedStage(groups, names, key)
		plan.stage.isSingleRow, plan.stage.uniqueKey = isSingleRow, uniqueKey
		return plan
	}
	upper := &lowerQuery{p, groups, p.makeName()}
	for _, value := range a.groupValues {
		value.Node = upper.addReference(value).Node
	}
	stage := p.addKeyedStage(groups, makeColumnNames(groups), key).stage
	stage.isSingleRow = isSingleRow
	q.FromClause, q.WhereClause, q.HavingClause = []*node{makeTableReference(stage, upper.alias)}, q.HavingClause, nil
	return p.planQuery(q, names)
}

func describeCall(call *node) string {
	switch name := getFunctionName(call); {
	case name == "":
		return "a JSON aggregate"
	case call.GetFuncCall().AggDistinct:
		return name + "(DISTINCT ...)"
	case name == "sum" || name == "avg":
		return name + "() of other types than integers and numeric"
	default:
		return name + "()"
	}
}

func listGroupingExpressions(clause []*node) (expressions []*node) {
	for _, n := range clause {
		switch {
		case n.GetGroupingSet() != nil:
			expressions = append(expressions, listGroupingExpressions(n.GetGroupingSet().Content)...)
		case n.GetRowExpr().GetRowFormat() == pg.CoercionForm_COERCE_IMPLICIT_CAST:
			expressions = append(expressions, listGroupingExpressions(n.GetRowExpr().Args)...)
		default:
			expressions = append(expressions, n)
		}
	}
	return expressions
}

var sumTypes = map[string]string{"int2": "bigint", "int4": "bigint", "int8": "numeric", "numeric": "numeric"}

// describeArguments returns the argument of each call that a counter stage can maintain, and whether that is all of them.
func (a *aggregation) describeArguments(calls []*node) (arguments map[*node]column, isAdditive bool) {
	arguments = map[*node]column{}
	for _, n := range calls {
		call, name := n.GetFuncCall(), getFunctionName(n)
		if call == nil || call.AggDistinct || len(call.AggOrder) > 0 || a.view.isUserDefined(name) {
			continue
		}
		describe := func() column {
			return a.describeQuery(&query{TargetList: makeTargets(call.Args[0]), FromClause: a.query.FromClause})[0]
		}
		switch name {
		case "count":
			arguments[n] = column{}
		case "sum", "avg":
			if c := describe(); sumTypes[c.BaseType] != "" {
				arguments[n] = c
			}
		case "min", "max":
			if c := describe(); (c.isSortable() || c.isText()) && len(a.commonKeys) == len(a.query.GroupClause) {
				arguments[n] = c
			}
		}
	}
	return arguments, len(arguments) == len(calls)
}

func (a *aggregation) findGroupValues() {
	calls := findAtLevel(a.query, a.functions.isAggregate)
	walkNodes(a.query, func(n *node) bool {
		isValue := slices.Contains(calls, n) || findExpression(a.keys, n) >= 0 || a.lower.isInputColumn(n) ||
			n.GetGroupingFunc() != nil && findExpression(a.keys, n.GetGroupingFunc().Args[0]) >= 0
		if isValue {
			a.groupValues = append(a.groupValues, n)
		}
		return !isValue
	})
}

func (a *aggregation) hasUpperSubquery() (found bool) {
	walkNodes(a.query, func(n *node) bool {
		found = found || n.GetSubLink() != nil && !slices.Contains(a.groupValues, n)
		return !slices.Contains(a.groupValues, n)
	})
	return found
}

// rewriteKeys makes everything but the aggregates read from the lower query, and returns the columns that they read.
func (a *aggregation) rewriteKeys(groups *query) (identity []string) {
	for _, value := range a.groupValues {
		switch {
		case a.functions.isAggregate(value):
		case findExpression(a.keys, value) >= 0:
			value.Node = a.lower.addReference(value).Node
		case value.GetGroupingFunc() != nil:
			value.GetGroupingFunc().Args = mapSlice(value.GetGroupingFunc().Args, a.lower.addReference)
		default: // it depends on a primary key, which the stage does not have
			value.Node = parseExpression(`"$first"(` + formatExpression(a.lower.addReference(value)) + ")").Node
		}
	}
	for _, expression := range listGroupingExpressions(groups.GroupClause) {
		expression.Node = a.lower.addReference(expression).Node
	}
	return makeColumnNames(a.lower.query)
}

// findUniqueKey returns the output columns that are the grouping columns, if all of those are selected.
func findUniqueKey(groups *query, names []string) (key []string) {
	for _, expression := range groups.GroupClause {
		position := findExpression(listTargets(groups), expression)
		if position < 0 {
			return nil
		}
		key = append(key, names[position])
	}
	return key
}

// addCounter adds the counter stage, and rewrites the aggregates to combine its rows. It returns a FROM clause for the
// counter, and the relation that min and max read; that is the counter if there are none.
func (a *aggregation) addCounter(identity, keyNames []string, argumentTypes map[*node]column) ([]*node, *relation) {
	alias := quoteName(a.lower.alias)
	var sums []string
	extrema := map[*node]string{}
	calls := filterSlice(a.groupValues, func(value *node) bool { _, ok := argumentTypes[value]; return ok })
	for _, n := range calls {
		call, name := n.GetFuncCall(), getFunctionName(n)
		addArgument := func(sql string) string {
			if call.AggFilter != nil {
				sql = "case when " + formatExpression(call.AggFilter) + " then " + sql + " end"
			}
			return a.lower.addColumn(parseExpression(sql))
		}
		// addSum returns the expression for the sum of sql. NaN and infinities are their own class, and have no partial sum.
		addSum := func(sql string) string {
			argument := addArgument(sql + "::numeric")
			if !slices.Contains(sums, argument) {
				sums = append(sums, argument)
			}
			return fmt.Sprintf("sum(coalesce(%s.sum_%s, %[1]s.class_%[2]s))", alias, argument)
		}
		var sql string
		switch {
		case name == "min" || name == "max":
			extrema[n] = addArgument(formatExpression(call.Args[0]))
			continue
		case name == "count" && call.AggStar && call.AggFilter == nil:
			sql = "coalesce(sum(" + alias + ".row_count), 0)::bigint"
		case name == "count" && call.AggStar:
			sql = "coalesce(" + addSum("1") + ", 0)::bigint"
		case name == "count":
			sql = "coalesce(" + addSum("num_nonnulls("+formatExpression(call.Args[0])+")") + ", 0)::bigint"
		case name == "sum":
			sql = addSum(formatExpression(call.Args[0])) + "::" + sumTypes[argumentTypes[n].BaseType]
		default: // COALESCE keeps the quotient together in any enclosing expression
			value := formatExpression(call.Args[0])
			sql = fmt.Sprintf("coalesce(%s / sum(%s.row_count) filter (where %[2]s.class_%s is not null))", addSum(value), alias, addArgument(value+"::numeric"))
		}
		n.Node = parseExpression(sql).Node
	}

	input := a.lower.query
	inputNames := makeColumnNames(input)
	var rows *relation
	if len(extrema) > 0 {
		rows = a.storeQuery(input, inputNames)
		input = selectAll(rows)
	}
	counter := a.addCounterStage(a.listBranches(input), inputNames, identity, sums)
	for _, n := range calls {
		if argument, isExtremum := extrema[n]; isExtremum {
			n.Node = parseExpression(a.formatExtremum(rows, keyNames, rows.findColumn(argument), getFunctionName(n) == "max")).Node
		}
	}
	if rows == nil {
		rows = counter
	}
	if len(keyNames) == 0 && len(a.keys) > 0 {
		rows = nil // grouping sets without a common key combine all of the counter's rows
	}
	return []*node{makeTableReference(counter, a.lower.alias)}, rows
}

// addCounterStage stores a row for each distinct text of the identity columns and each class of each summed value. A class
// is a scale, NULL, NaN or an infinity, so that after a delete the sum has the digits that PostgreSQL's own would have.
func (a *aggregation) addCounterStage(branches []*query, inputNames, identity, sums []string) *relation {
	inputColumns := a.createView(a.makeName(), inputNames, formatUnion(branches))
	identityColumns := inputColumns[:len(identity)]
	partials, totals := mapSlice(identity, quoteName), []string{formatRepresentatives(identityColumns)}
	names, grouping := slices.Clone(identity), []string{formatIdentity("", identityColumns)}
	totalNames := append(mapSlice(sums, func(name string) string { return "sum_" + name }), "row_count")
	for _, name := range sums {
		partials = append(partials, fmt.Sprintf("coalesce(scale(%s), %[1]s), case when scale(%[1]s) is not null then %[1]s * %s end", name, weightColumn))
		totals = append(totals, "class_"+name, "sum(sum_"+name+")")
		names, grouping = append(names, "class_"+name, "sum_"+name), append(grouping, "class_"+name)
	}
	names = append(names, "row_count")
	formatTotals := func(signedRows string) string {
		return fmt.Sprintf("select %s from (select %s from %s) %s group by %s",
			joinList(joinList(totals...), "sum(row_count)::bigint"), joinList(joinList(partials...), weightColumn), signedRows,
			formatAlias("$partial", names), joinList(grouping...))
	}
	stage := &relation{
		kind: counterStage, deltaColumns: inputColumns, totals: totalNames,
		querySQL:     formatTotals(fmt.Sprintf("(%s) %s, (select 1::bigint) one (%s)", formatUnion(branches), formatAlias("$row", inputNames), weightColumn)),
		recomputeSQL: formatTotals(inputCTE) + " having sum(" + strings.Join(totalNames, ") <> 0 or sum(") + ") <> 0",
	}
	a.addStage(stage, names, stage.querySQL)
	a.addLinearFeeds(stage, branches, sqlprogram.ScopeRows, "the difference is added to the group's counts and sums")
	return stage
}

// formatGroupHash returns the hash that [planner.addKeyedStage] uses for the same columns, or "".
func (a *aggregation) formatGroupHash(prefix string, r *relation, keyNames []string) string {
	columns := filterSlice(r.columns, func(c column) bool { return slices.Contains(keyNames, c.Name) && a.canHash(c) })
	if len(columns) == 0 {
		return ""
	}
	return formatKeyHash(prefix, mapSlice(columns, column.getName), columns)
}

// formatExtremum indexes rows, and returns a subquery for the minimum or maximum of argument in a group.
func (a *aggregation) formatExtremum(rows *relation, keyNames []string, argument column, isMaximum bool) string {
	alias, value := quoteName(a.lower.alias)+".", `"$extremum".`+argument.Name
	conditions := []string{value + " is not null"}
	for _, name := range keyNames {
		conditions = append(conditions, fmt.Sprintf(`"$extremum".%s is not distinct from %s%[1]s`, name, alias))
	}
	hash := a.formatGroupHash("", rows, keyNames)
	if hash != "" { // the qualified operator keeps this equality out of the join graph
		conditions = append(conditions, a.formatGroupHash(`"$extremum".`, rows, keyNames)+" operator(pg_catalog.=) "+a.formatGroupHash(alias, rows, keyNames))
	}
	direction, combine := "", "least"
	if isMaximum {
		direction, combine = " desc", "greatest"
	}
	formatLookup := func(conditions ...string) string {
		return fmt.Sprintf(`(select %s from %s "$extremum" where %s order by %[1]s%[4]s limit 1)`, value, quoteName(rows.name), strings.Join(conditions, " and "), direction)
	}
	if argument.isSortable() {
		a.addIndex(rows, "("+joinList(hash, argument.Name)+")")
		return formatLookup(conditions...)
	}
	// Values that do not fit a B-tree entry are found by their group, and sorted.
	const isShort, isLong = "octet_length(%s) <= 2000", "octet_length(%s) > 2000"
	a.addIndex(rows, "("+joinList(hash, argument.Name)+") where "+fmt.Sprintf(isShort, argument.Name))
	a.addIndex(rows, "("+joinList(hash, "octet_length("+argument.Name+")")+") where "+fmt.Sprintf(isLong, argument.Name))
	return fmt.Sprintf("%s(%s, %s)", combine,
		formatLookup(append(conditions, fmt.Sprintf(isShort, value))...), formatLookup(append(conditions, fmt.Sprintf(isLong, value))...))
}
