package sqlcompiler_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/sqlprogram"
)

func TestImagesThatMissAChangeAreRejected(t *testing.T) {
	f := newFixture(t, `create table keyed (id integer primary key, n numeric); create table keyless (n numeric);
		insert into keyed values (1, 1.0); insert into keyless values (1.0)`)
	f.installQueries("v", "select n from keyed union all select n from keyless")
	for _, images := range []sqlprogram.Images{
		{Source: 0, Old: []string{"(2,1.0)"}},
		{Source: 0, Old: []string{"(1,1.00)"}},
		{Source: 0, New: []string{"(1,2)"}},
		{Source: 1, Old: []string{"(1.0)", "(1.0)"}},
	} {
		_, err := f.generation.Maintain(f.ctx, f.readDB, []sqlprogram.Images{images})
		assert.ErrorIs(t, err, sqlprogram.ErrImageMismatch, "%+v", images)
	}
	for _, images := range []sqlprogram.Images{
		{Source: 2},
		{Columns: []string{"id"}, New: []string{"(3)"}},
		{Columns: []string{"n", "id"}, New: []string{"(3)"}},
	} {
		_, err := f.generation.Maintain(f.ctx, f.readDB, []sqlprogram.Images{images})
		assert.Error(t, err, "%+v", images)
	}
	f.checkViews("the rejected images")
}

func TestChunksAreNettedTogether(t *testing.T) {
	f := newFixture(t, "create table t (id integer primary key, note text, at timestamptz); insert into t values (1, 'first')")
	f.installQueries("v", "select * from t")
	batch, result := &pgx.Batch{}, sqlprogram.Result{}
	require.NoError(t, f.generation.QueueImages(batch, []sqlprogram.Images{{Old: []string{"(1,first,)"}}}))
	// The old image precedes its new image, and comes from a session with another time zone and from a wider capture.
	require.NoError(t, f.generation.QueueImages(batch, []sqlprogram.Images{{
		Columns: []string{"extra", "at", "note", "id"}, Old: []string{`("a,"")b","2020-01-01 02:00:00+02","x,y",2)`},
	}}))
	require.NoError(t, f.generation.QueueMaintenance(batch, []sqlprogram.Images{{New: []string{`(2,"x,y","2020-01-01 00:00:00+00")`, "(1,second,)"}}}, &result))
	require.NoError(t, f.readDB.SendBatch(f.ctx, batch).Close())
	assert.Zero(t, result)
	assert.Equal(t, []string{"(1,second,)"}, f.readView("v"))
}

func TestBulkChangeAndInheritance(t *testing.T) {
	f := newFixture(t, "create table parent (id integer primary key); create table child () inherits (parent); insert into child values (1); insert into parent values (1)")
	f.installQueries("total", "select count(*), sum(id) from parent", "own", "select count(*) from only parent", "on_view", "select 1 from child")
	f.checkViews("the load")
	f.checkChange("insert into parent select generate_series(2, 12000)")
	f.checkChange("delete from only parent where id = 5")
}

func TestFailingViewKeepsLastGoodState(t *testing.T) {
	f := newFixture(t, "create table t (id integer primary key, divisor integer); create table u (id integer); insert into t values (1, 0)")
	f.queries = map[string]string{"ratios": "select id, 12 / divisor as ratio from t", "total": "select count(*) from t", "others": "select id from u"}
	result := f.install(fmt.Sprintf(`create materialized view total as %s; create materialized view ratios as %s;
		create unique index on ratios (ratio); create materialized view others as %s`, f.queries["total"], f.queries["ratios"], f.queries["others"]))
	require.Equal(t, &sqlprogram.ViewError{View: "ratios", SQLState: "22012", Message: "division by zero"}, result.Failure)
	f.checkChange("update t set divisor = 1; insert into t values (2, 2)")
	f.checkChange("update t set divisor = 3 - divisor") // swaps two unique values

	for change, code := range map[string]string{"insert into t values (3, 0)": "22012", "insert into t values (3, 1)": "23505"} {
		totals, others := f.readView("total"), f.readView("others")
		for _, sql := range []string{change, "insert into u values (1)", ""} {
			failure := f.applyChange(sql).Failure
			require.NotNil(t, failure, sql)
			assert.Equal(t, []string{"ratios", code}, []string{failure.View, failure.SQLState})
			assert.Equal(t, [][]string{totals, others}, [][]string{f.readView("total"), f.readView("others")})
		}
		failure, err := f.generation.ReadFailure(f.ctx, f.readDB)
		require.NoError(t, err)
		assert.Equal(t, "ratios", failure.View)
		f.checkChange("update t set divisor = 3 where id = 3")
		f.checkChange("delete from t where id = 3")
	}
}

