package sqlcompiler

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

// formatFunction makes columns hide variables, so that no query can read a variable by accident.
func formatFunction(signature string, settings map[string]string, body string) string {
	var clauses strings.Builder
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if name == "search_path" {
			clauses.WriteString(" set search_path from current")
		} else {
			fmt.Fprintf(&clauses, " set %s = %s", name, quoteLiteral(settings[name]))
		}
	}
	delimiter := "$body$"
	for strings.Contains(body, delimiter) {
		delimiter = "$_" + delimiter[1:]
	}
	return fmt.Sprintf("create function %s language plpgsql%s as %s\n#variable_conflict use_column\n%s\n%[3]s", signature, clauses.String(), delimiter, body)
}

// formatPlannerSettings switches between the normal planner and index lookups only. The latter makes a cached plan
// independent of the statistics of delta tables, whose size varies with every batch.
func formatPlannerSettings(isNormal bool) map[string]string {
	value := map[bool]string{true: "on", false: "off"}[isNormal]
	return map[string]string{"enable_seqscan": value, "enable_bitmapscan": value, "enable_hashjoin": value, "enable_mergejoin": value}
}

func formatPerform(settings map[string]string) string {
	return "perform" + strings.TrimPrefix(sqltext.FormatSetConfig(settings), "select") + ";"
}

// formatViewArray returns the positions of views among the materialized views.
func (c *compiler) formatViewArray(views []*viewPlan) string {
	return "'{" + joinList(mapSlice(views, func(view *viewPlan) string { return fmt.Sprint(slices.Index(c.views, view)) })...) + "}'::integer[]"
}

// rethrowTransient starts an exception handler. It passes on the errors that do not depend on the data.
const rethrowTransient = `exception when others or assert_failure then
if left(sqlstate, 2) in ('08', '25', '40', '53', '55', '57', '58', 'XX') or sqlstate = '` + sqlprogram.ImageMismatchCode + `' then raise; end if;`

// formatRefresh returns the function that recomputes the selected stale views, and returns those that are still stale,
// which includes any that could only be computed unstaged. A stage can fail on a row that the whole query discards.
func (c *compiler) formatRefresh() string {
	var body strings.Builder
	for i, view := range c.views {
		// EXECUTE plans for the tables' present size.
		formatRewrite := func(r *relation, sql string, hasKey bool) string {
			return fmt.Sprintf("delete from %s;\nexecute %s;\n", quoteName(r.getTableName()), quoteLiteral(r.formatInsert(sql, hasKey)))
		}
		staged := mapSlice(view.stages, func(r *relation) string { return formatRewrite(r, r.querySQL, true) })
		result := view.stages[len(view.stages)-1]
		fmt.Fprintf(&body, `if %d = any ("$stale") and %[1]d = any ("$selected") then
begin
%sif not "$stale" && %s then "$stale" := array_remove("$stale", %[1]d); end if;
%[4]s
begin
%s%[4]s
raise using errcode = sqlstate, message = sqlerrm, table = %[6]s;
end;
end;
end if;
`, i, strings.Join(staged, ""), c.formatViewArray(view.upstream), rethrowTransient, formatRewrite(result, c.program.Views[view.viewIndex].Query, false), quoteLiteral(result.name))
	}
	return formatFunction(`"$refresh"("$stale" integer[], "$selected" integer[]) returns integer[]`, formatPlannerSettings(true), "begin\n"+body.String()+"return \"$stale\";\nend")
}

// minBulkImageCount is the number of images of one source from which a batch may be recomputed instead of propagated.
const minBulkImageCount = 10000

