package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/testutil"
)

type verification struct {
	Drift, Remaining int
	Rebuilt          bool
	Differences      []struct{ Object, Table, Key, Write, Read string }
}

func (f *fixture) runVerify(expectedExitCode int, flags ...string) verification {
	f.t.Helper()
	return runJSONCommand[[]verification](f.t, f.pipeline, expectedExitCode, append([]string{"verify", "orders"}, flags...)...)[0]
}

// expectDifferences checks that verify reports one difference for each of expectedSubstrings, and no others.
func (f *fixture) expectDifferences(expectedSubstrings ...string) {
	f.t.Helper()
	v := f.runVerify(1)
	var actual []string
	for _, d := range v.Differences {
		actual = append(actual, fmt.Sprintf("%s in %s (%s): %s, not %s", d.Object, d.Table, d.Key, d.Read, d.Write))
	}
	for _, expected := range expectedSubstrings {
		if len(actual) != len(expectedSubstrings) || !slices.ContainsFunc(actual, func(d string) bool { return strings.Contains(d, expected) }) {
			f.t.Fatalf("expected %d differences, one with %q; got\n%s", len(expectedSubstrings), expected, strings.Join(actual, "\n"))
		}
	}
	f.waitForCondition("drift", func(status statusSummary) bool {
		return status.Drift == len(expectedSubstrings) && status.State != "ok"
	})
}

func (f *fixture) runRepair(expectsRebuild bool) {
	f.t.Helper()
	if v := f.runVerify(0, "--repair"); v.Rebuilt != expectsRebuild || v.Remaining != 0 {
		f.t.Errorf("got the repair %+v", v)
	}
	require.NoError(f.t, f.compareWithModel())
	f.waitUntilHealthy()
}

func TestTruncatedReadTableIsRebuilt(t *testing.T) {
	f := newFixture(t)
	placed := f.placeOrder("a")
	f.waitForConvergence()
	f.execWithRetry(t, `do $$ begin execute (select format('truncate %I.orders', schema_name) from freshet.generations where state = 'serving'); end $$`)
	testutil.WaitUntil(t, func() error {
		if resp := f.sendQuery(formatOrderPath(placed.OrderID) + "?token=" + placed.Token); resp.status != http.StatusOK {
			return fmt.Errorf("the order is still missing: %v", resp)
		}
		return nil
	})
	f.waitForConvergence()
	f.waitUntilHealthy()
}

func TestVerifyReportsManualEdits(t *testing.T) {
	f := newFixture(t)
	f.placeOrderBatch()
	execSQL(t, f.readDB, strings.ReplaceAll(`
		update orders.orders set total = 1 where order_id = 'CUR-1';
		delete from orders.orders where order_id = 'CUR-2';
		insert into orders.order_terms values ('2030-01-31T00:00:00Z', 'CUR-stray', '{}');
		update orders.daily_sales set revenue = revenue + 1 where currency = 'CUR';
		delete from orders.product_sales where currency = 'CUR'`, "CUR", f.currency))
	f.expectDifferences(
		"order "+f.formatID(1)+" in orders ("+f.formatID(1)+"): total = 1, not total = 1700",
		"order "+f.formatID(2)+" in orders ("+f.formatID(2)+"): no row, not version = 1",
		f.formatID("stray")+"): terms = {}, not no row",
		"in daily_sales (2030-01-31, "+f.currency+"): revenue = 68001, not revenue = 68000",
		"in product_sales (mug, "+f.currency+"): no row, not quantity = 80, revenue = 68000",
	)
	f.runRepair(true)

	execSQL(t, f.writeDB, `update orders set customer_id = 'ada' where id = '`+f.formatID(3)+`'`)
	f.orders[f.formatID(3)].CustomerID = new("ada")
	f.expectDifferences(
		"order "+f.formatID(3)+" in orders ("+f.formatID(3)+"): customer_id = NULL, not customer_id = ada", "order "+f.formatID(3)+" in order_terms",
		"in customer_sales (ada, "+f.currency+"): no row, not orders = 1, revenue = 1700",
	)
	f.runRepair(false)
}

func TestVerifyReportsNoFalsePositives(t *testing.T) {
	f := newFixture(t)
	checker := f.startConsistencyChecker(500)
	for range 4 {
		f.runVerify(0)
	}
	// Aggregates whose events are lost and not yet resent are reported as not compared.
	stopEventLoss := f.filterPublication(t, "version % 2 = 1 or version is null")
	f.placeOrder("lost")
	f.changeStatus(f.formatID("lost"), "paid")
	if v := f.runVerify(1); v.Drift != 0 {
		t.Errorf("expected no difference, got %+v", v.Differences)
	}
	stopEventLoss()
	checker.stopAndVerify()
}
