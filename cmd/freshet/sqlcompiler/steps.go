package sqlcompiler

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"freshet.test/freshet/internal/sqlprogram"
)

// step generates the PL/pgSQL that brings one relation up to date, and passes its difference on.
type step struct {
	*relation
	// position is the index among all relations, which for a mirror is also its source's.
	position int
	// feedCTEs append to delta tables. keyValues are the new values of keyVariables, the keyed consumers' affected keys.
	feedCTEs, keyValues, keyVariables []string
}

// formatVariable returns one of a relation's variables: whether it "changed", whether it "netted" and so may have lost
// rows, or its affected "keys".
func formatVariable(name string, position int) string { return fmt.Sprintf(`"$%s%d"`, name, position) }

func formatIsPresent(source int) string {
	return fmt.Sprintf(`"$present" && '{%d,%d}'`, source, -1-source)
}

// formatImages returns a query for the code and text of each image of a source.
func formatImages(source int) string {
	return fmt.Sprintf(`select * from unnest("$codes", "$images") i (code, image) where code in (%d, %d)
union all select code, image from "$queue" where "$is_queued" and %s and code in (%[1]d, %[2]d)`, source, -1-source, currentBatch)
}

// formatPropagate returns the function that runs the step of each relation whose input changed, in dependency order. It
// leaves the stages of the views in "$stale" alone.
func (c *compiler) formatPropagate(relations []*relation) string {
	isMaintained := map[*relation]string{}
	for i, view := range c.views {
		for _, stage := range view.stages {
			isMaintained[stage] = fmt.Sprintf(`%d <> all ("$stale")`, i)
		}
	}
	var declarations, body strings.Builder
	for i, r := range relations {
		fmt.Fprintf(&declarations, "%s boolean := false; %s boolean := false; %s bigint[];\n", formatVariable("changed", i), formatVariable("netted", i), formatVariable("keys", i))
		s := &step{relation: r, position: i}
		for j, consumer := range relations {
			s.addFeeds(consumer, j, isMaintained[consumer])
		}
		if r.kind == mirrorRelation {
			body.WriteString(s.formatMirrorStep())
		} else {
			fmt.Fprintf(&body, "if %s then\n%s\nend if;\n", isMaintained[r], s.formatStageStep(relations))
		}
	}
	settings := formatPlannerSettings(false)
	// A feed's join must be free to start at the changed row.
	maps.Copy(settings, map[string]string{"join_collapse_limit": "20", "from_collapse_limit": "20", "plan_cache_mode": "force_generic_plan"})
	return formatFunction(`"$propagate"("$codes" integer[], "$images" text[], "$present" integer[], "$is_queued" boolean, "$stale" integer[]) returns void`, settings,
		fmt.Sprintf(`declare
"$row_count" bigint; "$empty_rows" tid[];
%sbegin
%sif "$is_queued" then delete from "$queue" where %s; end if;
end`, declarations.String(), body.String(), currentBatch))
}

func (s *step) addFeeds(consumer *relation, position int, isMaintained string) {
	var keys []string
	for _, f := range consumer.feeds {
		sql := fmt.Sprintf(`select * from (%s) "$feed" where %s`, f.sql, isMaintained)
		switch {
		case f.input != s.relation || f.sql == "":
		case consumer.kind == keyedStage:
			keys = append(keys, "array("+sql+")")
		default:
			s.feedCTEs = append(s.feedCTEs, fmt.Sprintf(`"$feed%d" as (insert into %s (%s) %s)`,
				len(s.feedCTEs), quoteName(consumer.getDeltaName()), joinList(consumer.listDeltaColumns()...), sql))
		}
	}
	if variable := formatVariable("keys", position); len(keys) > 0 {
		s.keyValues, s.keyVariables = append(s.keyValues, variable+" || "+strings.Join(keys, " || ")), append(s.keyVariables, variable)
	}
}

// formatStatement runs ctes, which define the difference, and the feeds. It also assigns value to variable, unless both are empty.
func (s *step) formatStatement(ctes []string, value, variable string) string {
	return fmt.Sprintf("with %s\nselect %s\ninto %s;", strings.Join(slices.Concat(ctes, s.feedCTEs), ",\n"),
		joinList("exists (select from "+differenceCTE+")", value, joinList(s.keyValues...)),
		joinList(formatVariable("changed", s.position), variable, joinList(s.keyVariables...)))
}

