package sqlcompiler

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"freshet.test/freshet/internal/sqlprogram"
)

// planner splits the query of one view into stages. Each stage exists in the scratch schema as a view, from which
// PostgreSQL checks its query and derives its column types.
type planner struct {
	scratch   session
	functions functionCatalog
	view      *viewPlan
	// relations has the mirrors, the earlier views and this view's stages.
	relations  []*relation
	nameCount  int
	isHashable map[string]bool
}

// partialPlan is a query whose rows its consumer may not need to store. It is either a stage or a union of branches.
type partialPlan struct {
	stage *relation
	// branches are inner joins of distinct relations, so their change is the join of each input's change with the others.
	branches []*query
}

// fallbackReason starts the reason of a view that could not be split into stages.
const fallbackReason = "the query is not split into stages: "

func (c *compiler) planView(plan *viewPlan, view *sqlprogram.View, relations []*relation) {
	newPlanner := func() *planner {
		plan.stages, plan.indexes = nil, nil
		return &planner{scratch: c.scratch, functions: c.functions, view: plan, relations: slices.Clone(relations), isHashable: map[string]bool{}}
	}
	columns := c.scratch.readColumns(quoteName(view.Name))
	names := mapSlice(columns, column.getName)
	var result *relation
	p := newPlanner()
	err := c.scratch.attempt(func() {
		abortOnError(plan.normalizeErr)
		abortOnError(c.functions.checkNames(plan.userFunctions))
		q := parseQuery(view.Query)
		qualifyColumns(q)
		if c.functions.hasOuterAggregate(q) {
			abortOnError(errors.New("a subquery has an aggregate of an enclosing query"))
		}
		result = p.storeQuery(q, names)
		if !slices.EqualFunc(result.columns, columns, func(a, b column) bool { return a.BaseType == b.BaseType }) {
			abortOnError(errors.New("the last stage has other column types than the view"))
		}
	})
	if err != nil {
		p = newPlanner()
		result = &relation{kind: keyedStage, querySQL: view.Query}
		for _, table := range findAll[*pg.RangeVar](parseQuery(view.Query)) {
			if input := p.findRelation(table.Relname); input != nil {
				result.addFeed(input, "", sqlprogram.ScopeEverything, fallbackReason+err.Error())
			}
		}
		plan.stages = []*relation{result}
	}
	result.name, result.columns = view.Name, columns
	view.Table = result.getTableName()
	for _, source := range slices.Sorted(maps.Keys(result.effects)) {
		view.Effects = append(view.Effects, result.effects[source])
	}
	view.Comparison = p.chooseComparison(parseQuery(view.Query), result)
}

func (p *planner) findRelation(name string) *relation {
	for _, r := range p.relations {
		if r.name == name {
			return r
		}
	}
	return nil
}

// makeName returns a name for a stage or an alias that is unique in the generation.
func (p *planner) makeName() string {
	const maxNameCount = 5000
	if p.nameCount++; p.nameCount > maxNameCount {
		abortOnError(errors.New("the query needs too many stages"))
	}
	return shortenName(fmt.Sprint(p.view.statement.target.Relname, "$", p.nameCount))
}

// createView returns the columns of sql, under the given names.
func (p *planner) createView(name string, names []string, sql string) []column {
	p.scratch.execute("create view " + formatAlias(name, names) + " as " + sql)
	columns := p.scratch.readColumns(quoteName(name))
	if len(columns) != len(names) {
		abortOnError(fmt.Errorf("stage %s has %d columns, expected %d", name, len(columns), len(names)))
	}
	return columns
}

func (p *planner) describeQuery(q *query) []column {
	return p.createView(p.makeName(), makeColumnNames(q), formatQuery(q))
}

func makeColumnNames(q *query) []string { return makeNames("c", len(listOutputNames(q, nil))) }

// addStage names a stage whose rows sql computes.
func (p *planner) addStage(stage *relation, names []string, sql string) {
	stage.name = p.makeName()
	stage.columns = p.createView(stage.name, names, sql)
	p.relations, p.view.stages = append(p.relations, stage), append(p.view.stages, stage)
}

func (p *planner) addIndex(r *relation, definition string) {
	p.view.indexes = append(p.view.indexes, index{r, definition})
}