// formatMaintain returns the entry point. Unless "$is_last", it only queues its images. The code of a new image is its source's
// index, and that of an old image is -1 minus that.
func (c *compiler) formatMaintain(mirrors []*relation) string {
	var inspect strings.Builder
	for source, r := range mirrors {
		readers := filterSlice(c.views, func(view *viewPlan) bool {
			return slices.ContainsFunc(view.stages, func(stage *relation) bool { _, ok := stage.effects[source]; return ok })
		})
		fmt.Fprintf(&inspect, `if %s then
"$affected" := "$affected" || %s;
if "$is_queued" or cardinality("$codes") >= %d then
if (select count(*) from (%s) i) >= greatest(%[3]d, (select reltuples from pg_class where oid = %[5]s::regclass)) then "$stale" := "$stale" || %[2]s; end if;
end if;
end if;
`, formatIsPresent(source), c.formatViewArray(readers), minBulkImageCount, formatImages(source), quoteLiteral(quoteName(r.getTableName())))
	}
	settings := sqlprogram.Generation{Program: c.program}.GetSettings()
	delete(settings, "check_function_bodies")
	settings["enable_seqscan"], settings["enable_bitmapscan"], settings["plan_cache_mode"] = "off", "off", "force_generic_plan"
	const propagate = `perform "$propagate"("$codes", "$images", "$present", "$is_queued", `
	return formatFunction(`"$maintain"("$codes" integer[], "$images" text[], "$is_last" boolean, "$recomputes_all" boolean,
out "$fallback" text, out "$view" text, out "$sqlstate" text, out "$message" text)`, settings, `declare
"$all" constant integer[] := `+c.formatViewArray(c.views)+`;
"$affected" integer[] := '{}';
"$present" integer[] := coalesce("$codes", '{}');
"$stale" integer[];
"$first" integer[] := '{}';
"$is_queued" boolean;
"$is_failing" boolean := false;
begin
if not "$is_last" then
insert into "$queue" (code, image) select * from unnest("$codes", "$images");
return;
end if;
lock table "$state" in share update exclusive mode;
select stale, failed_view, s.sqlstate, message, exists (select from "$queue" where `+currentBatch+`)
into "$stale", "$view", "$sqlstate", "$message", "$is_queued" from "$state" s;
if "$is_queued" then "$present" := "$present" || array(select distinct code from "$queue" where `+currentBatch+`); end if;
if "$recomputes_all" then "$affected" := "$all"; "$stale" := "$all"; elsif "$present" = '{}' then return; end if;
`+inspect.String()+`if "$view" is null then
begin
`+propagate+`"$stale");
if "$stale" && "$affected" then
"$stale" := "$refresh"("$stale", "$affected");
update "$state" set stale = array(select distinct unnest("$stale"));
end if;
`+analyzeGrownTables+`
return;
`+rethrowTransient+`
"$fallback" := sqlerrm;
select stale into "$stale" from "$state";
end;
end if;
begin
`+propagate+`"$all");
exception when unique_violation then raise using errcode = '`+sqlprogram.ImageMismatchCode+`', message = sqlerrm;
end;
"$stale" := array(select distinct unnest("$stale" || "$affected"));
begin
`+c.formatFailureCheck()+`if not "$is_failing" then
"$stale" := "$refresh"("$refresh"("$stale", "$first"), array(select unnest("$all") except select unnest("$first")));
select null, null, null into "$view", "$sqlstate", "$message";
end if;
`+rethrowTransient+`
get stacked diagnostics "$view" = table_name, "$sqlstate" = returned_sqlstate, "$message" = message_text;
end;
update "$state" set stale = "$stale", failed_view = "$view", sqlstate = "$sqlstate", message = "$message";
end`)
}

// analyzeGrownTables replaces the cached plans of a table that has doubled, which autovacuum may take minutes to notice. It
// runs after a large batch, and otherwise in one transaction of 256 on average.
const analyzeGrownTables = `if "$is_queued" or cardinality("$codes") >= 256 or hashint8(txid_current()) % 256 = 0 then perform "$analyze"(); end if;`

func formatAnalyze(relations []*relation) string {
	tables := mapSlice(relations, func(r *relation) string { return quoteLiteral(quoteName(r.getTableName())) })
	return formatFunction(`"$analyze"() returns void`, nil, `declare "$table" regclass;
begin
for "$table" in select oid from pg_class where oid = any (array[`+joinList(tables...)+`]::regclass[])
and pg_relation_size(oid) / current_setting('block_size')::integer > 2 * relpages::bigint + 4 loop
execute format('analyze (skip_locked) %s', "$table");
end loop;
end`)
}

// formatFailureCheck finds out, without writing, whether the view that failed still does: either the change misses it, or its
// query raises an error. If it may be cured, it goes first, so that the others are not recomputed while it still fails.
func (c *compiler) formatFailureCheck() string {
	var sql strings.Builder
	for i, plan := range c.views {
		view := c.program.Views[plan.viewIndex]
		// Class 23 is a unique index's error, which the query alone does not raise.
		fmt.Fprintf(&sql, `if "$view" = %s then
"$is_failing" := %d <> all ("$affected");
"$first" := %s;
if not "$is_failing" and not "$recomputes_all" and left("$sqlstate", 2) <> '23' and not "$stale" && %s then
begin
%s
execute %s;
%s
raise using errcode = sqlstate, message = sqlerrm, table = %[1]s;
end;
end if;
end if;
`, quoteLiteral(view.Name), i, c.formatViewArray(append(slices.Clone(plan.upstream), plan)), c.formatViewArray(plan.upstream),
			formatPerform(formatPlannerSettings(true)), quoteLiteral(`select count("$row".*) from (`+view.Query+`) "$row"`), rethrowTransient)
	}
	return sql.String()
}
