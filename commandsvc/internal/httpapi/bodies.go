package httpapi

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

const (
	maxLines = 2000
	// maxAmount is the largest integer that clients which decode JSON numbers as doubles represent exactly.
	maxAmount = 1<<53 - 1
)

var (
	idRule           = api.Text{Min: 1, Max: 128}
	optionalTextRule = api.Text{Max: idRule.Max}
	nameRule         = api.Text{Max: 1000}
	currencyPattern  = regexp.MustCompile(`^[A-Z]{3}$`)
)

// NewOrder is the body that places an order.
type NewOrder struct {
	OrderID    *string    `json:"orderId,omitempty" nullable:"true" doc:"Generated if absent."`
	CustomerID string     `json:"customerId,omitempty" nullable:"true" doc:"Absent or empty for a guest."`
	Currency   string     `json:"currency" example:"GBP"`
	Country    string     `json:"country,omitempty" nullable:"true"`
	PlacedAt   *time.Time `json:"placedAt,omitempty" nullable:"true" doc:"Now if absent. In UTC it must lie in the years 1 to 9999."`
	Lines      Lines      `json:"lines"`
}

// NewLines is the body that replaces an order's lines.
type NewLines struct {
	Lines Lines `json:"lines"`
}

// NewStatus is the body that changes an order's status.
type NewStatus struct {
	Status orderevent.Status `json:"status"`
}

// Lines are all the lines of an order.
type Lines []Line

// UnmarshalJSONFrom stops at maxLines, because a body of empty entries decodes to twenty times its size in memory.
func (l *Lines) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '[' {
		return json.UnmarshalDecode(decoder, (*[]Line)(l))
	}
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() != ']' {
		if len(*l) == maxLines {
			return problem.Invalid.At("lines", "must have at most %d entries", maxLines)
		}
		*l = append(*l, Line{})
		err = json.UnmarshalDecode(decoder, &(*l)[len(*l)-1])
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	return err
}

// Line is an order line in a request. Its pointer fields distinguish an absent value from zero.
type Line struct {
	SKU       string  `json:"sku"`
	Name      *string `json:"name" nullable:"false"`
	Quantity  *int64  `json:"quantity" nullable:"false"`
	UnitPrice *int64  `json:"unitPrice" nullable:"false" doc:"In minor units, such as pence. The order's total must not pass this maximum either."`
}

func (o NewOrder) parseEvent() (id string, _ orderevent.Placed, _ error) {
	rejectField := func(field, violation string) (string, orderevent.Placed, error) {
		return "", orderevent.Placed{}, problem.Invalid.At(field, "%s", violation)
	}
	if o.OrderID != nil {
		id = *o.OrderID
		if violation := validatePathSegment(idRule, id); violation != "" {
			return rejectField("orderId", violation)
		}
	}
	if violation := validatePathSegment(optionalTextRule, o.CustomerID); violation != "" {
		return rejectField("customerId", violation)
	}
	if !currencyPattern.MatchString(o.Currency) {
		return rejectField("currency", "must be three capital letters, such as GBP")
	}
	if violation := optionalTextRule.Fault(o.Country); violation != "" {
		return rejectField("country", violation)
	}
	placed := orderevent.Placed{CustomerID: o.CustomerID, Currency: o.Currency, Country: o.Country}
	if o.PlacedAt != nil {
		placed.PlacedAt = o.PlacedAt.UTC().Truncate(time.Microsecond)
		if year := placed.PlacedAt.Year(); year < 1 || year > 9999 {
			return rejectField("placedAt", "must lie in the years 1 to 9999, in UTC")
		}
	}
	var err error
	placed.Lines, err = parseLines(o.Lines)
	return id, placed, err
}

// validatePathSegment returns how id violates rule, or "". It also rejects ids that cannot be used in a URL path.
func validatePathSegment(rule api.Text, id string) string {
	if id == "." || id == ".." {
		return `must not be "." or ".."`
	}
	if strings.ContainsFunc(id, unicode.IsControl) {
		return "must not contain control characters"
	}
	return rule.Fault(id)
}

