package main

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"strconv"

	"golang.org/x/sync/errgroup"
)

const (
	// viewSchema holds every contestant's views, and is the name of Freshet's projection.
	viewSchema = "bench"

	customerCount = 10_000
	productCount  = 1000
	categoryCount = 20
	linesPerOrder = 3
)

var (
	//go:embed sql/tables.sql
	tablesSQL string
	//go:embed sql/seed.sql
	seedSQL string

	orderTables = []string{"order_lines", "orders", "customers", "products", "categories"}
)

// view is a SELECT that the contestants keep current. Each gives it a unique index on key.
type view struct{ name, columns, key, query string }

var (
	orderDetails = view{
		name: "order_details", key: "order_id, line_number",
		columns: "order_id, line_number, order_date, customer_id, customer_name, product_id, product_name, quantity, unit_price",
		query: `select l.order_id, l.line_number, o.order_date, o.customer_id, c.name as customer_name, l.product_id,
				p.name as product_name, l.quantity, l.unit_price
			from order_lines l join orders o on o.order_id = l.order_id join customers c on c.customer_id = o.customer_id
				join products p on p.product_id = l.product_id`,
	}
	dailyRevenue = view{
		name: "daily_revenue", key: "category, order_date", columns: "category, order_date, line_count, revenue",
		query: `select g.name as category, o.order_date, count(*) as line_count, sum(l.quantity * l.unit_price) as revenue
			from order_lines l join orders o on o.order_id = l.order_id join products p on p.product_id = l.product_id
				join categories g on g.category_id = p.category_id
			group by g.name, o.order_date`,
	}
)

func (v view) getQualifiedName() string { return viewSchema + "." + v.name }

// formatDDL returns the statements that store v as a relation of that kind and name, and index it.
func (v view) formatDDL(kind, name string) string {
	return fmt.Sprintf("create %s %s as %s;\ncreate unique index on %[2]s (%[4]s);\n", kind, name, v.query, v.key)
}

// verifyRows compares the rows of v in viewsDB with those of its SELECT in writeDB, by count and an unordered checksum.
// It does not wait, so it also detects a measure that stopped timing too early.
func (v view) verifyRows(ctx context.Context, writeDB, viewsDB string) error {
	const digestSQL = `select format('%%s rows with checksum %%s', count(*), sum(hashtextextended(row(%s)::text, 0))) from %s as v`
	var expected, actual string
	var group errgroup.Group
	group.Go(func() error {
		return queryRow(ctx, writeDB, fmt.Sprintf(digestSQL, v.columns, "("+v.query+")"), &expected)
	})
	group.Go(func() error {
		return queryRow(ctx, viewsDB, fmt.Sprintf(digestSQL, v.columns, v.getQualifiedName()), &actual)
	})
	if err := group.Wait(); err != nil || actual == expected {
		return err
	}
	return fmt.Errorf("the view %s has %s, but its SELECT returns %s", v.name, actual, expected)
}

// dataSet is the initial content of the write database, and the views over it.
type dataSet struct {
	template   string // the name of the database that each trial clones
	orderCount int    // 0 for pgbench's tables
	views      []view
	loadTables func(ctx context.Context, url string) error
}

func newOrderDataSet(orderCount int) dataSet {
	return dataSet{
		template: fmt.Sprintf("orders_%d", orderCount), orderCount: orderCount, views: []view{orderDetails, dailyRevenue},
		loadTables: func(ctx context.Context, url string) error {
			return queryRow(ctx, url, tablesSQL+fmt.Sprintf(seedSQL, orderCount, customerCount, productCount, categoryCount, linesPerOrder))
		},
	}
}

// newPgbenchDataSet has views that capture all three rows that pgbench's transaction updates.
func newPgbenchDataSet(scale int) dataSet {
	return dataSet{
		template: "pgbench",
		views: []view{
			{name: "account_totals", key: "bid", columns: "bid, balance", query: "select bid, sum(abalance) as balance from pgbench_accounts group by bid"},
			{name: "teller_balances", key: "tid", columns: "tid, tbalance, bbalance", query: "select tid, tbalance, bbalance from pgbench_tellers join pgbench_branches using (bid)"},
		},
		loadTables: func(ctx context.Context, url string) error {
			return runCommand(exec.CommandContext(ctx, "pgbench", "--initialize", "--init-steps=dtGp", "--scale", strconv.Itoa(scale), url))
		},
	}
}

// createTemplate loads d into its template database, unless that exists. A failed load leaves no template.
func (env *environment) createTemplate(ctx context.Context, d dataSet) error {
	var exists bool
	if err := queryRow(ctx, env.WriteDB, fmt.Sprintf(`select exists (select from pg_database where datname = '%s')`, d.template), &exists); err != nil || exists {
		return err
	}
	logProgress("  loading %s", d.template)
	if err := env.resetState(ctx, emptyTemplate); err != nil {
		return err
	}
	if err := d.loadTables(ctx, env.WriteDB); err != nil {
		return err
	}
	return cmp.Or(queryRow(ctx, env.WriteDB, "vacuum freeze analyze"),
		runAdminStatements(ctx, env.WriteDB, func(database string) []string { return []string{formatCloneSQL(d.template, database)} }))
}