func (p *planner) canHash(c column) bool {
	if _, isKnown := p.isHashable[c.Type]; !isKnown {
		// The hash of a nested enum is of an OID, which a restore changes.
		hasNestedEnum := !c.IsEnum && slices.ContainsFunc(p.scratch.listComponentTypes(c), func(t componentType) bool { return t.IsEnum })
		p.isHashable[c.Type] = !hasNestedEnum && p.scratch.attempt(func() { p.scratch.execute("select hash_record_extended(row(null::" + c.Type + "), 0)") }) == nil
	}
	return p.isHashable[c.Type]
}

// selectAll returns a query for the rows of r.
func selectAll(r *relation) *query {
	return parseQuery("select " + formatColumns(quoteName(r.name)+".", r.listNames()) + " from " + quoteName(r.name))
}

// storeQuery returns a new stage with the rows of q. Like every plan method, it modifies q, which must be uncorrelated.
func (p *planner) storeQuery(q *query, names []string) *relation {
	plan := p.planQuery(q, names)
	if plan.stage != nil {
		return plan.stage
	}
	stage := &relation{kind: linearStage, querySQL: formatUnion(plan.branches)}
	p.addStage(stage, names, stage.querySQL)
	stage.deltaColumns = stage.columns
	p.addLinearFeeds(stage, plan.branches, sqlprogram.ScopeRows, "the changed rows are joined on equality, and the difference is applied")
	return stage
}

func (p *planner) listBranches(q *query) []*query {
	plan := p.planQuery(q, makeColumnNames(q))
	if plan.stage != nil {
		return []*query{selectAll(plan.stage)}
	}
	return plan.branches
}

func formatUnion(branches []*query) string {
	return "(" + strings.Join(mapSlice(branches, formatQuery), ") union all (") + ")"
}

// planQuery removes the last operation of q's evaluation, and recurses on the rest. names are the resulting stage's columns.
func (p *planner) planQuery(q *query, names []string) partialPlan {
	p.stageCTEs(q)
	if !hasLimit(q) && !hasDistinctOn(q) {
		sorts := &pg.List{Items: q.SortClause}
		if len(findAtLevel(sorts, p.functions.isSetReturning)) > 0 {
			return p.planRecomputation(q, names, "ORDER BY has a set-returning function")
		}
		if len(findAtLevel(sorts, p.functions.isAggregate)) > 0 && q.HavingClause == nil {
			q.HavingClause = parseExpression("true") // keeps q grouped
		}
		q.SortClause = nil
	}
	switch {
	case q.WithClause != nil:
		return p.planRecomputation(q, names, "a recursive CTE has no key")
	case len(q.ValuesLists) > 0:
		return p.planRecomputation(q, names, "VALUES has no key")
	case p.functions.reliesOnInputOrder(q):
		return p.planRecomputation(q, names, "an aggregate or window relies on a subquery's ORDER BY; write ORDER BY inside the call instead")
	case hasLimit(q):
		return p.planLimit(q, names)
	case q.Op == pg.SetOperation_SETOP_UNION && q.All:
		return p.planUnionAll(q)
	case q.Larg != nil:
		return p.planQuery(p.rewriteSetOperation(q), names)
	case hasPlainDistinct(q):
		return p.planQuery(p.rewriteDistinct(q), names)
	case p.functions.isGrouped(q):
		return p.planAggregation(q, names)
	case hasDistinctOn(q) || len(findAtLevel(q, isWindowCall)) > 0:
		return p.planPartitions(q, names)
	}
	return p.planJoin(q, names)
}

// planRecomputation recomputes q in full after any change, but maintains its uncorrelated subqueries.
func (p *planner) planRecomputation(q *query, names []string, reason string) partialPlan {
	p.stageSubqueries(q)
	return p.addKeyedStage(q, names, stageKey{fullReason: reason})
}

func (p *planner) planUnionAll(q *query) (plan partialPlan) {
	columns := p.describeQuery(q)
	plan.branches = slices.Concat(p.listBranches(q.Larg), p.listBranches(q.Rarg))
	for _, branch := range plan.branches {
		for i, target := range listTargets(branch) {
			target.Node = parseExpression(formatExpression(target) + "::" + columns[i].Type).Node
		}
	}
	return plan
}

