package querymain_test

import (
	"context"
	"net/http"
	"slices"
	"testing"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/querymain"
	"freshet.test/freshet/service/api"
)

func TestFreshnessIsDocumentedForEveryDefaultStatus(t *testing.T) {
	for code, status := range map[string]int{"200": 0, "204": http.StatusNoContent} {
		a := api.New("Tickets")
		querymain.DocumentFreshness(a)
		api.Register(a, huma.Operation{Method: http.MethodGet, Path: "/tickets", DefaultStatus: status},
			func(context.Context, *struct{}) (*struct{ Body []string }, error) { return nil, nil })

		op := a.Huma.OpenAPI().Paths["/tickets"].Get
		var names []string
		for _, p := range op.Parameters {
			names = append(names, p.Name)
		}
		if expected := []string{fresh.TokenHeader, "token", "Prefer", fresh.MaxStalenessHeader}; !slices.Equal(names, expected) {
			t.Errorf("%s: actual the parameters %v, expected %v", code, names, expected)
		}
		if headers := op.Responses[code].Headers; headers[fresh.AsOfHeader] == nil || headers[fresh.HeldBackHeader] == nil {
			t.Errorf("%s: actual the headers %v", code, headers)
		}
	}
}
