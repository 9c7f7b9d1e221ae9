package upgrade

import (
	"fmt"
	"net/http"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
)

// The expected orders and sums come from the requests alone, and share no code with the services.

type orderLine struct {
	SKU       string `json:"sku"`
	Name      string `json:"name"`
	Quantity  int64  `json:"quantity"`
	UnitPrice int64  `json:"unitPrice"`
}

type historyEntry struct{ Type, Status string }

// order is the body of POST /v1/orders until it is placed, and then the response of GET /v1/orders/ID.
type order struct {
	OrderID    string      `json:"orderId,omitzero"`
	CustomerID string      `json:"customerId"`
	Currency   string      `json:"currency"`
	Country    string      `json:"country"`
	PlacedAt   time.Time   `json:"placedAt"`
	Lines      []orderLine `json:"lines"`

	Version int64          `json:"version,omitzero"`
	Status  string         `json:"status,omitzero"`
	Total   int64          `json:"total,omitzero"`
	History []historyEntry `json:"history,omitzero"`
}

type receipt struct {
	OrderID string
	Version int64
	Token   string
}

// newOrder varies the day, the customer and the products with seed, so that orders share some sums and not others.
func newOrder(id string, seed int) order {
	return order{
		OrderID: id, CustomerID: fmt.Sprint("customer-", seed%4), Currency: "GBP", Country: "UK",
		PlacedAt: time.Date(2030, 1, 1+seed%3, 12, 0, 0, 0, time.UTC),
		Lines:    []orderLine{{"mug", "Blue mug", int64(1 + seed%7), 850}, {fmt.Sprint("dish-", seed%5), "Crème brûlée dish", 1, int64(100 + seed)}},
	}
}

func (d *deployment) recordEvent(o order, eventType, status string) {
	o.Version, o.Status, o.Total = o.Version+1, status, 0
	o.History = append(o.History, historyEntry{eventType, status})
	for _, line := range o.Lines {
		o.Total += line.Quantity * line.UnitPrice
	}
	d.expectedOrders[o.OrderID] = o
}

func (d *deployment) sendCommand(method, path string, body any, expectedStatus int) (r receipt) {
	d.t.Helper()
	_, err := request{method: method, url: d.CommandURL + path, body: body, expectedStatus: expectedStatus}.sendAndDecode(&r)
	require.NoError(d.t, err)
	return r
}

func (d *deployment) placeOrder(id string) receipt {
	d.t.Helper()
	o := newOrder(id, len(d.expectedOrders))
	d.recordEvent(o, "OrderPlaced", "placed")
	return d.sendCommand(http.MethodPost, "/v1/orders", o, http.StatusCreated)
}

func (d *deployment) changeLines(id string, lines ...orderLine) receipt {
	d.t.Helper()
	o := d.expectedOrders[id]
	o.Lines = lines
	d.recordEvent(o, "OrderLinesChanged", o.Status)
	return d.sendCommand(http.MethodPut, "/v1/orders/"+id+"/lines", map[string]any{"lines": lines}, http.StatusOK)
}

func (d *deployment) changeStatus(id, status string) receipt {
	d.t.Helper()
	d.recordEvent(d.expectedOrders[id], "OrderStatusChanged", status)
	return d.sendCommand(http.MethodPost, "/v1/orders/"+id+"/status", map[string]any{"status": status}, http.StatusOK)
}

func (d *deployment) deleteOrder(id string) {
	d.t.Helper()
	delete(d.expectedOrders, id)
	d.sendCommand(http.MethodDelete, "/v1/orders/"+id, nil, http.StatusOK)
}

// readWithToken returns an error unless a query with the token of r returns at least the version of r.
func (d *deployment) readWithToken(r receipt) error {
	var actual order
	if err := getJSON(d.QueryURL+"/v1/orders/"+r.OrderID+"?token="+r.Token, &actual); err != nil {
		return err
	}
	if actual.Version < r.Version {
		return fmt.Errorf("order %s: the token of version %d returned version %d", r.OrderID, r.Version, actual.Version)
	}
	return nil
}

// compareOrders returns an error unless the query API lists exactly the expected orders, and returns all their fields.
func (d *deployment) compareOrders() error {
	actualOrders := map[string]order{}
	for cursor := new(""); cursor != nil; {
		var page struct {
			Items      []order
			NextCursor *string
		}
		if err := getJSON(d.QueryURL+"/v1/orders?cursor="+*cursor, &page); err != nil {
			return err
		}
		for _, item := range page.Items {
			var actual order
			if err := getJSON(d.QueryURL+"/v1/orders/"+item.OrderID, &actual); err != nil {
				return err
			}
			actualOrders[item.OrderID] = actual
		}
		cursor = page.NextCursor
	}
	if diff := cmp.Diff(d.expectedOrders, actualOrders); diff != "" {
		return fmt.Errorf("orders (-expected +actual):\n%.4000s", diff)
	}
	return nil
}

// compareSums returns an error unless the three reports equal the sums of the expected orders.
func (d *deployment) compareSums() error {
	type groupKey struct{ Day, CustomerID, SKU string }
	type sums struct{ Orders, Quantity, Revenue int64 }
	expected, actual := map[groupKey]sums{}, map[groupKey]sums{}
	addSums := func(key groupKey, orderCount, quantity, revenue int64) {
		previous := expected[key]
		expected[key] = sums{previous.Orders + orderCount, previous.Quantity + quantity, previous.Revenue + revenue}
	}
	for _, o := range d.expectedOrders {
		if o.Status == "cancelled" {
			continue
		}
		addSums(groupKey{Day: o.PlacedAt.Format(time.DateOnly)}, 1, 0, o.Total)
		addSums(groupKey{CustomerID: o.CustomerID}, 1, 0, o.Total)
		for _, line := range o.Lines {
			addSums(groupKey{SKU: line.SKU}, 0, line.Quantity, line.Quantity*line.UnitPrice)
		}
	}
	for _, reportName := range []string{"daily-sales", "top-customers", "top-products"} {
		var report struct {
			Items []struct {
				groupKey
				sums
			}
		}
		if err := getJSON(d.QueryURL+"/v1/reports/"+reportName, &report); err != nil {
			return err
		}
		for _, row := range report.Items {
			actual[row.groupKey] = row.sums
		}
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		return fmt.Errorf("sums (-expected +actual):\n%s", diff)
	}
	return nil
}