func TestFailingStageFallsBackToUnstagedQuery(t *testing.T) {
	f := newFixture(t, "create table t (id integer primary key, divisor integer); insert into t values (1, 2)")
	const ratios = "select * from (select divisor, 12 / divisor as ratio from t) r where divisor <> 0"
	f.queries = map[string]string{"ratios": ratios, "total": "select sum(ratio) from (" + ratios + ") r"}
	require.Zero(t, f.install("create materialized view ratios as "+ratios+"; create materialized view total as select sum(ratio) from ratios"))
	assert.Equal(t, sqlprogram.Result{Fallback: "division by zero"}, f.applyChange("insert into t values (2, 0), (3, 3)"))
	f.checkViews("the stage failed")
	for _, change := range []string{"insert into t values (4, 4)", "delete from t where id = 2", "delete from t where id = 3"} {
		f.checkChange(change)
	}
	assert.Equal(t, []string{"{}"}, f.queryStrings(f.readDB, `select stale::text from generation."$state"`))
}

func TestVerifyAllowsOnlyOpenEvaluationOrder(t *testing.T) {
	f := newFixture(t, "create table t (id integer primary key, x float8, s text); insert into t values (1, 0.1, 'a'), (2, 0.2, 'b'), (3, 0.3, 'c')")
	f.installQueries("exact", "select id, s from t", "sums", "select count(*), sum(x), string_agg(s, ',') from t", "tie", "select id / 9 as rank, s from t order by 1 limit 1")
	// A row that moves in the mirror changes the evaluation order.
	f.execute(f.readDB, `update generation."public.t" set s = s where id = 1`)
	require.Equal(t, map[string]sqlprogram.Status{"exact": sqlprogram.StatusEqual, "sums": sqlprogram.StatusEquivalent, "tie": sqlprogram.StatusInconclusive}, f.verify())
	for _, edit := range [][2]string{
		{"exact", "s = 'z' where id = 1"},
		{"sums", "sum = 0.7"},
		{"sums", "string_agg = 'ab,,c'"},
		{"sums", "count = 4"},
		{"tie", "s = 'z'"},
		{"tie", "rank = 1"},
	} {
		result, err := f.generation.Recompute(f.ctx, f.readDB)
		require.NoError(t, err)
		require.Zero(t, result)
		f.execute(f.readDB, "update generation."+edit[0]+" set "+edit[1])
		expected := map[string]sqlprogram.Status{"exact": sqlprogram.StatusEqual, "sums": sqlprogram.StatusEqual, "tie": sqlprogram.StatusEqual}
		expected[edit[0]] = sqlprogram.StatusDifferent
		require.Equal(t, expected, f.verify(), edit[1])
	}
}

