package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/service/problem"
)

// readRetailFile reads a file of the Online Retail data set, which is not in the repository.
func readRetailFile(t *testing.T, name string) (path string, content []byte) {
	dir := os.Getenv("FRESHET_REAL_ORDERS")
	if dir == "" {
		t.Skip("set FRESHET_REAL_ORDERS to the directory that holds orders.ndjson, refused.ndjson and expected.json")
	}
	path = filepath.Join(dir, name)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return path, content
}

func TestRetailDatasetMatchesExpectedSums(t *testing.T) {
	orders, _ := readRetailFile(t, "orders.ndjson")
	_, expectedJSON := readRetailFile(t, "expected.json")
	var expected struct {
		Currency                              string
		Orders, Lines, Revenue                int64
		DailySales, TopCustomers, TopProducts []reportRow
	}
	require.NoError(t, json.Unmarshal(expectedJSON, &expected))

	p := getSharedPipeline(t)
	p.mustRunCLI(t, "load", orders)
	p.mustRunCLI(t, "load", orders) // must be idempotent
	require.NoError(t, p.WaitForHeartbeat(t.Context()))

	for report, rows := range map[string][]reportRow{
		"daily-sales?": expected.DailySales,
		fmt.Sprintf("top-customers?limit=%d&", len(expected.TopCustomers)): expected.TopCustomers,
		fmt.Sprintf("top-products?limit=%d&", len(expected.TopProducts)):   expected.TopProducts,
	} {
		for i := range rows {
			rows[i].Currency = expected.Currency
		}
		var actual struct{ Items []reportRow }
		require.NoError(t, p.sendQuery("/v1/reports/"+report+"currency="+expected.Currency).decodeJSON(&actual))
		if diff := cmp.Diff(rows, actual.Items); diff != "" {
			t.Errorf("%s (-expected +actual):\n%s", report, diff)
		}
	}
	actual := queryScalar[string](t, p.readDB, `select concat_ws(' ', count(*), sum(json_array_length(lines)), sum(total)) from orders.orders where currency = $1`, expected.Currency)
	if totals := fmt.Sprint(expected.Orders, expected.Lines, expected.Revenue); actual != totals {
		t.Errorf("orders, lines and revenue: got %s, expected %s", actual, totals)
	}
}

func TestRejectedRetailOrdersReportField(t *testing.T) {
	path, content := readRetailFile(t, "refused.ndjson")
	p := getSharedPipeline(t)
	output, exitCode := p.runCLI(t, "load", path)
	if exitCode != 1 {
		t.Errorf("exit code %d", exitCode)
	}
	lineNumber, fieldPattern := 0, regexp.MustCompile(`^lines\[\d+]\.(quantity|unitPrice)$`)
	for body := range bytes.Lines(content) {
		lineNumber++
		resp := p.postCommand("/v1/orders", string(body))
		var rejection problem.Problem
		var sent struct{ OrderID string }
		require.NoError(t, json.Unmarshal(resp.body, &rejection))
		require.NoError(t, json.Unmarshal(body, &sent))
		if resp.status/100 != 4 || !fieldPattern.MatchString(rejection.Field) || queryScalar[bool](t, p.writeDB, `select exists (select from orders where id = $1)`, sent.OrderID) {
			t.Errorf("line %d: got %v", lineNumber, resp)
		}
		if !strings.Contains(output, fmt.Sprintf("line %d: %s", lineNumber, rejection.Detail)) {
			t.Fatalf("the output of load lacks line %d: %s", lineNumber, rejection.Detail)
		}
	}
}
