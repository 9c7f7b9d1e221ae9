// Package apidoc has the parts of the OpenAPI document that all query operations share.
package apidoc

import (
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/service/api"
)

// DocumentFreshness adds the parameters and headers of [fresh.Guard.Middleware] to op.
func DocumentFreshness(_ *huma.OpenAPI, op *huma.Operation) {
	text := &huma.Schema{Type: huma.TypeString}
	tokenSchema := &huma.Schema{Type: huma.TypeString, Format: "consistency-tokens"}
	const tokens = "Up to 100 tokens from commands, separated by commas. The response includes those commands, or is a 503."
	op.Parameters = append(op.Parameters,
		&huma.Param{Name: fresh.TokenHeader, In: "header", Schema: tokenSchema, Description: tokens},
		&huma.Param{Name: "token", In: "query", Schema: tokenSchema, Description: tokens},
		&huma.Param{Name: "Prefer", In: "header", Schema: text, Description: "wait=SECONDS: how long to wait for the tokens; 5 by default, at most 60."},
		&huma.Param{Name: fresh.MaxStalenessHeader, In: "header", Example: 30, Schema: api.OrEmpty(&huma.Schema{Type: huma.TypeNumber, Minimum: new(0.0)}),
			Description: "Seconds. An older response becomes a 503."},
	)
	response := op.Responses[strconv.Itoa(op.DefaultStatus)]
	if response == nil { // an operation that was added to the document directly
		return
	}
	if response.Headers == nil {
		response.Headers = map[string]*huma.Param{}
	}
	response.Headers[fresh.AsOfHeader] = &huma.Param{
		Schema: &huma.Schema{Type: huma.TypeString, Format: "date-time"}, Description: "The response includes all that committed before then.",
	}
	response.Headers[fresh.HeldBackHeader] = &huma.Param{
		Schema: &huma.Schema{Type: huma.TypeInteger}, Description: "How many parked objects are missing from the response, if any.",
	}
}
