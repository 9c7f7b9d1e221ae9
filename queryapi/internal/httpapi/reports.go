package httpapi

import (
	"cmp"
	"context"
	"time"

	"freshet.test/freshet/queryapi/internal/queries"
	"freshet.test/freshet/service/problem"
)

// Customer holds one customer's sales. Totals is empty if there are none.
type Customer struct {
	CustomerID string                  `json:"customerId"`
	Totals     []queries.CurrencyTotal `json:"totals" nullable:"false"`
}

func (h handlers) getCustomer(ctx context.Context, in *IDParam) (*output[Customer], error) {
	if err := checkText("id", in.ID); err != nil {
		return nil, err
	}
	if _, err := h.restriction.resolveCustomerID(ctx, "id", in.ID); err != nil {
		return nil, err
	}
	totals, err := h.queries.ListCustomerTotals(ctx, in.ID)
	return &output[Customer]{Customer{in.ID, totals}}, err
}

// Report is a list without pagination.
type Report[T any] struct {
	Items []T `json:"items" nullable:"false"`
}

func newReportOutput[T any](items []T, err error) (*output[Report[T]], error) {
	return &output[Report[T]]{Report[T]{items}}, err
}

type dailyInput struct {
	PeriodParams
	CurrencyParam
}

func (h handlers) listDailySales(ctx context.Context, in *dailyInput) (*output[Report[queries.DailySale]], error) {
	from, to, err := in.parseBounds()
	if err := cmp.Or(h.restriction.checkReportAccess(), err, checkWholeDay("from", from), checkWholeDay("to", to)); err != nil {
		return nil, err
	}
	return newReportOutput(h.queries.ListDailySales(ctx, from, to, in.Currency))
}

func checkWholeDay(name string, bound *time.Time) error {
	if bound != nil && !bound.Equal(bound.Truncate(24*time.Hour)) {
		return problem.Invalid.At(name, "must be a day, or midnight UTC: this report has whole days only")
	}
	return nil
}

type topInput struct {
	CurrencyParam
	LimitParam
}

func (h handlers) listTopProducts(ctx context.Context, in *topInput) (*output[Report[queries.ProductSale]], error) {
	if err := h.restriction.checkReportAccess(); err != nil {
		return nil, err
	}
	return newReportOutput(h.queries.ListTopProducts(ctx, in.Currency, in.Limit))
}

func (h handlers) listTopCustomers(ctx context.Context, in *topInput) (*output[Report[queries.CustomerSale]], error) {
	if err := h.restriction.checkReportAccess(); err != nil {
		return nil, err
	}
	return newReportOutput(h.queries.ListTopCustomers(ctx, in.Currency, in.Limit))
}
