package api_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

func TestRejectedBodyResponseNamesCause(t *testing.T) {
	type input struct {
		Body struct {
			Name string `json:"name"`
		}
	}
	a := api.New("Customers")
	api.Register(a, huma.Operation{OperationID: "add", Method: http.MethodPost, Path: "/customers"},
		func(context.Context, *input) (*struct{}, error) { return &struct{}{}, nil })
	const asJSON = "application/json"
	for _, c := range []struct{ contentType, body, expected string }{
		{"application/x-www-form-urlencoded", `{"name": "Acme"}`, "400 malformed-request: Content-Type must be application/json"},
		{asJSON, `{"name": `, "400 malformed-request: name is not valid JSON at byte 9: unexpected EOF"},
		{asJSON, `{}`, "422 invalid-value: body is not valid: expected required property name to be present"},
		{asJSON, `{"name": 3}`, "422 invalid-value: name is not valid: expected string"},
		{asJSON, `{"name": "Acme", "city": "Leeds"}`, "422 unknown-field: city is not a known field"},
	} {
		request, response := httptest.NewRequest(http.MethodPost, "/customers", strings.NewReader(c.body)), httptest.NewRecorder()
		request.Header.Set("Content-Type", c.contentType)
		a.ServeHTTP(response, request)
		var p problem.Problem
		err := json.Unmarshal(response.Body.Bytes(), &p)
		if actual := fmt.Sprintf("%d %s: %s", response.Code, strings.TrimPrefix(p.Type, problem.Kind{}.Type()), p.Detail); actual != c.expected || err != nil {
			t.Errorf("%s: actual %s, %v; expected %s", c.body, actual, err, c.expected)
		}
	}
}