// rewriteSetOperation expresses UNION, INTERSECT and EXCEPT by the number of copies of a row in each operand.
func (p *planner) rewriteSetOperation(q *query) *query {
	names := makeColumnNames(q)
	columns := func(alias string) string { return formatColumns(alias+".", names) }
	tagOperand := func(operand *query, isLeft bool) string {
		return fmt.Sprintf("select %s from (%s) %s", joinList(columns(`"$operand"`), fmt.Sprint(isLeft)), formatQuery(operand), formatAlias("$operand", names))
	}
	copies := strings.NewReplacer("L", `count(*) filter (where "$both".is_left)`, "R", `count(*) filter (where not "$both".is_left)`)
	from := fmt.Sprintf("from (%s union all %s) %s group by %s",
		tagOperand(q.Larg, true), tagOperand(q.Rarg, false), formatAlias("$both", slices.Concat(names, []string{"is_left"})), columns(`"$both"`))
	if !q.All {
		having := map[pg.SetOperation]string{pg.SetOperation_SETOP_INTERSECT: " having L > 0 and R > 0", pg.SetOperation_SETOP_EXCEPT: " having R = 0"}
		return parseQuery("select " + columns(`"$both"`) + " " + from + copies.Replace(having[q.Op]))
	}
	count := map[pg.SetOperation]string{pg.SetOperation_SETOP_INTERSECT: "least(L, R)", pg.SetOperation_SETOP_EXCEPT: "L - R"}
	return parseQuery(fmt.Sprintf(`select %s from (select %s, %s %s) %s, generate_series(1, "$counted".copies) "$copy"`,
		columns(`"$counted"`), columns(`"$both"`), copies.Replace(count[q.Op]), from, formatAlias("$counted", slices.Concat(names, []string{"copies"}))))
}

func (p *planner) rewriteDistinct(q *query) *query {
	q.DistinctClause = nil
	if p.functions.isGrouped(q) || len(findAtLevel(q, isWindowCall)) > 0 {
		q = selectAll(p.storeQuery(q, makeColumnNames(q)))
	}
	q.GroupClause = mapSlice(listTargets(q), proto.CloneOf)
	return q
}

// planLimit maintains all rows, and selects the first ones again after each change.
func (p *planner) planLimit(q *query, names []string) partialPlan {
	top := &query{LimitCount: q.LimitCount, LimitOffset: q.LimitOffset, LimitOption: q.LimitOption, SortClause: mapSlice(q.SortClause, proto.CloneOf)}
	q.LimitCount, q.LimitOffset, q.LimitOption = nil, nil, pg.LimitOption_LIMIT_OPTION_DEFAULT
	positions := mapSlice(top.SortClause, func(sort *node) int {
		expression := proto.CloneOf(sort.GetSortBy().Node)
		if q.Larg != nil { // pg_get_viewdef sorts a set operation by column numbers
			return int(expression.GetAConst().GetIval().GetIval()) - 1
		}
		if findExpression(listTargets(q), expression) < 0 {
			q.TargetList = append(q.TargetList, makeTargets(expression)...)
		}
		return findExpression(listTargets(q), expression)
	})
	rows := p.storeQuery(q, makeColumnNames(q))
	all := selectAll(rows)
	top.FromClause, top.TargetList = all.FromClause, all.TargetList[:len(names)]
	var indexColumns []string
	for i, position := range positions {
		sort, c := top.SortClause[i].GetSortBy(), rows.columns[position]
		sort.Node = makeColumnReference(rows.name, c.Name)
		if c.isSortable() && len(indexColumns) == i && i < maxIndexColumns {
			indexColumns = append(indexColumns, quoteName(c.Name)+sortSuffixes[sort.SortbyDir.String()]+sortSuffixes[sort.SortbyNulls.String()])
		}
	}
	if len(indexColumns) > 0 {
		p.addIndex(rows, "("+joinList(indexColumns...)+")")
	}
	return p.planRecomputation(top, names, "LIMIT and OFFSET select again from the rows, which are maintained and indexed")
}

var sortSuffixes = map[string]string{"SORTBY_DESC": " desc", "SORTBY_NULLS_FIRST": " nulls first", "SORTBY_NULLS_LAST": " nulls last"}

