package api_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/service/api"
)

func ExampleRegister() {
	type rename struct {
		ID   string `path:"id"`
		Body struct {
			Name string `json:"name" maxLength:"10"`
		}
	}
	a := api.New("Customers")
	api.Register(a, huma.Operation{OperationID: "rename", Method: http.MethodPut, Path: "/v1/customers/{id}"},
		func(_ context.Context, in *rename) (*struct{}, error) {
			fmt.Println(in.ID, "is now", in.Body.Name)
			return nil, nil
		})

	for _, body := range []string{`{"name": "Acme"}`, `{"name": "Acme Holdings"}`} {
		response := httptest.NewRecorder()
		a.ServeHTTP(response, httptest.NewRequest(http.MethodPut, "/v1/customers/c-1", strings.NewReader(body)))
		fmt.Print(response.Body)
	}
	// Output:
	// c-1 is now Acme
	// {"type":"urn:freshet:problem:invalid-value","title":"A value is not acceptable","status":422,"detail":"name is not valid: expected length <= 10","field":"name"}
}

func ExampleDecode() {
	var order struct {
		Lines []struct {
			Quantity int `json:"quantity"`
		} `json:"lines"`
	}
	fmt.Println(api.Decode([]byte(`{"lines": [{"quantity": 1}, {"quantity": "two"}]}`), &order))
	// Output: lines[1].quantity must be a whole number
}
