package sqlcompiler_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/sqlprogram"
)

const shopTables = `
	create table regions (id integer primary key, name text);
	create table customers (id integer primary key, region_id integer, name text, code varchar(10));
	create table orders (id integer primary key, customer_id integer, status text, placed timestamptz, code varchar(10), note text);
	create table lines (order_id integer, quantity integer, price numeric);`

// formatShopRows has five orders for a customer and two lines for an order, but only two regions and two statuses.
func formatShopRows(firstCustomer, lastCustomer int) string {
	return fmt.Sprintf(`
		insert into regions values (0, 'north'), (1, 'south');
		insert into customers select i, i %% 2, 'name ' || i, 'c' || i from generate_series(%d, %d) i;
		insert into orders select i, (i + 4) / 5, 'status ' || i %% 2, timestamptz '2020-01-01' + i * interval '7 hours', 'c' || (i + 4) / 5, 'note ' || i
			from generate_series(5 * %[1]d - 4, 5 * %[2]d) i;
		insert into lines select (i + 1) / 2, i %% 7, (i %% 11) * 0.25 from generate_series(10 * %[1]d - 9, 10 * %[2]d) i`, firstCustomer, lastCustomer)
}

// incrementalShapes has the shapes of promise 4.
var incrementalShapes = map[string]string{
	"inner_join":      `select o.id, c.name, l.price from orders o join customers c on c.id = o.customer_id join lines l on l.order_id = o.id`,
	"self_join":       `select a.id, b.id as other from orders a join orders b using (customer_id) where a.id < b.id`,
	"text_join":       `select o.id, c.name from orders o join customers c using (code)`,
	"expression_join": `select o.id, c.name from orders o join customers c on upper(o.code) = upper(c.code)`,
	"left_join":       `select o.id, c.name, l.price from orders o left join customers c on c.id = o.customer_id left join lines l on l.order_id = o.id`,
	"large_left_join": `select r.name, count(c.id) from regions r left join customers c on c.region_id = r.id group by r.id`,
	"calendar":        `select g, count(o.id) from generate_series(1, 4) g left join orders o on o.customer_id = g group by g`,
	"full_join":       `select code, o.id, c.name from orders o full join customers c using (code)`,
	"semi_join":       `select id from orders where id in (select order_id from lines where quantity > 3)`,
	"anti_join":       `select id from orders o where not exists (select * from lines where order_id = o.id and quantity > 3)`,
	"lateral_join":    `select c.name, o.id from customers c left join lateral (select id from orders where customer_id = c.id order by id desc limit 2) o on true`,
	"large_sum":       `select status, count(*), sum(quantity * price), avg(quantity) from orders join lines on order_id = id group by status`,
	"total":           `select count(price), sum(price) filter (where quantity > 2) from lines`,
	"large_extrema":   `select status, min(placed), max(note), count(*) from orders group by status`,
	"total_extrema":   `select max(id), min(note) from orders`,
	"json_aggregate":  `select c.*, jsonb_agg(to_jsonb(o) order by o.id) from customers c left join orders o on o.customer_id = c.id group by c.id`,
	"rollup":          `select status, customer_id % 3 as class, count(*), grouping(customer_id % 3) from orders group by status, rollup (customer_id % 3)`,
	"distinct_rows":   `select distinct status from orders`,
	"distinct_on":     `select distinct on (customer_id) customer_id, id from orders order by customer_id, id desc`,
	"set_operations":  `(select id from customers except select customer_id from orders) union (select order_id from lines intersect all select id from orders)`,
	"windows":         `select o.id, rank() over (partition by c.name order by o.id), count(*) over (partition by o.placed::date) from orders o join customers c on c.id = o.customer_id`,
	"correlated":      `select name, (select sum(price) from orders o join lines on order_id = o.id where customer_id = c.id) from customers c`,
	"shared_cte":      `with t as (select order_id, sum(price) as total from lines group by 1) select a.order_id, b.total from t a join t b on b.order_id = a.order_id + 1`,
}

// otherShapes recompute a whole stage for some change, or have unusual syntax.
var otherShapes = map[string]string{
	"top":             `select id, note from orders order by placed desc, id limit 3`,
	"not_in":          `select id from customers where id not in (select customer_id from orders)`,
	"above_average":   `select order_id from lines where price > (select avg(price) from lines)`,
	"inequality":      `select c.id, count(*) from customers c join orders o on o.id < c.id group by c.id`,
	"global_window":   `select id, sum(id) over (order by id) from orders`,
	"recursive_cte":   `with recursive t (id) as (select 7 union select customer_id from orders join t using (id)) select * from t`,
	"sorted_input":    `select customer_id, array_agg(id) from (select * from orders order by customer_id, id desc) o group by 1`,
	"array_subquery":  `select array(select id from customers order by id desc)`,
	"join_alias":      `select j.name, j.status from (orders join customers using (code)) j`,
	"outer_aggregate": `select (select max(o.id)) from orders o`,
	"anonymous_rows":  `select jsonb_agg(t order by t.id) from customers c, lateral (select c.id, c.name) t join regions r on r.id = 0`,
	"sorted_total":    `select 1 as one from orders order by count(*)`,
	"no_columns":      `select from orders`,
	"whole_rows":      `select l, to_jsonb(l) from lines l`,
	"column_aliases":  `select x.a, x.c from orders x (a, b, c) join customers y (b) using (b)`,
	"hidden_table":    `with orders as (select * from orders where id < 5) select id from orders`,
	"special_names":   `select "$x".id as "it's $body$ ""q""", '$body$ %s \' as "%d" from orders "$x" left join customers "a b" on "a b".id = customer_id`,
	"constants":       `values (1, 'a'), (2, null)`,
}

