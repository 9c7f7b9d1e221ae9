package httpapi

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"

	"freshet.test/freshet/service"
	"freshet.test/freshet/service/problem"
)

var otherCustomer = problem.Kind{Status: http.StatusForbidden, Name: "customer-restricted", Title: "The bearer token opens only one customer's orders"}

// customerRestriction limits each caller to the customer whose id is in a claim. It limits nobody if claim is empty.
type customerRestriction struct{ claim string }

// customerFilter is the id of the only customer that a caller may read, or "" for all orders.
type customerFilter string

// matchesID takes nil for a guest.
func (f customerFilter) matchesID(id *string) bool { return f == "" || id != nil && *id == string(f) }

// getCustomerFilter rejects a token without the claim, so that a mistake at the issuer does not open every order.
func (r customerRestriction) getCustomerFilter(ctx context.Context) (customerFilter, error) {
	if r.claim == "" {
		return "", nil
	}
	caller, _ := service.CallerOf(ctx)
	var claims map[string]jsontext.Value
	var id string
	err := json.Unmarshal(caller.Claims, &claims)
	if value := claims[r.claim]; value.Kind() == '0' {
		id = string(value)
	} else if err == nil {
		err = json.Unmarshal(value, &id)
	}
	if err != nil || id == "" || paramRule.Fault(id) != "" {
		return "", otherCustomer.At("Authorization", "must hold a token whose claim %q is a customer id", r.claim)
	}
	return customerFilter(id), nil
}

// resolveCustomerID returns the customer id to query for a request whose parameter has the value requestedID, which may be empty.
func (r customerRestriction) resolveCustomerID(ctx context.Context, parameter, requestedID string) (string, error) {
	customer, err := r.getCustomerFilter(ctx)
	if err == nil && requestedID != "" && !customer.matchesID(&requestedID) {
		err = otherCustomer.At(parameter, "must equal the token's claim %q", r.claim)
	}
	return cmp.Or(string(customer), requestedID), err
}

func (r customerRestriction) checkReportAccess() error {
	if r.claim == "" {
		return nil
	}
	return otherCustomer.New("this report sums all customers' orders; /v1/customers/{id} has the caller's own totals")
}
