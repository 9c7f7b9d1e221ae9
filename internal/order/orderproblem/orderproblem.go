// Package orderproblem lists the problem kinds of the order service, for its two APIs and their clients.
package orderproblem

import (
	"net/http"

	"freshet.test/freshet/service/problem"
)

// The reasons for which a request is rejected.
var (
	NotFound       = problem.Kind{Status: http.StatusNotFound, Name: "order-not-found", Title: "There is no such order"}
	IDTaken        = problem.Kind{Status: http.StatusConflict, Name: "order-id-taken", Title: "The order id is taken"}
	Forbidden      = problem.Kind{Status: http.StatusConflict, Name: "forbidden-transition", Title: "The order cannot move to this status"}
	LinesFrozen    = problem.Kind{Status: http.StatusConflict, Name: "lines-frozen", Title: "The order's lines can no longer change"}
	VersionChanged = problem.Kind{Status: http.StatusPreconditionFailed, Name: "stale-version", Title: "The order has changed"}
	Busy           = problem.Kind{Status: http.StatusServiceUnavailable, Name: "order-busy", Title: "Another transaction holds the order"}
	KeyReused      = problem.Kind{Status: http.StatusUnprocessableEntity, Name: "idempotency-key-reused", Title: "The key belongs to another request"}
)
