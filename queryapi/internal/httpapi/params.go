package httpapi

import (
	"time"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

var paramRule = api.Text{Max: 1000}

// newParamSchemas documents the rules that the handlers enforce.
func newParamSchemas() map[string]*huma.Schema {
	text, nonEmpty := paramRule.Schema(), api.Text{Min: 1, Max: paramRule.Max}.Schema()
	bound := api.OrEmpty(&huma.Schema{Type: huma.TypeString, Format: "date"}, &huma.Schema{Type: huma.TypeString, Format: "date-time"})
	return map[string]*huma.Schema{
		"id": nonEmpty, "customerId": nonEmpty, "country": text, "sku": text, "q": text, "from": bound, "to": bound,
		"cursor": {Type: huma.TypeString, Format: "cursor"}, "status": api.OrEmpty(api.Enum(orderevent.Statuses)),
	}
}

// checkText rejects a parameter value that violates paramRule, such as text that PostgreSQL cannot store.
func checkText(name, value string) error {
	if violation := paramRule.Fault(value); violation != "" {
		return problem.Invalid.At(name, "%s", violation)
	}
	return nil
}

// IDParam identifies one order or customer.
type IDParam struct {
	ID string `path:"id"`
}

// LimitParam bounds the length of a list.
type LimitParam struct {
	Limit int `query:"limit" default:"50" minimum:"1" maximum:"500"`
}

// CurrencyParam filters a report by currency.
type CurrencyParam struct {
	Currency string `query:"currency" pattern:"^([A-Z]{3})?$" patternDescription:"three capital letters" doc:"All currencies if absent or empty, each in rows of its own."`
}

// PeriodParams filters a list or a report by time.
type PeriodParams struct {
	From string `query:"from" doc:"Inclusive: a UTC day or an RFC 3339 time."`
	To   string `query:"to" doc:"Exclusive: a UTC day or an RFC 3339 time, not before from."`
}

func (p PeriodParams) parseBounds() (from, to *time.Time, err error) {
	if from, err = parseBound("from", p.From); err != nil {
		return nil, nil, err
	}
	if to, err = parseBound("to", p.To); err != nil {
		return nil, nil, err
	}
	if from != nil && to != nil && to.Before(*from) {
		return nil, nil, problem.Invalid.At("to", "must not be before from")
	}
	return from, to, nil
}

func parseBound(name, text string) (*time.Time, error) {
	if text == "" {
		return nil, nil
	}
	layout := time.RFC3339
	if len(text) == len(time.DateOnly) {
		layout = time.DateOnly
	}
	bound, err := time.Parse(layout, text)
	if err != nil {
		return nil, problem.Invalid.At(name, "must be a day such as 2030-01-31, or an RFC 3339 time with any + written as %%2B")
	}
	// Stored times are whole microseconds, so rounding up keeps both kinds of bound exact.
	return new(bound.UTC().Add(time.Microsecond - 1).Truncate(time.Microsecond)), nil
}