func (s *step) formatMirrorStep() string {
	formatParse := func(images string) string {
		return fmt.Sprintf("select weight, (image).* from (select case when code < 0 then -1 else 1 end, image::%s from (%s) i offset 0) i (weight, image)", quoteName(s.name), images)
	}
	return fmt.Sprintf("if %s then\nif \"$is_queued\" or %d = any (\"$present\") then\n%s\nelse\n%s\nend if;\nend if;\n", formatIsPresent(s.position), -1-s.position,
		s.formatSignedStep(formatParse(formatImages(s.position)), sqlprogram.ImageMismatchCode),
		s.formatInsertStep(formatParse(fmt.Sprintf(`select * from unnest("$codes", "$images") i (code, image) where code = %d`, s.position))))
}

func (s *step) formatStageStep(relations []*relation) string {
	// formatAny tests a variable of the inputs that have no feed query if isFull, and otherwise of the others.
	formatAny := func(name string, isFull bool) string {
		variables := []string{"false"}
		for _, f := range s.feeds {
			if isFull == (f.sql == "") {
				variables = append(variables, formatVariable(name, slices.Index(relations, f.input)))
			}
		}
		return strings.Join(slices.Compact(variables), " or ")
	}
	consume := fmt.Sprintf("delete from %s where %s returning %s", quoteName(s.getDeltaName()), currentBatch, joinList(s.listDeltaColumns()...))
	switch s.kind {
	case linearStage:
		return fmt.Sprintf("if %s then\n%s\nelsif %s then\n%s\nend if;",
			formatAny("netted", false), s.formatSignedStep(consume, "P0001"), formatAny("changed", false), s.formatInsertStep(consume))
	case counterStage:
		return fmt.Sprintf("if %s then\n%s\nend if;", formatAny("changed", false), s.formatCounterStep(consume))
	default:
	}
	var branches []string
	if condition := formatAny("changed", true); condition != "false" {
		branches = append(branches, fmt.Sprintf("%s then\n%s\n%s\n%s", condition,
			formatPerform(formatPlannerSettings(true)), s.formatKeyedStep(true), formatPerform(formatPlannerSettings(false))))
	}
	if s.hasKey {
		branches = append(branches, fmt.Sprintf("cardinality(%s) > 0 then\n%s", formatVariable("keys", s.position), s.formatKeyedStep(false)))
	}
	if len(branches) == 0 {
		return ""
	}
	return "if " + strings.Join(branches, "\nelsif ") + "\nend if;"
}

// formatInsertStep stores the rows of input, whose weights are all 1. There is nothing to net.
func (s *step) formatInsertStep(input string) string {
	columns := formatColumns("", s.listNames())
	return s.formatStatement([]string{
		fmt.Sprintf("%s (%s) as materialized (%s)", differenceCTE, joinList(weightColumn, columns), input),
		`"$inserted" as (` + s.formatInsert("select "+columns+" from "+differenceCTE, false) + ")",
	}, "", "")
}

// formatSignedStep applies the signed rows of input, and raises errorCode if a row to remove is absent.
func (s *step) formatSignedStep(input, errorCode string) string {
	names := s.listNames()
	lookup := hashColumn + " = " + formatRowHash(changeAlias+".", s.columns)
	if s.getHiddenColumn() == "" {
		lookup = "(" + formatColumns("", s.uniqueKey) + ") = (" + formatColumns(changeAlias+".", s.uniqueKey) + ")"
	}
	locate := fmt.Sprintf(`select "$row".ctid from %s %s, lateral (select ctid from %s where %s and %s = %s limit greatest(-%[2]s.%[7]s, 0)) "$row" where %[7]s < 0`,
		differenceCTE, changeAlias, quoteName(s.getTableName()), lookup, formatRowText("", names), formatRowText(changeAlias+".", names), weightColumn)
	ctes := []string{
		fmt.Sprintf("%s (%s) as (%s)", inputCTE, joinList(weightColumn, formatColumns("", names)), input),
		s.formatDifference(inputCTE, false), s.formatDelete(locate), s.formatCopies("true"),
	}
	absentCount := fmt.Sprintf(`(select coalesce(sum(-%s), 0) from %s where %[1]s < 0) - %[3]s`, weightColumn, differenceCTE, deletedCount)
	return fmt.Sprintf("%s\n%s := %s;\nif \"$row_count\" > 0 then raise using errcode = '%s', message = %s; end if;",
		s.formatStatement(ctes, absentCount, `"$row_count"`), formatVariable("netted", s.position), formatVariable("changed", s.position),
		errorCode, quoteLiteral("a row to remove is absent from "+s.name))
}

