package problem_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"freshet.test/freshet/service/problem"
)

func ExampleKind_At() {
	unknownCustomer := problem.Kind{Status: http.StatusConflict, Name: "unknown-customer", Title: "There is no such customer"}

	response := httptest.NewRecorder()
	unknownCustomer.At("customerId", "names nobody").ServeHTTP(response, nil)
	fmt.Println(response.Code, response.Header().Get("Content-Type"))
	fmt.Print(response.Body)
	// Output:
	// 409 application/problem+json
	// {"type":"urn:freshet:problem:unknown-customer","title":"There is no such customer","status":409,"detail":"customerId names nobody","field":"customerId"}
}
