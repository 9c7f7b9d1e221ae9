package sqlcompiler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// generator produces schemas, queries and transactions. Every table and every query has the columns a and b (integers),
// n (numeric) and s (text), from small domains, so that rows join, repeat and vanish. Every query has one valid result.
type generator struct {
	*rand.Rand
	aliasCount int
	// relations are the tables, followed by the views so far.
	relations []string
}

const tableCount = 3

func newGenerator(seed uint64) *generator { return &generator{Rand: rand.New(rand.NewPCG(seed, 0))} }

func (g *generator) choose(options ...string) string { return options[g.IntN(len(options))] }

func (g *generator) generateValue(column string) string {
	return g.choose(map[string][]string{
		"a": {"0", "1", "2", "3", "null"},
		"b": {"0", "1", "2", "null"},
		"n": {"1", "1.0", "1.00", "2.5", "-2.5", "0.125", "7", "7", "null", "null", "'NaN'", "'Infinity'", "'-Infinity'"},
		"s": {"'x'", "'X'", "'y,\"'", "''", "null"},
	}[column]...)
}

func (g *generator) generateInsert(table string) string {
	row := fmt.Sprintf("(%s, %s, %s, %s)", g.generateValue("a"), g.generateValue("b"), g.generateValue("n"), g.generateValue("s"))
	return fmt.Sprintf("insert into %s (a, b, n, s) values %s;", table, g.choose(row, row, row+", "+row))
}

func (g *generator) generateSchema() (sql string) {
	for i := range tableCount {
		table := fmt.Sprint("t", i)
		g.relations = append(g.relations, table)
		sql += fmt.Sprintf("create table %s (id serial %s, a integer, b %s, n numeric, s %s);\n",
			table, g.choose("", "primary key"), g.choose("integer", "smallint", "bigint"), g.choose("text", "varchar(5)"))
		for range g.IntN(6) {
			sql += g.generateInsert(table)
		}
	}
	return sql
}

func (g *generator) generateTransaction() (sql string) {
	for range 1 + g.IntN(4) {
		table, column := g.relations[g.IntN(tableCount)], g.choose("a", "b", "n", "s")
		filter := fmt.Sprintf("abs(id) %% %d = %d", 2+g.IntN(4), g.IntN(2))
		switch g.IntN(12) {
		case 0, 1, 2, 3:
			sql += fmt.Sprintf("update %s set %s = %s where %s;", table, column, g.generateValue(column), filter)
		case 4:
			sql += fmt.Sprintf("update %s set id = -id where %s;", table, filter)
		case 5, 6:
			sql += fmt.Sprintf("delete from %s where %s;", table, g.choose(filter, filter, filter, "true"))
		default:
			sql += g.generateInsert(table)
		}
	}
	return sql
}

func (g *generator) makeAlias() string {
	g.aliasCount++
	return fmt.Sprint("r", g.aliasCount)
}

func (g *generator) generateInteger(aliases []string) string {
	column := g.choose(aliases...) + g.choose(".a", ".b")
	return g.choose(column, column, column, column, column, "("+column+" + 1)", "coalesce("+column+", 0)")
}

func (g *generator) generateMatch(left, right []string) string {
	equality := g.generateInteger(left) + " = " + g.generateInteger(right)
	switch g.IntN(12) {
	case 0:
		return g.choose(left...) + ".s = " + g.choose(right...) + ".s"
	case 1:
		return g.choose(left...) + ".n = " + g.choose(right...) + g.choose(".n", ".a")
	case 2:
		return equality + " and " + g.generateMatch(left, right)
	case 3:
		return equality + " and " + g.generateInteger(slices.Concat(left, right)) + " < 2"
	case 4:
		return fmt.Sprintf("(%s and %s > 0 or %[1]s and %[3]s.s is null)", equality, g.generateInteger(left), g.choose(right...))
	}
	return equality
}

// generateFrom returns a join tree of itemCount items, and their aliases.
func (g *generator) generateFrom(itemCount, depth int) (string, []string) {
	if itemCount == 1 {
		alias, item := g.makeAlias(), g.choose(g.relations...)
		if depth > 0 && g.IntN(4) == 0 {
			item = "(" + g.generateQuery(depth-1) + ")"
		}
		return item + " " + alias, []string{alias}
	}
	rightCount := 1 + g.IntN(itemCount-1)
	left, leftAliases := g.generateFrom(itemCount-rightCount, depth)
	if rightCount == 1 && g.IntN(8) == 0 {
		alias := g.makeAlias()
		rest, inner := g.generateCorrelated(leftAliases, depth)
		subquery := g.choose("select R.a, R.b, R.n, R.s "+rest, "select max(R.a) as a, count(*) as b, sum(R.n) as n, min(R.s) as s "+rest,
			"select R.a, R.b, R.n, R.s "+rest+" order by 1, 2, R.n::text, 4 limit 1")
		return fmt.Sprintf("(%s %s lateral (%s) %s on true)", left, g.choose("join", "left join"), strings.ReplaceAll(subquery, "R.", inner+"."), alias), append(leftAliases, alias)
	}
	right, rightAliases := g.generateFrom(rightCount, depth)
	kind, condition := g.choose("join", "join", "left join", "left join", "right join", "full join"), "on "+g.generateMatch(leftAliases, rightAliases)
	if itemCount == 2 && g.IntN(5) == 0 {
		condition = g.choose("using (a)", "using (b, s)")
	} else if kind != "full join" && g.IntN(10) == 0 {
		condition = g.choose("on "+g.generateInteger(leftAliases)+" < "+g.generateInteger(rightAliases), condition+" and "+g.generateFilter(slices.Concat(leftAliases, rightAliases), depth))
	}
	return fmt.Sprintf("(%s %s %s %s)", left, kind, right, condition), slices.Concat(leftAliases, rightAliases)
}