// edgeValues has literals for each built-in type, and for some derived ones.
var edgeValues = [][]string{
	{"boolean", "t", "f"},
	{"smallint", "-32768", "32767"},
	{"integer", "-2147483648", "2147483647"},
	{"bigint", "-9223372036854775808", "9223372036854775807"},
	{"numeric", "NaN", "-Infinity", "1e-300", "1e300", "1.500"},
	{"numeric(5,2)", "999.99", "0"},
	{"real", "-0", "NaN", "1e-45", "3.4028235e38", "0.1"},
	{"float8", "-0", "Infinity", "5e-324", "0.30000000000000004"},
	{"money", "-92233720368547758.08", "1.5"},
	{"text", "", " ", "NULL", "\\N", "a\"b\\c,(d)\t\r\n😀"},
	{"varchar(3)", "a  "},
	{"char(3)", "a", ""},
	{`"char"`, "", "a"},
	{"name", "a b"},
	{"bytea", "", `\x00ff5c`},
	{"date", "4713-01-01 BC", "infinity", "2020-02-03"},
	{"time", "24:00", "00:00:00.000001"},
	{"timetz", "12:00+15:59"},
	{"timestamp", "294276-12-31 23:59:59.999999", "-infinity"},
	{"timestamptz", "1800-01-01 00:00Z", "0001-01-01 00:00Z BC", "2020-02-03 04:05:06.789+05:45"},
	{"interval", "-1 year 2 days -00:00:00.000001", "-1 day -1 hour", "178000000 years"},
	{"uuid", "ffffffff-ffff-ffff-ffff-ffffffffffff"},
	{"json", `{"a": 1,  "a": 2}`, "null"},
	{"jsonb", `{"a": [1.00, "\""]}`, "null"},
	{"jsonpath", "$.a[*] ? (@ > 1)"},
	{"xml", "<a>b</a> c"},
	{"inet", "::ffff:1.2.3.4/100"},
	{"cidr", "10/8"},
	{"macaddr", "08:00:2b:01:02:03"},
	{"macaddr8", "08:00:2b:01:02:03:04:05"},
	{"bit(3)", "101"},
	{"varbit", "", "1"},
	{"tsvector", "a:1A 'b c'"},
	{"tsquery", "a & !b:*"},
	{"point", "(0.1,-0)"},
	{"line", "{1,2,3}"},
	{"lseg", "[(0,0),(1,1)]"},
	{"box", "(0,0),(1,1)"},
	{"path", "[(0,0),(1,1)]"},
	{"polygon", "((0,0),(1,1),(1,0))"},
	{"circle", "<(0,0),0.1>"},
	{"oid", "4294967295"},
	{"pg_lsn", "FFFFFFFF/0"},
	{"xid8", "1"},
	{"int4range", "empty", "(,5]"},
	{"tstzrange", "[2020-01-01 00:00Z,infinity)"},
	{"nummultirange", "{[1.0,2),[3,)}"},
	{"integer[]", "{}", "[2:3][0:0]={{1},{NULL}}"},
	{"text[]", `{"NULL",NULL,""}`},
	{"json[]", `{"{}"}`},
	{"public.money", "1.234"},
	{"pair", "(,)", `(1,"")`},
}

const unusualSettings = "set timezone = 'Asia/Kathmandu'; set datestyle = 'SQL, DMY'; set intervalstyle = sql_standard; set extra_float_digits = -3; set bytea_output = escape;"

// formatEdgeValues returns the DDL of table t, and statements that insert a row for each value.
func formatEdgeValues() (schema, inserts string) {
	schema = "create domain public.money as numeric; create type pair as (a integer, b text); create table t (id serial"
	for i, values := range edgeValues {
		schema += fmt.Sprintf(", c%d %s", i, values[0])
		for _, value := range values[1:] {
			inserts += fmt.Sprintf("insert into t (c%d) values ($v$%s$v$);", i, value)
		}
	}
	// This text is too large for a B-tree entry, even when compressed.
	inserts += "insert into t (c9) select string_agg(md5(i::text), '') from generate_series(1, 500) i;"
	return schema + ");", inserts
}

func TestEdgeValuesStayExact(t *testing.T) {
	schema, inserts := formatEdgeValues()
	f := newFixture(t, schema+inserts)
	f.installQueries("all_columns", "select * from t",
		"outer_join", "select a.*, b.id as other from t a left join t b on b.c9 = a.c9 and b.id <> a.id",
		"sums", "select sum(c1) a, sum(c2) b, sum(c3) c, sum(c4) d, avg(c3) e, avg(c5) f, count(c51) g, min(c9), max(c9), max(c15) h from t",
		"groups", "select c8, c9, c14, c23, c30, c32, c47, c51, count(*), max(id) from t group by 1, 2, 3, 4, 5, 6, 7, 8")
	f.checkViews("the load")
	for _, change := range []string{inserts, "update t set id = -id", "delete from t where id % 2 = 0", "delete from t where c4 is not null", "delete from t"} {
		f.execute(f.readDB, unusualSettings)
		require.Zero(t, f.applyChange("set timezone = 'America/St_Johns'; set bytea_output = escape;"+change+"; reset all"))
		f.execute(f.readDB, "reset all")
		f.checkViews(change)
	}
}
