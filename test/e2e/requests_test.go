package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestInvalidCommandsReportField(t *testing.T) {
	f := newFixture(t)
	validBody := `{"orderId":"` + f.formatID("bad") + `","currency":"` + f.currency + `","lines":[{"sku":"a","name":"n","quantity":1,"unitPrice":2}]}`
	validLine := `{"sku":"a","name":"n","quantity":1,"unitPrice":2}`
	for _, c := range []struct {
		old, replacement string
		status           int
		kind, field      string
	}{
		{validBody, ``, 400, "malformed-request", "body"},
		{validBody, validBody + validBody, 400, "malformed-request", "body"},
		{validBody, `[]`, 422, "invalid-value", "body"},
		{validBody, `null`, 422, "invalid-value", "currency"},
		{validBody, strings.Repeat(" ", 3<<20), 413, "too-large", "body"},
		{`2}]}`, `2}`, 400, "malformed-request", "lines"},
		{`"n"`, `"\ud800"`, 400, "malformed-request", "lines[0].name"},
		{`"n"`, "\"\xff\"", 400, "malformed-request", "lines[0].name"},
		{`"name"`, `"sku"`, 400, "malformed-request", "lines[0].sku"},
		{`"name"`, `"Name"`, 422, "unknown-field", "lines[0].Name"},
		{`"lines"`, `"colour":1,"lines"`, 422, "unknown-field", "colour"},
		{`"n"`, `"a\u0000"`, 422, "invalid-value", "lines[0].name"},
		{`"n"`, `"` + strings.Repeat("é", 1001) + `"`, 422, "invalid-value", "lines[0].name"},
		{`"name":"n",`, ``, 422, "invalid-value", "lines[0].name"},
		{`"a"`, `""`, 422, "invalid-value", "lines[0].sku"},
		{`"a"`, `7`, 422, "invalid-value", "lines[0].sku"},
		{`"quantity":1,`, ``, 422, "invalid-value", "lines[0].quantity"},
		{`[` + validLine + `]`, `{}`, 422, "invalid-value", "lines"},
		{validLine, strings.Repeat("{},", 600_000) + "{}", 422, "invalid-value", "lines"},
		{`:1,`, `:0,`, 422, "invalid-value", "lines[0].quantity"},
		{`:1,`, `:"1",`, 422, "invalid-value", "lines[0].quantity"},
		{`:1,`, `:99999999999999999999,`, 422, "invalid-value", "lines[0].quantity"},
		{`:2}`, `:-1}`, 422, "invalid-value", "lines[0].unitPrice"},
		{`:2}`, `:0.1}`, 422, "invalid-value", "lines[0].unitPrice"},
		{`:2}`, `:null}`, 422, "invalid-value", "lines[0].unitPrice"},
		{`:2}`, `:9007199254740990},` + validLine, 422, "invalid-value", "lines[1].unitPrice"},
		{`1,"unitPrice":2`, `4294967296,"unitPrice":4294967296`, 422, "invalid-value", "lines[0].unitPrice"},
		{validLine, ``, 422, "invalid-value", "lines"},
		{validLine, strings.Repeat(validLine+",", 2000) + validLine, 422, "invalid-value", "lines"},
		{`"` + f.currency + `"`, `"gbp"`, 422, "invalid-value", "currency"},
		{f.formatID("bad"), ``, 422, "invalid-value", "orderId"},
		{f.formatID("bad"), `..`, 422, "invalid-value", "orderId"},
		{f.formatID("bad"), `a\n`, 422, "invalid-value", "orderId"},
		{f.formatID("bad"), strings.Repeat("x", 129), 422, "invalid-value", "orderId"},
		{`"lines"`, `"customerId":"\u0000","lines"`, 422, "invalid-value", "customerId"},
		{`"lines"`, `"country":"\u0000","lines"`, 422, "invalid-value", "country"},
		{`"lines"`, `"placedAt":"2030-01-31","lines"`, 422, "invalid-value", "placedAt"},
		{`"lines"`, `"placedAt":"9999-12-31T23:00:00-02:00","lines"`, 422, "invalid-value", "placedAt"},
	} {
		f.postCommand("/v1/orders", strings.Replace(validBody, c.old, c.replacement, 1), "Idempotency-Key", f.formatID("key")).expectProblem(t, c.status, c.kind, c.field)
	}
	f.postCommand("/v1/orders", validBody, "Idempotency-Key", "\xff").expectProblem(t, 422, "invalid-value", "Idempotency-Key")
	f.postCommand("/v1/orders/a/status", `{"status":"lost"}`).expectProblem(t, 422, "invalid-value", "status")
	f.postCommand("/v1/orders/a%00/status", `{"status":"paid"}`).expectProblem(t, 422, "invalid-value", "id")
	f.postCommand("/v1/orders/a/status", `{"status":"paid"}`, "If-Match", "soon").expectProblem(t, 400, "malformed-request", "If-Match")
	f.postCommand("/v1/orders/a/status", `{"status":"paid"}`, "If-Match", "").expectProblem(t, 400, "malformed-request", "If-Match")
	f.postCommand("/v1/orders/a/status", `{"status":"paid"}`, "If-Match", `"1"`, "If-Match", "soon").expectProblem(t, 400, "malformed-request", "If-Match")
	f.postCommand("/v1/order", validBody).expectProblem(t, 404, "no-route", "")
	sendRequest(http.MethodPatch, f.CommandURL+"/v1/orders", validBody).expectProblem(t, 405, "wrong-method", "")

	if stored := queryScalar[int](t, f.writeDB, `select (select count(*) from orders where currency = $1) + (select count(*) from idempotency_keys where key = $2)`,
		f.currency, f.formatID("key")); stored != 0 {
		t.Errorf("%d rows were stored", stored)
	}
	f.postCommand("/v1/orders", "\uFEFF"+validBody+"\r\n").requireReceipt(t)
}