// formatKeyedStep replaces the stored rows of the affected keys, or all rows if isFull, where they differ from the recomputed ones.
func (s *step) formatKeyedStep(isFull bool) string {
	table, columns := quoteName(s.getTableName()), formatColumns("", s.listStoredNames())
	stored, recomputed := fmt.Sprintf("select %s from %s", joinList("-1", "ctid", columns), table), s.querySQL
	var ctes []string
	if !isFull {
		ctes = append(ctes, fmt.Sprintf("%s (%s) as materialized (select distinct * from unnest(%s))", keysCTE, keyColumn, formatVariable("keys", s.position)))
		stored, recomputed = fmt.Sprintf(`select "$row".* from %s, lateral (%s where %s = %[1]s.%[3]s offset 0) "$row"`, keysCTE, stored, keyColumn), s.recomputeSQL
	}
	candidates := fmt.Sprintf(`(%s union all select 1, null, * from (%s) "$row") "$candidate" (%s)`, stored, recomputed, joinList(weightColumn, tidColumn, columns))
	ctes = append(ctes, s.formatDifference(candidates, true))
	isMoved := "true"
	if !s.hasKey && columns != "" {
		// A table without a key is scanned. Updating its only changed row, as for a total, lets PostgreSQL reuse the page.
		isMoved = fmt.Sprintf("(select count(*) <> 2 or min(%s) <> -1 or max(%[1]s) <> 1 from %s)", weightColumn, differenceCTE)
		targets, values := s.formatValues(s.listNames())
		ctes = append(ctes, fmt.Sprintf(`"$updated" as (update %s set (%s) = (select %s from %s where %s > 0 limit 1)
where ctid = (select %s[1] from %[4]s where %[5]s < 0 limit 1) and not %[7]s)`, table, targets, values, differenceCTE, weightColumn, tidColumn, isMoved))
	}
	locate := fmt.Sprintf(`select unnest(%s[:(-%s)::integer]) from %s where %[2]s < 0 and %[4]s`, tidColumn, weightColumn, differenceCTE, isMoved)
	return fmt.Sprintf("%s\n%s := %s;", s.formatStatement(append(ctes, s.formatDelete(locate), s.formatCopies(isMoved)), deletedCount, `"$row_count"`),
		formatVariable("netted", s.position), formatVariable("changed", s.position))
}

// formatCounterStep adds to the counter's rows in place, and then deletes those that count nothing.
func (s *step) formatCounterStep(input string) string {
	additions := mapSlice(s.totals, func(name string) string { return fmt.Sprintf(`%s = "$table".%[1]s + excluded.%[1]s`, name) })
	upsert := fmt.Sprintf("%s on conflict (%s) do update set %s returning ctid as %s, *", s.formatInsert(s.recomputeSQL, false), digestColumn, joinList(additions...), tidColumn)
	return s.formatStatement([]string{inputCTE + " as (" + input + ")", differenceCTE + " as (" + upsert + ")"},
		fmt.Sprintf("array(select %s from %s where row_count = 0)", tidColumn, differenceCTE), `"$empty_rows"`) +
		fmt.Sprintf("\n"+`if "$empty_rows" <> '{}' then delete from %s where ctid = any ("$empty_rows"); end if;`, quoteName(s.getTableName()))
}

// formatDifference returns the CTE that nets the signed rows of a FROM item by their text.
func (s *step) formatDifference(candidates string, hasTIDs bool) string {
	columns := s.listStoredColumns()
	header, values := weightColumn, "sum("+weightColumn+")::bigint"
	if hasTIDs {
		header, values = joinList(header, tidColumn), joinList(values, fmt.Sprintf("array_agg(%s) filter (where %[1]s is not null)", tidColumn))
	}
	return fmt.Sprintf("%s (%s) as materialized (select %s from %s group by %s having sum(%s) <> 0)", differenceCTE,
		joinList(header, formatColumns("", s.listStoredNames())), joinList(values, formatRepresentatives(columns)), candidates, formatIdentity("", columns), weightColumn)
}

// deletedCount must be in the statement's select list. That completes the delete before the insert, which unique indexes need.
const deletedCount = `(select count(*) from "$deleted")`

func (s *step) formatDelete(locate string) string {
	return fmt.Sprintf(`"$deleted" as (delete from %s where ctid = any (array(%s)) returning 1)`, quoteName(s.getTableName()), locate)
}

// formatCopies returns the CTE that inserts each row of the difference as often as its weight says, if condition holds.
func (s *step) formatCopies(condition string) string {
	return `"$inserted" as (` + s.formatInsert(fmt.Sprintf(`select %s from %s, generate_series(1, %s) "$copy" where %s`,
		formatColumns("", s.listStoredNames()), differenceCTE, weightColumn, condition), true) + ")"
}
