package queries

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/order/orderview"
	"freshet.test/freshet/internal/postgres"
)

const (
	// The first window has scannedPerItem candidates for each item of the page.
	scannedPerItem = 5
	// At the match rate so far, a later window holds windowMargin times the missing matches, plus windowPadding.
	windowMargin, windowPadding = 2, 5
)

// searchOrders lists orders by SKU or words. It runs in a transaction, because a default gin_fuzzy_search_limit would
// drop matches.
func (q Queries) searchOrders(ctx context.Context, f OrderFilter, limit int) (found []OrderSummary, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err = postgres.RunAsReader(ctx, q.pool, func(tx pgx.Tx) (err error) {
		found, err = Queries{db: tx}.searchWindows(ctx, f, limit)
		return err
	})
	return found, err
}

// searchWindows fills a page. The inverted index returns matches unordered, and reading their times dominates the cost,
// so it searches backwards in growing time windows until the page is full. It scans the first window, which suffices
// for common terms, and uses the inverted index for the others.
func (q Queries) searchWindows(ctx context.Context, f OrderFilter, limit int) ([]OrderSummary, error) {
	l := newListQuery(f)
	bounds, err := queryRows[struct{ Newest, ScanStart, Oldest *time.Time }](ctx, q, "select period", fmt.Sprintf(`
		with candidates as not materialized (%s)
		select (select placed_at from candidates order by 1 desc limit 1), (select placed_at from candidates order by 1 desc offset %d limit 1),
			(select placed_at from candidates order by 1 limit 1)`, l.formatCandidateQuery(), scannedPerItem*limit), l.args...)
	if err != nil || bounds[0].Newest == nil {
		return nil, err
	}
	newest, oldest := *bounds[0].Newest, *bounds[0].Oldest
	f.From = cmp.Or(bounds[0].ScanStart, &oldest)

	var found []OrderSummary
	for formatQuery := (*listQuery).formatScanQuery; ; formatQuery = (*listQuery).formatIndexQuery {
		l := newListQuery(f)
		sql := formatPageQuery(formatQuery(l), limit-len(found))
		more, err := queryRows[OrderSummary](ctx, q, "search orders", sql, l.args...)
		if err != nil {
			return nil, err
		}
		if found = append(found, more...); len(found) == limit || !f.From.After(oldest) {
			return found, nil
		}
		// Compute in seconds, because a Duration overflows at 292 years.
		searchedSeconds := newest.Unix() - f.From.Unix() + 1
		windowSeconds := searchedSeconds * int64(windowMargin*(limit-len(found))+windowPadding) / int64(len(found)+1)
		from := time.Unix(f.From.Unix()-windowSeconds-1, 0)
		if from.Before(oldest) {
			from = oldest
		}
		f.From, f.To, f.After = &from, f.From, nil
	}
}

func (l *listQuery) formatTermsCondition() string {
	return "terms @> " + l.addParam(orderview.ComputeSearchTerms(l.filter.CustomerID, l.filter.Country, l.filter.SKU, l.filter.Words))
}

// formatScanQuery returns SQL that tests each candidate. "is true" disables the inverted index, whose cost for common
// terms the planner underestimates.
func (l *listQuery) formatScanQuery() string {
	if l.orderCondition == "" {
		return fmt.Sprintf("%s and (%s) is true", l.formatCandidateQuery(), l.formatTermsCondition())
	}
	return fmt.Sprintf("%s and (select %s from orders.order_terms t where (t.placed_at, t.order_id) = (orders.placed_at, orders.order_id))",
		l.formatCandidateQuery(), l.formatTermsCondition())
}

// formatIndexQuery returns SQL in which the inverted index narrows the matches to about the window. It hides their sort
// order from the planner, which assumes independent terms and would scan the whole window, expecting to fill the page
// early.
func (l *listQuery) formatIndexQuery() string {
	matches := "select placed_at + interval '0', order_id from orders.order_terms where "
	// The periods come first, because the index evaluates a condition only on the matches of the previous one.
	if periods := orderview.ComputePeriodTerms(*l.filter.From, *l.filter.To); periods != nil {
		matches += "terms && " + l.addParam(periods) + " and "
	}
	matches += l.formatTermsCondition()
	if l.orderCondition == "" {
		return fmt.Sprintf("%s and (%s) is true", matches, l.periodCondition)
	}
	return fmt.Sprintf("%s and (placed_at, order_id) in (%s)", matches, l.formatCandidateQuery())
}
