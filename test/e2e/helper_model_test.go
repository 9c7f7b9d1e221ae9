package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// The model shares no code with the services. It is derived only from the client's requests and their responses.

type orderLine struct {
	SKU       string `json:"sku"`
	Name      string `json:"name"`
	Quantity  int64  `json:"quantity"`
	UnitPrice int64  `json:"unitPrice"`
}

type orderRequest struct {
	OrderID    string      `json:"orderId,omitzero"`
	CustomerID *string     `json:"customerId,omitzero"`
	Currency   string      `json:"currency"`
	Country    string      `json:"country,omitzero"`
	PlacedAt   time.Time   `json:"placedAt,omitzero"`
	Lines      []orderLine `json:"lines"`
}

type historyEntry struct {
	Version      int64
	Type, Status string
	At           time.Time
}

type order struct {
	orderRequest
	Version, Total int64
	Status         string
	History        []historyEntry
}

const deletedStatus = "deleted"

func (o *order) recordEvent(eventType, status string) {
	o.Version, o.Status, o.Total = o.Version+1, status, 0
	o.History = append(o.History, historyEntry{Version: o.Version, Type: eventType, Status: status})
	for _, l := range o.Lines {
		o.Total += l.Quantity * l.UnitPrice
	}
}

func formatOrderPath(id string) string { return "/v1/orders/" + url.PathEscape(id) }

var orderCompareOptions = gocmp.Options{gocmp.AllowUnexported(order{}), cmpopts.IgnoreFields(historyEntry{}, "At"), cmpopts.EquateEmpty()}

// compareWithModel returns an error if any query API response for the fixture's orders differs from the model.
func (f *fixture) compareWithModel() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := cmp.Or(f.compareList("", func(*order) bool { return true }), f.compareSums()); err != nil {
		return err
	}
	for id, expected := range f.orders {
		resp := f.sendQuery(formatOrderPath(id))
		if expected.Status == deletedStatus {
			if resp.status != http.StatusNotFound {
				return fmt.Errorf("deleted order %s: got %v", id, resp)
			}
			continue
		}
		var actual order
		if err := resp.decodeJSON(&actual); err != nil {
			return fmt.Errorf("order %s: %w", id, err)
		}
		if diff := gocmp.Diff(*expected, actual, orderCompareOptions); diff != "" || resp.header.Get("ETag") != fmt.Sprintf(`"%d"`, expected.Version) {
			return fmt.Errorf("order %s with the ETag %s (-expected +actual):\n%.2000s", id, resp.header.Get("ETag"), diff)
		}
	}
	return nil
}

// listOrders follows the cursors of a list of the fixture's orders to the last page. It calls afterPage between pages.
func (f *fixture) listOrders(query string, afterPage func()) (all []order, _ error) {
	for cursor := ""; ; afterPage() {
		var page struct {
			Items      []order
			NextCursor *string
		}
		if err := f.sendQuery("/v1/orders?country=" + f.country + "&cursor=" + cursor + query).decodeJSON(&page); err != nil {
			return nil, err
		}
		if len(page.Items) == 0 && cursor != "" {
			return nil, errors.New("a cursor led to an empty page")
		}
		if all = append(all, page.Items...); page.NextCursor == nil {
			return all, nil
		}
		cursor = *page.NextCursor
	}
}

func (f *fixture) compareList(query string, matches func(*order) bool) error {
	var expected []order
	for _, o := range f.orders {
		if summary := *o; o.Status != deletedStatus && matches(o) {
			summary.Lines, summary.History = nil, nil
			expected = append(expected, summary)
		}
	}
	slices.SortFunc(expected, func(a, b order) int {
		return cmp.Or(b.PlacedAt.Compare(a.PlacedAt), strings.Compare(b.OrderID, a.OrderID))
	})
	actual, err := f.listOrders(query, func() {})
	if err != nil {
		return err
	}
	if len(actual) != len(expected) {
		return fmt.Errorf("the list %q has %d orders, not %d", query, len(actual), len(expected))
	}
	for i := range expected {
		if diff := gocmp.Diff(expected[i], actual[i], orderCompareOptions); diff != "" {
			return fmt.Errorf("item %d of the list %q (-expected +actual):\n%s", i, query, diff)
		}
	}
	return nil
}

// reportRow is a row of any report.
type reportRow struct {
	Day, SKU, CustomerID, Currency string
	Orders, Quantity, Revenue      json.Number
}

type reportSums map[reportRow]*[2]big.Int // a count and a revenue, keyed by the row's group columns

func (sums reportSums) addToGroup(key reportRow, count, revenue int64) {
	if sums[key] == nil {
		sums[key] = &[2]big.Int{}
	}
	sums[key][0].Add(&sums[key][0], big.NewInt(count))
	sums[key][1].Add(&sums[key][1], big.NewInt(revenue))
}

// listRows sorts by day, and then by descending revenue.
func (sums reportSums) listRows() []reportRow {
	rows := slices.SortedFunc(maps.Keys(sums), func(a, b reportRow) int {
		return cmp.Or(cmp.Compare(a.Day, b.Day), sums[b][1].Cmp(&sums[a][1]), cmp.Compare(a.SKU+a.CustomerID, b.SKU+b.CustomerID))
	})
	for i, key := range rows {
		count := &rows[i].Orders
		if key.SKU != "" {
			count = &rows[i].Quantity
		}
		*count, rows[i].Revenue = json.Number(sums[key][0].String()), json.Number(sums[key][1].String())
	}
	return rows
}

func (f *fixture) compareSums() error {
	days, products, customers := reportSums{}, reportSums{}, reportSums{}
	for _, o := range f.orders {
		if o.Status == deletedStatus || o.Status == "cancelled" {
			continue
		}
		days.addToGroup(reportRow{Currency: f.currency, Day: o.PlacedAt.UTC().Format(time.DateOnly)}, 1, o.Total)
		if o.CustomerID != nil {
			customers.addToGroup(reportRow{Currency: f.currency, CustomerID: *o.CustomerID}, 1, o.Total)
		}
		for _, l := range o.Lines {
			products.addToGroup(reportRow{Currency: f.currency, SKU: l.SKU}, l.Quantity, l.Quantity*l.UnitPrice)
		}
	}
	for report, expected := range map[string]reportSums{"daily-sales?": days, "top-products?limit=500&": products, "top-customers?limit=500&": customers} {
		var actual struct{ Items []reportRow }
		if err := f.sendQuery("/v1/reports/" + report + "currency=" + f.currency).decodeJSON(&actual); err != nil {
			return err
		}
		if diff := gocmp.Diff(expected.listRows(), actual.Items, cmpopts.EquateEmpty()); diff != "" {
			return fmt.Errorf("%s (-expected +actual):\n%.2000s", report, diff)
		}
	}
	for _, expected := range customers.listRows() {
		var actual struct {
			CustomerID string
			Totals     []reportRow
		}
		if err := f.sendQuery("/v1/customers/" + url.PathEscape(expected.CustomerID)).decodeJSON(&actual); err != nil {
			return err
		}
		total := expected
		if total.CustomerID = ""; actual.CustomerID != expected.CustomerID || !slices.Contains(actual.Totals, total) {
			return fmt.Errorf("got the customer %v, expected %v", actual, expected)
		}
	}
	return nil
}
