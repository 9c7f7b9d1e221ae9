package httpapi

import (
	"cmp"
	"context"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/order/orderproblem"
	"freshet.test/freshet/internal/order/orderview"
	"freshet.test/freshet/queryapi/internal/queries"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

type orderOutput struct {
	ETag string `header:"ETag" doc:"The order's version, as the command API's If-Match takes it."`
	Body *queries.Order
}

func (h handlers) getOrder(ctx context.Context, in *IDParam) (*orderOutput, error) {
	if err := checkText("id", in.ID); err != nil {
		return nil, err
	}
	customer, err := h.restriction.getCustomerFilter(ctx)
	if err != nil {
		return nil, err
	}
	order, err := h.queries.GetOrder(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	if order == nil || !customer.matchesID(order.CustomerID) {
		return nil, orderproblem.NotFound.New("the read model has no order %q", in.ID)
	}
	return &orderOutput{ETag: api.ETag(order.Version), Body: order}, nil
}

type statusParam string

// Schema makes huma reject any other status.
func (statusParam) Schema(huma.Registry) *huma.Schema { return api.Enum(orderevent.Statuses) }

type listInput struct {
	CustomerID string      `query:"customerId"`
	Status     statusParam `query:"status"`
	Country    string      `query:"country"`
	SKU        string      `query:"sku"`
	Q          string      `query:"q" doc:"Whole words that must all occur among the names of the order's lines, in any case and with any accents."`
	Cursor     string      `query:"cursor" doc:"The nextCursor of the page before."`
	PeriodParams
	LimitParam
}

// Resolve rejects an empty customerId: an unset variable in a client would otherwise list every customer's orders.
func (in *listInput) Resolve(c huma.Context) []error {
	if target := c.URL(); in.CustomerID == "" && target.Query().Has("customerId") {
		return []error{problem.Invalid.At("customerId", "must not be empty; leave it out to list everyone's orders")}
	}
	return nil
}

// OrderPage is one page of a list.
type OrderPage struct {
	Items      []queries.OrderSummary `json:"items" nullable:"false"`
	NextCursor *string                `json:"nextCursor" doc:"Null on the last page."`
}

func (h handlers) listOrders(ctx context.Context, in *listInput) (*output[OrderPage], error) {
	filter, err := in.buildFilter()
	if err != nil {
		return nil, err
	}
	if filter.CustomerID, err = h.restriction.resolveCustomerID(ctx, "customerId", in.CustomerID); err != nil {
		return nil, err
	}
	if len(filter.Words) == 0 && strings.TrimSpace(in.Q) != "" {
		return &output[OrderPage]{}, nil // q has only punctuation, which matches no order
	}
	// The extra row shows whether another page follows.
	items, err := h.queries.ListOrders(ctx, filter, in.Limit+1)
	if err != nil {
		return nil, err
	}
	page := OrderPage{Items: items}
	if len(items) > in.Limit {
		last := items[in.Limit-1]
		page = OrderPage{items[:in.Limit], new(formatCursor(queries.Position{PlacedAt: last.PlacedAt.Time, OrderID: last.OrderID}))}
	}
	return &output[OrderPage]{page}, nil
}

func (in *listInput) buildFilter() (f queries.OrderFilter, err error) {
	if err := cmp.Or(checkText("customerId", in.CustomerID), checkText("country", in.Country), checkText("sku", in.SKU), checkText("q", in.Q)); err != nil {
		return f, err
	}
	f = queries.OrderFilter{
		CustomerID: in.CustomerID, Status: string(in.Status), Country: in.Country, SKU: in.SKU, Words: orderview.AppendWords(nil, in.Q),
	}
	if f.From, f.To, err = in.parseBounds(); err != nil {
		return f, err
	}
	f.After, err = parseCursor(in.Cursor)
	return f, err
}
