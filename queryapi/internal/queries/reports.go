package queries

import (
	"context"
	"fmt"
	"time"
)

// CurrencyTotal is the sales total in one currency.
type CurrencyTotal struct {
	Currency string `json:"currency"`
	Orders   int64  `json:"orders"`
	Revenue  Total  `json:"revenue"`
}

// ListCustomerTotals returns a customer's sales by currency.
func (q Queries) ListCustomerTotals(ctx context.Context, customerID string) ([]CurrencyTotal, error) {
	return queryRows[CurrencyTotal](ctx, q, "select customer_sales",
		`select currency, orders, revenue::text from orders.customer_sales where customer_id = $1 order by currency`, customerID)
}

// DailySale is one UTC day's sales in one currency.
type DailySale struct {
	Day string `json:"day" format:"date"`
	CurrencyTotal
}

// ListDailySales returns the days in [from, to). A nil bound is unbounded, and an empty currency matches all.
func (q Queries) ListDailySales(ctx context.Context, from, to *time.Time, currency string) ([]DailySale, error) {
	return queryRows[DailySale](ctx, q, "select daily_sales", `
		select to_char(day::timestamp, 'YYYY-MM-DD'), currency, orders, revenue::text from orders.daily_sales
		where day >= coalesce($1::date, '-infinity') and day < coalesce($2::date, 'infinity') and $3 in ('', currency)
		order by day, currency`, from, to, currency)
}

// ProductSale is one product's sales in one currency.
type ProductSale struct {
	SKU      string `json:"sku"`
	Currency string `json:"currency"`
	Quantity Total  `json:"quantity"`
	Revenue  Total  `json:"revenue"`
}

// ListTopProducts returns the products with the most revenue.
func (q Queries) ListTopProducts(ctx context.Context, currency string, limit int) ([]ProductSale, error) {
	return queryRows[ProductSale](ctx, q, "select product_sales", topProductsSQL, currency, limit)
}

// CustomerSale is one customer's sales in one currency.
type CustomerSale struct {
	CustomerID string `json:"customerId"`
	CurrencyTotal
}

// ListTopCustomers returns the customers with the most revenue.
func (q Queries) ListTopCustomers(ctx context.Context, currency string, limit int) ([]CustomerSale, error) {
	return queryRows[CustomerSale](ctx, q, "select customer_sales", topCustomersSQL, currency, limit)
}

var (
	topProductsSQL  = formatTopQuery("product_sales", "sku", "quantity::text")
	topCustomersSQL = formatTopQuery("customer_sales", "customer_id", "orders")
)

// formatTopQuery returns SQL that reads the first $2 index entries for the currency $1, or for each currency if $1 is
// empty.
func formatTopQuery(table, key, count string) string {
	return fmt.Sprintf(`
		select s.%[2]s, s.currency, s.%[3]s, s.revenue::text
		from (select $1::text collate "C" where $1 <> '' union all select distinct currency from orders.daily_sales where $1 = '') as c (currency),
			lateral (select * from orders.%[1]s where currency = c.currency order by revenue desc, %[2]s limit $2) as s
		order by s.revenue desc, s.%[2]s, s.currency limit $2`, table, key, count)
}