func TestInvalidQueriesReportParameter(t *testing.T) {
	f := newFixture(t)
	for path, field := range map[string]string{
		"orders?limit=0": "limit", "orders?limit=501": "limit", "orders?limit=many": "limit", "orders?status=lost": "status",
		"orders?q=%00": "q", "orders?sku=%ff": "sku", "orders?country=%00": "country", "orders?customerId=%c3": "customerId",
		"orders?customerId=": "customerId", "orders?status=placed&status=paid": "status",
		"orders?from=yesterday": "from", "orders?from=2030-01-02&to=2030-01-01": "to", "orders/%00": "id", "customers/%ff": "id",
		"reports/daily-sales?to=2030-01-01T12:00:00Z": "to", "reports/top-products?currency=%00": "currency",
	} {
		f.sendQuery("/v1/"+path).expectProblem(t, 422, "invalid-value", field)
	}
	f.sendQuery("/v1/orders?cursor=bm9uc2Vuc2U").expectProblem(t, 400, "malformed-request", "cursor")
	f.sendQuery("/v1/orders?q=100%").expectProblem(t, 400, "malformed-request", "q")
	f.sendQuery("/v1/orders?sku=a;token=b").expectProblem(t, 400, "malformed-request", "sku")
	f.sendQuery("/v1/customers/7/orders").expectProblem(t, 404, "no-route", "")
	f.sendQuery("/v1/orders?customerid=7").expectProblem(t, 422, "unknown-field", "customerid")
	f.sendQuery("/v1/orders/nobody").expectProblem(t, 404, "order-not-found", "")
}