func parseLines(requested Lines) ([]orderevent.Line, error) {
	if len(requested) == 0 {
		return nil, problem.Invalid.At("lines", "must have at least one entry")
	}
	lines, remainingAmount := make([]orderevent.Line, len(requested)), int64(maxAmount)
	for i, l := range requested {
		if field, violation := l.validateFields(); violation != "" {
			return nil, problem.Invalid.At(fmt.Sprintf("lines[%d].%s", i, field), "%s", violation)
		}
		if *l.UnitPrice > remainingAmount / *l.Quantity {
			return nil, problem.Invalid.At(fmt.Sprintf("lines[%d].unitPrice", i), "times quantity takes the order's total past %d", maxAmount)
		}
		remainingAmount -= *l.UnitPrice * *l.Quantity
		lines[i] = orderevent.Line{SKU: l.SKU, Name: *l.Name, Quantity: *l.Quantity, UnitPrice: *l.UnitPrice}
	}
	return lines, nil
}

func (l Line) validateFields() (field, violation string) {
	switch {
	case l.Quantity == nil:
		return "quantity", "is required"
	case *l.Quantity < 1 || *l.Quantity > maxAmount:
		return "quantity", fmt.Sprintf("must be from 1 to %d, not %d", maxAmount, *l.Quantity)
	case l.UnitPrice == nil:
		return "unitPrice", "is required"
	case *l.UnitPrice < 0:
		return "unitPrice", fmt.Sprintf("must be 0 or more, not %d", *l.UnitPrice)
	case l.Name == nil:
		return "name", "is required, though it may be empty"
	}
	if violation := idRule.Fault(l.SKU); violation != "" {
		return "sku", violation
	}
	return "name", nameRule.Fault(*l.Name)
}

func (s NewStatus) parseStatus() (orderevent.Status, error) {
	if !slices.Contains(orderevent.Statuses, s.Status) {
		return "", problem.Invalid.At("status", "must be one of %v", orderevent.Statuses)
	}
	return s.Status, nil
}

// TransformSchema documents the rules that parseEvent enforces.
func (NewOrder) TransformSchema(_ huma.Registry, s *huma.Schema) *huma.Schema {
	documentPathSegment(idRule, s.Properties["orderId"])
	documentPathSegment(optionalTextRule, s.Properties["customerId"])
	optionalTextRule.Document(s.Properties["country"])
	s.Properties["currency"].Pattern = currencyPattern.String()
	return s
}

func documentPathSegment(rule api.Text, s *huma.Schema) {
	rule.Document(s).Pattern = `^[^\x00-\x1f\x7f-\x9f]*$`
	s.Not = &huma.Schema{Enum: []any{".", ".."}}
}

// TransformSchema documents the rules that parseLines enforces.
func (Lines) TransformSchema(_ huma.Registry, s *huma.Schema) *huma.Schema {
	s.MinItems, s.MaxItems, s.Nullable = new(1), new(maxLines), false
	return s
}

// TransformSchema documents the rules that validateFields enforces.
func (Line) TransformSchema(_ huma.Registry, s *huma.Schema) *huma.Schema {
	idRule.Document(s.Properties["sku"])
	nameRule.Document(s.Properties["name"])
	s.Properties["quantity"].Minimum, s.Properties["quantity"].Maximum = new(1.0), new(float64(maxAmount))
	s.Properties["unitPrice"].Minimum, s.Properties["unitPrice"].Maximum = new(0.0), new(float64(maxAmount))
	return s
}

// TransformSchema documents the rule that parseStatus enforces.
func (NewStatus) TransformSchema(_ huma.Registry, s *huma.Schema) *huma.Schema {
	s.Properties["status"] = api.Enum(orderevent.Statuses)
	return s
}
