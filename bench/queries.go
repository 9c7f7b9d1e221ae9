package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// filters lists the values of each filter, from common to rare. No order has all four colors, although each is common.
var filters = [][]string{
	{"customerId=customer-0", "customerId=customer-20", "customerId=customer-49000"},
	{"status=delivered", "status=shipped", "status=placed", "status=paid"},
	{"country=United+Kingdom", "country=" + uncommonCountry, "country=" + rareCountry},
	{"sku=SKU-0000", "sku=SKU-0010", "sku=SKU-3999"},
	{"q=red", "q=red+ceramic+mug", "q=" + uncommonWord, "q=" + rareWord, "q=red+blue+green+white"},
}

type queryGroup struct {
	name  string
	paths []string
}

// buildQueryGroups returns every combination of filters and values: on the first page, on a deep page, within a week,
// and with the maximum page size.
func buildQueryGroups() []queryGroup {
	combinations := []string{"/v1/orders?"}
	for _, values := range filters {
		for _, others := range combinations {
			for _, value := range values {
				combinations = append(combinations, others+value+"&")
			}
		}
	}
	buildGroup := func(name string, searches bool, pages ...string) queryGroup {
		g := queryGroup{name: name}
		for _, combination := range combinations {
			for _, page := range pages {
				if strings.Contains(combination, "q=") == searches {
					g.paths = append(g.paths, combination+page)
				}
			}
		}
		return g
	}
	pages := []string{"", "cursor=" + base64.RawURLEncoding.EncodeToString([]byte("2026-01-08T00:00:00Z order")), "from=2026-01-10&to=2026-01-17"}
	return []queryGroup{
		{"lookups and reports", []string{
			formatOrderPath("order-1-77"), "/v1/customers/customer-0", "/v1/reports/daily-sales", "/v1/reports/top-products", "/v1/reports/top-customers",
		}},
		buildGroup("lists", false, pages...),
		buildGroup("searches", true, pages...),
		buildGroup("lists of 500", false, "limit=500"),
		buildGroup("searches of 500", true, "limit=500"),
	}
}

// writeModelQueries pairs API queries with the SQL that a read replica of the write database would need for them.
var writeModelQueries = []struct{ name, path, sql string }{
	{"daily-sales", "/v1/reports/daily-sales?currency=GBP", `select placed_at::date, count(distinct id), sum(quantity * "unitPrice") ` + soldLines + ` group by 1 order by 1`},
	{"top-products", "/v1/reports/top-products?currency=GBP", `select sku, sum(quantity), sum(quantity * "unitPrice") ` + soldLines + ` group by 1 order by 3 desc limit 50`},
	{"top-customers", "/v1/reports/top-customers?currency=GBP", `select customer_id, count(distinct id), sum(quantity * "unitPrice") ` + soldLines + ` group by 1 order by 3 desc limit 50`},
	{"search for a common word", "/v1/orders?q=red", `select id from orders where lines::text ilike '%red %' order by placed_at desc limit 50`},
	{"search for a rare word", "/v1/orders?q=" + rareWord, `select id from orders where lines::text ilike '%` + rareWord + `%' order by placed_at desc limit 50`},
}

const soldLines = `from orders, json_to_recordset(lines) as line (sku text, quantity bigint, "unitPrice" bigint)
	where currency = 'GBP' and status not in ('cancelled', 'deleted')`

// queryTimes has the milliseconds of a group's requests, and the median of its slowest query.
type queryTimes struct{ p50, p99, slowest float64 }

// measurePaths requests all paths sequentially, in several passes. The first pass warms the cache and is not counted.
func (t *trial) measurePaths(paths ...string) (queryTimes, error) {
	const minPasses, minRequests = 3, 1000
	times := make([][]float64, len(paths))
	for pass := range 1 + max(minPasses, minRequests/len(paths)) {
		for i, path := range paths {
			sent := time.Now()
			if err := callAPI(t.client.queries, path, nil, nil); err != nil {
				return queryTimes{}, err
			}
			if pass > 0 {
				times[i] = append(times[i], toMilliseconds(time.Since(sent)))
			}
		}
	}
	medians := make([]float64, len(paths))
	for i := range paths {
		medians[i] = computeQuantile(times[i], 0.5)
	}
	all, slowest := slices.Concat(times...), slices.Max(medians)
	logProgress("  slowest: %s ms for %s", formatNumber(slowest), paths[slices.Index(medians, slowest)])
	return queryTimes{p50: computeQuantile(all, 0.5), p99: computeQuantile(all, 0.99), slowest: slowest}, nil
}

// measureQueries stores each group's times at the first size in baseline, and compares later sizes with them.
func (t *trial) measureQueries(ctx context.Context, s *sample, size int, baseline map[string]queryTimes) error {
	for _, group := range buildQueryGroups() {
		elapsed, err := t.measurePaths(group.paths...)
		if err != nil {
			return err
		}
		s.addMetric(elapsed.p50, "%s in %s: p50 ms", group.name, formatThousands(size))
		s.addMetric(elapsed.p99, "%s in %s: p99 ms", group.name, formatThousands(size))
		s.addMetric(elapsed.slowest, "%s in %s: the slowest query's ms", group.name, formatThousands(size))
		if before, ok := baseline[group.name]; ok {
			s.addMetric(elapsed.p50/before.p50, "%s in %s: p50 ÷ that in %s", group.name, formatThousands(size), formatThousands(t.Sizes[0]))
			s.addMetric(elapsed.p99/before.p99, "%s in %s: p99 ÷ that in %s", group.name, formatThousands(size), formatThousands(t.Sizes[0]))
		} else {
			baseline[group.name] = elapsed
		}
	}

	writeDB, err := pgx.Connect(ctx, t.env.WriteDB)
	if err != nil {
		return err
	}
	defer writeDB.Close(ctx)
	// A replica that served order lists would have this index.
	if _, err := writeDB.Exec(ctx, `create index if not exists orders_by_time on orders (placed_at)`); err != nil {
		return err
	}
	for _, query := range writeModelQueries {
		elapsed, err := t.measurePaths(query.path)
		if err != nil {
			return err
		}
		var times []float64
		for range 3 {
			startedAt := time.Now()
			if _, err := writeDB.Exec(ctx, query.sql); err != nil {
				return err
			}
			times = append(times, toMilliseconds(time.Since(startedAt)))
		}
		s.addMetric(computeQuantile(times, 0.5), "%s in %s: ms from the write database", query.name, formatThousands(size))
		s.addMetric(elapsed.p50, "%s in %s: ms from the query API", query.name, formatThousands(size))
	}
	return t.checkSearch(ctx, writeDB)
}

// checkSearch detects a search that is fast because it misses matches.
func (t *trial) checkSearch(ctx context.Context, writeDB *pgx.Conn) error {
	var page struct {
		Items []struct{} `json:"items"`
	}
	var expected int
	err := cmp.Or(callAPI(t.client.queries, "/v1/orders?limit=500&q="+rareWord, nil, &page),
		writeDB.QueryRow(ctx, `select least(count(*), 500) from orders where lines::text like '%`+rareWord+`%'`).Scan(&expected))
	if err == nil && len(page.Items) != expected {
		return fmt.Errorf("a search found %d orders, and must find %d", len(page.Items), expected)
	}
	return err
}