func TestPipelinePreservesSpecialCharacters(t *testing.T) {
	f := newFixture(t)
	texts := []string{"a/b", "a%2Fb", "100%", "/../x", "?q=1#f", `'); drop table orders; --`, `{"a","b"}\`, "<b>&é 𝄞", " ", "NULL", strings.Repeat("𝄞", 124)}
	for i, text := range texts {
		o := f.newOrder(text, orderLine{SKU: text, Name: text + "\t\x7f\u2028 " + strings.Repeat("語", 800), Quantity: 1, UnitPrice: int64(i)})
		o.CustomerID = &text
		f.sendCommand(newPlaceCommand(o))
		f.changeStatus(o.OrderID, "paid")
	}
	f.waitForConvergence()
	for _, text := range texts {
		for _, filter := range []string{"&sku=", "&customerId="} {
			require.NoError(t, f.compareList(filter+url.QueryEscape(text), func(o *order) bool { return *o.CustomerID == text }))
		}
	}
	require.NoError(t, f.compareList("&limit=1&q="+url.QueryEscape(strings.Repeat("語", 800)), func(*order) bool { return true }))
	require.NoError(t, f.compareList("&q=%25", func(*order) bool { return false }))
}

func TestPipelineDeliversMaximumSizeEvent(t *testing.T) {
	f := newFixture(t)
	// A control character is encoded as 6 bytes. paddingBytes sets the event's exact size.
	newSizedOrder := func(name string, paddingBytes int) orderRequest {
		lines := make([]orderLine, 2000)
		for i := range lines {
			extra := paddingBytes/len(lines) + min(1, max(0, paddingBytes%len(lines)-i))
			lines[i] = orderLine{SKU: fmt.Sprint(i % 100), Name: strings.Repeat("\x01", 60) + strings.Repeat("x", extra), Quantity: 1, UnitPrice: 1}
		}
		return f.newOrder(name, lines...)
	}
	var size, limit int
	var rejection struct{ Detail string }
	require.NoError(t, json.Unmarshal(f.postCommand("/v1/orders", newSizedOrder("probe", 400_000)).body, &rejection))
	_, err := fmt.Sscanf(rejection.Detail, "lines make an event of %d bytes, and the most is %d", &size, &limit)
	require.NoError(t, err)
	maxPaddingBytes := 400_000 - (size - limit)

	f.sendCommand(newPlaceCommand(newSizedOrder("largest", maxPaddingBytes)))
	f.postCommand("/v1/orders", newSizedOrder("too large", maxPaddingBytes+1)).expectProblem(t, 413, "too-large", "lines")
	f.placeOrder("small")
	f.changeStatus(f.formatID("largest"), "paid")
	f.checkAfterDrain()
	if status := f.mustRunCLI(t, "connector", "status"); !strings.Contains(strings.ToUpper(status), "RUNNING") {
		t.Error(status)
	}
}

func TestConcurrentRetriesCreateOneOrder(t *testing.T) {
	f := newFixture(t)
	body, key := f.newOrder(""), []string{"Idempotency-Key", f.formatID("key")}
	body.OrderID, body.PlacedAt = "", time.Time{}
	responses := make([]response, 64)
	runConcurrently(t, len(responses), func(i int) error {
		responses[i] = f.postCommand("/v1/orders", body, key...)
		return nil
	})
	originalCount := 0
	for _, resp := range responses {
		if resp.status != http.StatusCreated || resp.requireReceipt(t) != responses[0].requireReceipt(t) {
			t.Fatalf("got %v and %v", resp, responses[0])
		}
		if resp.header.Get("Idempotent-Replayed") == "" {
			originalCount++
		}
	}
	if stored := queryScalar[int](t, f.writeDB, `select count(*) from orders where currency = $1`, f.currency); stored != 1 || originalCount != 1 {
		t.Errorf("%d orders and %d responses without Idempotent-Replayed", stored, originalCount)
	}

	indented, err := json.MarshalIndent(body, "", "\t")
	require.NoError(t, err)
	if again := f.postCommand("/v1/orders", string(indented), key...).requireReceipt(t); again != responses[0].requireReceipt(t) {
		t.Errorf("the same order with other whitespace: got %v", again)
	}
	body.Lines[0].Quantity++
	f.postCommand("/v1/orders", body, key...).expectProblem(t, 422, "idempotency-key-reused", "Idempotency-Key")

	// A rejection is stored under its key too, and is replayed even after the transition has become valid.
	path := formatOrderPath(responses[0].requireReceipt(t).OrderID) + "/status"
	for _, replayed := range []string{"", "true"} {
		rejection := f.postCommand(path, `{"status":"shipped"}`, "Idempotency-Key", f.formatID("early"))
		if rejection.expectProblem(t, 409, "forbidden-transition", "status"); rejection.header.Get("Idempotent-Replayed") != replayed {
			t.Errorf("got the headers %v, expected Idempotent-Replayed %q", rejection.header, replayed)
		}
		f.postCommand(path, `{"status":"paid"}`, "Idempotency-Key", f.formatID("pay")).requireReceipt(t)
	}
}

func TestIfMatchAcceptsOneConcurrentWriter(t *testing.T) {
	f := newFixture(t)
	f.placeOrder("a")
	statuses := make([]int, 32)
	runConcurrently(t, len(statuses), func(i int) error {
		statuses[i] = sendRequest(http.MethodPut, f.CommandURL+formatOrderPath(f.formatID("a"))+"/lines", map[string]any{"lines": f.newOrder("").Lines}, "If-Match", `"1"`).status
		return nil
	})
	if slices.Sort(statuses); statuses[0] != http.StatusOK || statuses[1] != http.StatusPreconditionFailed || statuses[31] != http.StatusPreconditionFailed {
		t.Errorf("got %v", statuses)
	}
}

func TestSumsExceed64Bits(t *testing.T) {
	f := newFixture(t)
	const maxSafeInteger = 1<<53 - 1
	runConcurrently(t, 2100, func(i int) error {
		o := f.newOrder(i, orderLine{SKU: "gold", Quantity: 1, UnitPrice: maxSafeInteger}, orderLine{SKU: "sand", Quantity: maxSafeInteger})
		o.CustomerID = new("customer")
		_, err := f.trySendCommand(newPlaceCommand(o))
		return err
	})
	f.waitForConvergence()
}

// The stack's services run at UTC+14, and their database sessions at UTC-10.
func TestDailySalesUseUTCDays(t *testing.T) {
	f := newFixture(t)
	for _, placedAt := range []string{
		"2030-01-01T23:59:59.999999Z", "2030-01-02T00:00:00Z", "2030-01-02T13:00:00+14:00", "2030-01-01T20:00:00-10:00",
		"0001-01-01T00:00:01Z", "9999-12-31T23:59:59Z",
	} {
		o := f.newOrder(placedAt)
		require.NoError(t, o.PlacedAt.UnmarshalText([]byte(placedAt)))
		f.sendCommand(newPlaceCommand(o))
	}
	f.waitForConvergence()
	expected := `{"items":[{"day":"2030-01-02","currency":"` + f.currency + `","orders":2,"revenue":3400}]}`
	if actual := f.sendQuery("/v1/reports/daily-sales?from=2030-01-02&to=9999-12-31&currency=" + f.currency); string(actual.body) != expected {
		t.Errorf("got %v, expected %s", actual, expected)
	}
	actual := string(f.sendQuery(formatOrderPath(f.formatID("2030-01-02T13:00:00+14:00"))).body)
	if !strings.Contains(actual, `"placedAt":"2030-01-01T23:00:00Z"`) || !strings.HasSuffix(actual, `Z"}]}`) {
		t.Errorf("got %s", actual)
	}
}