// planPartitions recomputes the affected partitions of windows and DISTINCT ON.
func (p *planner) planPartitions(q *query, names []string) partialPlan {
	calls := findAtLevel(q, isWindowCall)
	key := q.DistinctClause
	if len(key) == 0 {
		key = getPartition(q, getWindow(calls[0]))
	}
	// A window with unrelated partitions gets a stage of its own, below this one.
	var lowerCalls []*node
	for _, call := range calls {
		if common := intersectExpressions(key, getPartition(q, getWindow(call))); len(common) > 0 || len(key) == 0 && len(getPartition(q, getWindow(call))) == 0 {
			key = common
		} else {
			lowerCalls = append(lowerCalls, call)
		}
	}
	key = filterSlice(key, func(expression *node) bool {
		return p.functions.isRowExpression(expression) && len(listReferencedAliases(expression)) > 0
	})
	if len(lowerCalls) > 0 || !p.isKeyedInPlace(q, key) {
		lower := p.splitInput(q, key)
		if len(lowerCalls) > 0 {
			lower.query.WindowClause = mapSlice(q.WindowClause, proto.CloneOf)
		}
		key = lower.moveExpressions(q, slices.Concat(key, lowerCalls))[:len(key)]
		q.FromClause = lower.store()
	}
	return p.addKeyedStage(q, names, stageKey{
		alias: getAlias(q.FromClause[0]), names: listColumnNames(key), scope: sqlprogram.ScopeGroup,
		reason: "the partition of a window or DISTINCT ON is recomputed", fullReason: "a window has no PARTITION BY that can be hashed",
	})
}

func getPartition(q *query, window *pg.WindowDef) []*node {
	for _, n := range q.WindowClause {
		if named := n.GetWindowDef(); named != window && (named.Name == window.Name || named.Name == window.Refname) {
			return getPartition(q, named)
		}
	}
	return window.PartitionClause
}

// isKeyedInPlace reports whether q reads one relation, and key consists of its columns, so that no copy of its rows is needed.
func (p *planner) isKeyedInPlace(q *query, key []*node) bool {
	p.stageFromSubqueries(q)
	return len(q.FromClause) == 1 && q.FromClause[0].GetRangeVar() != nil && len(findAll[*pg.RangeVar](q)) == 1 && len(listColumnNames(key)) == len(key)
}

// listColumnNames returns the names of those expressions that are columns.
func listColumnNames(expressions []*node) (names []string) {
	for _, expression := range expressions {
		if _, name := splitColumnReference(expression.GetColumnRef()); name != "" && name != "*" {
			names = append(names, name)
		}
	}
	return names
}

// lowerQuery takes over FROM and WHERE from a query, and has a column for each value that the other clauses need.
type lowerQuery struct {
	planner *planner
	query   *query
	// alias qualifies the columns in the other clauses.
	alias string
}

func (p *planner) splitInput(q *query, key []*node) *lowerQuery {
	lower := &lowerQuery{p, &query{FromClause: q.FromClause, WhereClause: q.WhereClause}, p.makeName()}
	q.FromClause, q.WhereClause = nil, nil
	for _, expression := range key {
		lower.addColumn(expression)
	}
	return lower
}

// addColumn returns the name of the column that has the value of expression.
func (l *lowerQuery) addColumn(expression *node) string {
	if _, name := splitColumnReference(expression.GetColumnRef()); name == "*" { // a select list would expand it
		expression = parseExpression("coalesce(" + formatExpression(expression) + ")")
	}
	if findExpression(listTargets(l.query), expression) < 0 {
		l.query.TargetList = append(l.query.TargetList, makeTargets(proto.CloneOf(expression))...)
	}
	return fmt.Sprint("c", findExpression(listTargets(l.query), expression)+1)
}

func (l *lowerQuery) addReference(expression *node) *node {
	return makeColumnReference(l.alias, l.addColumn(expression))
}

func (l *lowerQuery) isInputColumn(n *node) bool {
	alias, _ := splitColumnReference(n.GetColumnRef())
	return n.GetColumnRef() != nil && slices.Contains(listAliases(l.query.FromClause...), alias)
}

// moveExpressions makes root read expressions, input columns and subqueries from l. It returns the references for expressions.
func (l *lowerQuery) moveExpressions(root proto.Message, expressions []*node) []*node {
	expressions = mapSlice(expressions, proto.CloneOf)
	references := mapSlice(expressions, l.addReference)
	walkNodes(root, func(n *node) bool {
		if findExpression(expressions, n) >= 0 || l.isInputColumn(n) || n.GetSubLink() != nil && readsTable(n) && l.planner.functions.isRowExpression(n) {
			n.Node = l.addReference(n).Node
			return false
		}
		return true
	})
	return references
}

// store returns a FROM clause that reads the stored rows.
func (l *lowerQuery) store() []*node {
	return []*node{makeTableReference(l.planner.storeQuery(l.query, makeColumnNames(l.query)), l.alias)}
}

func makeTableReference(r *relation, alias string) *node {
	return pg.MakeFullRangeVarNode("", r.name, alias, 0)
}