var shopChanges = []string{
	`insert into orders values (-1, 2, 'status 1', '2019-01-01', 'c2', 'a note'); insert into lines values (-1, 5, 1.125), (-1, 5, 1.125)`,
	`update customers set name = 'renamed', code = null where id = 2`,
	`insert into customers values (-1, 1, 'new', 'c2'); update orders set customer_id = null, id = -2 where id = 3`,
	`delete from lines where order_id in (-1, 4); delete from orders where id = -1; delete from customers where id = 3`,
}

func installShapes(f *fixture, shapes map[string]string) {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		pairs = append(pairs, name, shapes[name])
	}
	f.installQueries(pairs...)
}

func TestShapesEqualTheirQueries(t *testing.T) {
	f := newFixture(t, shopTables+formatShopRows(1, 8))
	shapes := maps.Clone(incrementalShapes)
	maps.Copy(shapes, otherShapes)
	installShapes(f, shapes)
	for name := range incrementalShapes {
		for table, effect := range f.getEffects(name) {
			assert.NotEqual(t, sqlprogram.ScopeEverything, effect.Scope, "view %s, table %s: %s", name, table, effect.Reason)
		}
	}
	assert.Equal(t, sqlprogram.ScopeEverything, f.getEffects("global_window")["orders"].Scope)
	assert.Equal(t, sqlprogram.ScopeRows, f.getEffects("not_in")["customers"].Scope)
	f.checkViews("the load")
	for _, change := range append(shopChanges, "delete from orders", "delete from lines; delete from customers") {
		f.checkChange(change)
	}
	for name, status := range f.verify() {
		assert.Equal(t, sqlprogram.StatusEqual, status, name)
	}
}

// countRowsRead returns, for each table, how many rows and index entries the maintenance of changes reads.
func countRowsRead(f *fixture, changes ...string) map[string]int {
	t := f.t
	counts := map[string]int{}
	f.runInTransaction(func(tx pgx.Tx) error {
		addCounts := func(sign int) {
			rows, _ := tx.Query(f.ctx, `
				select coalesce(t.relname, c.relname), pg_stat_get_xact_tuples_returned(c.oid)
				from pg_class c left join pg_index on indexrelid = c.oid left join pg_class t on t.oid = indrelid
				where c.relnamespace = 'generation'::regnamespace`)
			var table string
			var count int
			_, err := pgx.ForEachRow(rows, []any{&table, &count}, func() error { counts[table] += sign * count; return nil })
			require.NoError(t, err)
		}
		addCounts(-1)
		for _, change := range changes {
			f.execute(f.writeDB, change)
			result, err := f.generation.Maintain(f.ctx, tx, f.takeImages())
			require.NoError(t, err)
			require.Empty(t, result.Fallback)
		}
		addCounts(1)
		return nil
	})
	return counts
}

func TestWorkIsIndependentOfTableSize(t *testing.T) {
	f := newFixture(t, shopTables+formatShopRows(1, 50))
	installShapes(f, incrementalShapes)
	measure := func() map[string]int {
		counts := countRowsRead(f, shopChanges...)
		f.checkViews("all changes")
		return counts
	}
	reload := func(schemaSQL string) {
		f.resetSchemas(schemaSQL)
		require.Zero(t, f.installProgram(f.generation.Program))
	}
	small := measure()
	require.NotEmpty(t, small)
	reload(shopTables + formatShopRows(1, 500))
	large := measure()

	// The plans are cached while the tables are empty or nearly so, and there is no time for autovacuum.
	reload(shopTables)
	for _, change := range []string{formatShopRows(10, 10), "delete from lines; delete from orders; delete from customers; delete from regions", formatShopRows(1, 300)} {
		require.Zero(t, f.applyChange(change))
	}
	for name, counts := range map[string]map[string]int{"loaded": large, "grown": measure()} {
		for table, count := range counts {
			assert.LessOrEqual(t, count, small[table]*3/2+10, "rows read from %s, %s", table, name)
		}
	}
}

func TestFailingViewIsNotRecomputedNeedlessly(t *testing.T) {
	f := newFixture(t, "create table t (divisor integer); create table u (id integer); insert into t select generate_series(1, 1000)")
	f.installQueries("ratios", "select 12 / divisor as ratio from t", "others", "table u")
	require.NotNil(t, f.applyChange("insert into t values (0)").Failure)
	require.Zero(t, countRowsRead(f, "insert into u values (1)")["public.t$rows"])
	require.Zero(t, countRowsRead(f, "insert into t values (5)")["ratios$rows"])
	f.checkChange("delete from t where divisor = 0")
}

func TestHotRowsDoNotGrowTheirTables(t *testing.T) {
	f := newFixture(t, "create table t (n integer)")
	f.installQueries("total", "select count(*), sum(n) from t")
	for range 600 {
		require.Zero(t, f.applyChange("insert into t values (1)"))
	}
	f.checkViews("the inserts")
	require.Equal(t, []string{"8192"}, f.queryStrings(f.readDB, `
		select distinct pg_relation_size(oid)::text from pg_class where relkind = 'r' and relname like 'total%$rows' and relnamespace = 'generation'::regnamespace`))
}