func TestPaginationIsStableDuringInserts(t *testing.T) {
	f := newFixture(t)
	var expected []string
	for i := range 100 {
		expected = append(expected, f.placeOrder(fmt.Sprintf("%03d", 99-i)).OrderID) // all have the same placedAt
	}
	f.waitForConvergence()
	insertedCount := 0
	listed, err := f.listOrders("&limit=9", func() {
		for _, shift := range []time.Duration{time.Hour, 0, -time.Hour} {
			insertedCount++
			o := f.newOrder(fmt.Sprintf("%03d-new", insertedCount*7%100))
			o.PlacedAt = o.PlacedAt.Add(shift)
			if insertedCount < 30 {
				f.sendCommand(newPlaceCommand(o))
			}
		}
		f.waitForConvergence()
	})
	require.NoError(t, err)
	var actual []string
	for _, o := range listed {
		if !strings.HasSuffix(o.OrderID, "new") {
			actual = append(actual, o.OrderID)
		}
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("got %v\nexpected %v", actual, expected)
	}
}

func TestReportsGroupByCurrency(t *testing.T) {
	first, second := newFixture(t), newFixture(t)
	for _, f := range []*fixture{first, second} {
		o := f.newOrder("a", orderLine{SKU: first.formatID("sku"), Quantity: 1, UnitPrice: 1<<53 - 1})
		o.CustomerID = new(first.formatID("customer"))
		f.sendCommand(newPlaceCommand(o))
		f.waitForConvergence()
	}
	for _, report := range []string{"top-products?limit=500", "top-customers?limit=500"} {
		var actual struct{ Items []reportRow }
		require.NoError(t, first.sendQuery("/v1/reports/"+report).decodeJSON(&actual))
		own := slices.DeleteFunc(actual.Items, func(r reportRow) bool { return !strings.HasPrefix(r.SKU+r.CustomerID, first.formatID("")) })
		if len(own) != 2 || own[0].Currency != first.currency || own[1].Currency != second.currency || own[1].Revenue != "9007199254740991" {
			t.Errorf("%s: got %v", report, own)
		}
	}
}
