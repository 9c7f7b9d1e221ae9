package orders

import (
	"time"

	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/order/orderview"
)

type orderRow struct {
	OrderID    string
	Version    int64
	Status     string
	CustomerID *string
	Currency   string
	Country    *string
	PlacedAt   time.Time
	Total      int64
	Lines      []orderevent.Line
	History    []orderview.Change
}

func (o *order) buildRow() orderRow {
	return orderRow{
		OrderID: o.ID, Version: o.Version, Status: string(o.Status), CustomerID: toNullable(o.CustomerID),
		Currency: o.Currency, Country: toNullable(o.Country), PlacedAt: o.PlacedAt, Total: o.computeTotal(), Lines: o.Lines, History: o.History,
	}
}

type termsRow struct {
	PlacedAt time.Time
	OrderID  string
	Terms    []int64
}

func (o *order) buildTermsRow() termsRow {
	return termsRow{PlacedAt: o.PlacedAt, OrderID: o.ID, Terms: orderview.ComputeOrderTerms(o.CustomerID, o.Country, o.PlacedAt, o.Lines)}
}

type dailySale struct {
	Day             time.Time
	Currency        string
	Orders, Revenue int64
}

func (o *order) listDailySales() []dailySale {
	if !o.isSale() {
		return nil
	}
	return []dailySale{{Day: o.PlacedAt, Currency: o.Currency, Orders: 1, Revenue: o.computeTotal()}}
}

type customerSale struct {
	CustomerID, Currency string
	Orders, Revenue      int64
}

func (o *order) listCustomerSales() []customerSale {
	if !o.isSale() || o.CustomerID == "" {
		return nil
	}
	return []customerSale{{CustomerID: o.CustomerID, Currency: o.Currency, Orders: 1, Revenue: o.computeTotal()}}
}

type productSale struct {
	SKU, Currency     string
	Quantity, Revenue int64
}

func (o *order) listProductSales() []productSale {
	if !o.isSale() {
		return nil
	}
	sales := make([]productSale, len(o.Lines))
	for i, line := range o.Lines {
		sales[i] = productSale{SKU: line.SKU, Currency: o.Currency, Quantity: line.Quantity, Revenue: line.Quantity * line.UnitPrice}
	}
	return sales
}

func (o *order) isSale() bool { return o.Status != orderevent.StatusCancelled }

func (o *order) computeTotal() (total int64) {
	for _, line := range o.Lines {
		total += line.Quantity * line.UnitPrice
	}
	return total
}

func toNullable(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
