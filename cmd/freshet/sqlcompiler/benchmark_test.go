package sqlcompiler_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/sqlprogram"
)

// readServerCPU returns the CPU time of the read database's backend, or 0 without Linux's /proc.
func readServerCPU(f *fixture) (cpu time.Duration) {
	statistics, _ := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", f.readDB.PgConn().PID()))
	_, _ = fmt.Sscan(string(statistics), &cpu)
	return cpu
}

// readBlockCount returns the read database's buffer accesses. Unlike times, they do not depend on the machine's load.
func readBlockCount(f *fixture) (count float64) {
	f.execute(f.readDB, "select pg_stat_force_next_flush()")
	require.NoError(f.t, f.readDB.QueryRow(f.ctx, "select blks_hit + blks_read from pg_stat_database where datname = current_database()").Scan(&count))
	return count
}

// measureBuild prints the CPU time of the backend, which has no parallel workers meanwhile.
func measureBuild(f *fixture, name string, build func()) {
	f.execute(f.readDB, "set max_parallel_workers = 0")
	start, startCPU := time.Now(), readServerCPU(f)
	build()
	fmt.Printf("%s: %s, and %s of server CPU\n", name, time.Since(start), readServerCPU(f)-startCPU)
}

const orderViews = `
	create materialized view revenue as select category, day, sum(quantity * price) as revenue
		from lines join orders o on o.id = order_id join products p on p.id = product_id group by category, day;
	create materialized view order_lines as select order_id, number, c.name as customer, p.name as product, quantity, price
		from lines join orders o on o.id = order_id join customers c on c.id = customer_id join products p on p.id = product_id`

// BenchmarkOrders measures the read database's transaction, without waiting for its WAL flush, for orders of three lines. One
// transaction in fifty renames a customer, and one in a thousand moves a product. FRESHET_SQLVIEW_ORDERS is the initial order count.
func BenchmarkOrders(b *testing.B) {
	orderCount := getIntegerVariable(b, "FRESHET_SQLVIEW_ORDERS", 100_000)
	f := newFixture(b, fmt.Sprintf(`
		create table customers (id integer primary key, name text);
		create table lines (order_id integer, number integer, product_id integer, quantity integer, price numeric(10,2), primary key (order_id, number));
		create table orders (id integer primary key, customer_id integer, day date);
		create table products (id integer primary key, name text, category integer);
		insert into customers select i, 'customer' || i || '/0' from generate_series(0, 9999) i;
		insert into products select i, 'product' || i, i %% 20 from generate_series(0, 999) i;
		insert into orders select i, i %% 10000, date '2026-01-01' + (i * 365::bigint / %d)::integer from generate_series(0, %[1]d - 1) i;
		insert into lines select id, n, abs(hashint4(id * 3 + n)) %% 1000, n, 9.99 from orders, generate_series(1, 3) n`, orderCount))
	program, err := f.compile(orderViews)
	require.NoError(b, err)
	measureBuild(f, "Load", func() { require.Zero(b, f.installProgram(program)) })
	measureBuild(f, "COPY and CREATE MATERIALIZED VIEW", func() {
		f.execute(f.readDB, "begin; create schema other; set local search_path = other")
		for _, source := range program.Sources {
			var rows bytes.Buffer
			f.execute(f.readDB, fmt.Sprintf("create table %s (like generation.%q)", source.Table, source.Mirror))
			_, err := f.writeDB.PgConn().CopyTo(f.ctx, &rows, "copy "+source.Table+" to stdout")
			require.NoError(b, err)
			_, err = f.readDB.PgConn().CopyFrom(f.ctx, &rows, "copy "+source.Table+" from stdin")
			require.NoError(b, err)
		}
		f.execute(f.readDB, "analyze customers, lines, orders, products;"+orderViews+
			"; create unique index on revenue (category, day); create unique index on order_lines (order_id, number); rollback")
	})

	const customers, lines, orders, products = 0, 1, 2, 3
	random := rand.New(rand.NewPCG(1, 2))
	renameCounts, moveCounts := map[int]int{}, map[int]int{}
	addTransaction := func(images []sqlprogram.Images, isMixed bool) {
		addUpdate := func(source int, counts map[int]int, id int, formatRow func(id, version int) string) {
			images[source].Old = append(images[source].Old, formatRow(id, counts[id]))
			counts[id]++
			images[source].New = append(images[source].New, formatRow(id, counts[id]))
		}
		images[orders].New = append(images[orders].New, fmt.Sprintf("(%d,%d,2027-01-01)", orderCount, random.IntN(10000)))
		for number := range 3 {
			images[lines].New = append(images[lines].New, fmt.Sprintf("(%d,%d,%d,2,9.99)", orderCount, number, random.IntN(1000)))
		}
		if orderCount++; isMixed && orderCount%50 == 0 {
			addUpdate(customers, renameCounts, random.IntN(10000), func(id, version int) string { return fmt.Sprintf("(%d,customer%[1]d/%d)", id, version) })
		}
		if isMixed && orderCount%1000 == 0 {
			addUpdate(products, moveCounts, random.IntN(1000), func(id, version int) string { return fmt.Sprintf("(%d,product%[1]d,%d)", id, (id+version)%20) })
		}
	}
	for _, batchSize := range []int{1, 1000} {
		for _, isMixed := range []bool{false, true} {
			b.Run(fmt.Sprintf("batch=%d/mixed=%t", batchSize, isMixed), func(b *testing.B) {
				startBlockCount, startCPU := readBlockCount(f), readServerCPU(f)
				for b.Loop() {
					images := []sqlprogram.Images{{Source: customers}, {Source: lines}, {Source: orders}, {Source: products}}
					for range batchSize {
						addTransaction(images, isMixed)
					}
					result, err := f.generation.Maintain(b.Context(), f.readDB, images)
					require.NoError(b, err)
					require.Zero(b, result)
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*batchSize), "µs/order")
				b.ReportMetric(float64((readServerCPU(f)-startCPU).Microseconds())/float64(b.N*batchSize), "server-CPU-µs/order")
				b.ReportMetric((readBlockCount(f)-startBlockCount)/float64(b.N*batchSize), "blocks/order")
			})
		}
	}
	require.Equal(b, map[string]sqlprogram.Status{"revenue": sqlprogram.StatusEqual, "order_lines": sqlprogram.StatusEqual}, f.verify())
}