// generateCorrelated returns FROM and WHERE of a subquery that usually refers to outer, and one of its aliases.
func (g *generator) generateCorrelated(outer []string, depth int) (sql, alias string) {
	from, aliases := g.generateFrom(1+g.IntN(4)/3, depth-1)
	condition := "true"
	if g.IntN(4) > 0 {
		condition = g.generateMatch(aliases, outer)
	}
	if depth > 0 && g.IntN(4) == 0 {
		condition += " and " + g.generateFilter(slices.Concat(aliases, outer), depth-1)
	}
	return "from " + from + " where " + condition, g.choose(aliases...)
}

func (g *generator) generateFilter(aliases []string, depth int) string {
	value := g.generateInteger(aliases)
	if g.IntN(2) == 0 {
		return g.choose(value+" > 0", value+" is null", value+" is distinct from 1", g.generateMatch(aliases, aliases))
	}
	rest, inner := g.generateCorrelated(aliases, depth)
	return g.choose(
		"exists (select * "+rest+")", "not exists (select "+rest+")",
		fmt.Sprintf("%s %s (select %s.a %s)", value, g.choose("in", "not in", "> all", "< any"), inner, rest),
		fmt.Sprintf("(%s in (select %s.b %s)) is null", value, inner, rest),
		fmt.Sprintf("(%s, %s) %s (select %s.a, %[4]s.b %s)", value, g.generateInteger(aliases), g.choose("in", "not in"), inner, rest),
		fmt.Sprintf("%s <= (select %s(%s.a) %s)", value, g.choose("count", "max", "avg"), inner, rest))
}

func (g *generator) generateQuery(depth int) string {
	if depth > 0 && g.IntN(6) == 0 {
		operator, columns := g.choose("union all", "union", "intersect", "intersect all", "except", "except all"), "a, b, trim_scale(n) as n, s"
		return fmt.Sprintf("select %s from (%s) l %s select %[1]s from (%[4]s) r", columns, g.generateQuery(depth-1), operator, g.generateQuery(depth-1))
	}
	if depth > 0 && g.IntN(8) == 0 {
		name, definition := g.makeAlias(), g.generateQuery(depth-1)
		relations := g.relations
		g.relations = slices.Concat(relations, []string{name, name, name})
		defer func() { g.relations = relations }()
		return fmt.Sprintf("with %s as (%s) select * from (%s) q", name, definition, g.generateQuery(depth-1))
	}
	from, aliases := g.generateFrom(1+g.IntN(3), depth)
	rest := "from " + from
	if g.IntN(2) == 0 {
		rest += " where " + g.generateFilter(aliases, depth)
	}
	a, b, n, s := g.generateInteger(aliases), g.generateInteger(aliases), g.choose(aliases...)+".n", g.choose(aliases...)+".s"
	order := fmt.Sprintf("%s, %s desc, %s::text, %s", a, b, n, s)
	modifier, suffix := "", ""
	switch g.IntN(12) {
	case 0, 1, 2, 3, 4:
		return g.generateAggregation(a, b, n, s, rest, depth)
	case 5:
		modifier, n = "distinct", "trim_scale("+n+")"
	case 6:
		modifier, suffix = "distinct on ("+a+")", "order by "+order
	case 7:
		suffix = "order by " + order + g.choose(" limit 2", " offset 1")
	case 8:
		b, n = "rank() over (partition by "+a+" order by "+b+")", "sum("+n+") over ("+g.choose("partition by "+a, "partition by "+s+", "+a, "partition by "+s, "")+")"
	case 9:
		subquery, inner := g.generateCorrelated(aliases, depth)
		n = "(select sum(" + inner + ".n) " + subquery + ")"
	}
	return fmt.Sprintf("select %s %s as a, %s as b, %s as n, %s as s %s %s", modifier, a, b, n, s, rest, suffix)
}

func (g *generator) generateAggregation(a, b, n, s, rest string, depth int) string {
	count := g.choose("count(*)", "count("+n+")", "sum("+b+")::bigint", "min("+b+")", "max("+b+") filter (where "+s+" <> 'x')",
		"count(*) filter (where "+b+" > 0)", "count(distinct "+b+")", "rank() over (order by count(*))")
	total := g.choose("sum("+n+")", "avg("+n+")", "avg("+b+")", "sum("+n+" * "+b+") filter (where "+b+" < 2)", "1 - avg("+n+") * 2", "trim_scale(max("+n+"))")
	text := g.choose("max("+s+")", "null::text", "null::text", "string_agg("+s+", '' order by "+s+")")
	grouping := "group by " + a
	switch g.IntN(8) {
	case 0:
		a, grouping = "max("+a+")", ""
	case 1:
		text, grouping = s, "group by "+g.choose(a+", "+s, "rollup ("+a+", "+s+")", a+", cube ("+s+")", "grouping sets (("+a+", "+s+"), ())")
	case 2:
		text, grouping = "trim_scale("+n+")::text", grouping+", "+n
	}
	if g.IntN(4) == 0 {
		subquery, _ := g.generateFrom(1, depth-1)
		grouping += " having " + g.choose("count(*) > 1", "sum("+b+") > 0", "count(*) < (select count(*) from "+subquery+")", "count(*) in (select a from "+subquery+")")
	}
	return fmt.Sprintf("select %s as a, %s as b, %s as n, %s as s %s %s", a, count, total, text, rest, grouping)
}
