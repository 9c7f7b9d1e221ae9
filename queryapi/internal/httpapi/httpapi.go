// Package httpapi is the query API.
package httpapi

import (
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/labstack/echo/v4"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/internal/queries"
	"freshet.test/freshet/queryapi/internal/sse"
	"freshet.test/freshet/queryapi/querymain"
	"freshet.test/freshet/service/api"
)

// NewHandler returns the query API, backed by q. Unless customerClaim is empty, each caller reads only the orders of the
// customer whose id is in that claim of the bearer token.
func NewHandler(q queries.Queries, guard *fresh.Guard, customerClaim string) http.Handler {
	a, h := api.New("Freshet query API"), handlers{q, guard, newSharedReads(q), customerRestriction{customerClaim}}
	a.Echo.Use(sse.KeepEventSourceReconnecting, newFreshnessMiddleware(guard, customerClaim != ""))
	querymain.DocumentFreshness(a)
	a.DocumentParams(newParamSchemas())
	newGetOperation := func(id, path, summary string, errorStatuses ...int) huma.Operation {
		return huma.Operation{OperationID: id, Method: http.MethodGet, Path: path, Summary: summary, Errors: errorStatuses}
	}
	api.Register(a, newGetOperation("getOrder", "/v1/orders/{id}", "One order, with its lines and history", http.StatusNotFound), h.getOrder)
	api.Register(a, documentEventStream(newGetOperation("watchOrder", "/v1/orders/{id}/watch", "The order whenever it changes")), h.watchOrder)
	api.Register(a, newGetOperation("listOrders", "/v1/orders", "Orders, newest first"), h.listOrders)
	api.Register(a, newGetOperation("getCustomer", "/v1/customers/{id}", "A customer's totals by currency"), h.getCustomer)
	api.Register(a, newGetOperation("dailySales", "/v1/reports/daily-sales", "Sales by UTC day, oldest first; from and to must be whole days"), h.listDailySales)
	api.Register(a, newGetOperation("topProducts", "/v1/reports/top-products", "Products by revenue"), h.listTopProducts)
	api.Register(a, newGetOperation("topCustomers", "/v1/reports/top-customers", "Customers by revenue"), h.listTopCustomers)
	return a
}

type handlers struct {
	queries     queries.Queries
	guard       *fresh.Guard
	watchReads  *sharedReads
	restriction customerRestriction
}

type output[T any] struct{ Body T }

func newOrderAggregate(id string) event.Aggregate {
	return event.Aggregate{Type: orderevent.AggregateType, ID: id}
}

func newFreshnessMiddleware(guard *fresh.Guard, hidesOrders bool) echo.MiddlewareFunc {
	middleware := echo.WrapMiddleware(guard.Middleware)
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if c.Request().Method != http.MethodGet || !strings.HasPrefix(c.Path(), "/v1/") {
				return next(c)
			}
			// The freshness of one order would show whether a hidden order is parked.
			if strings.HasPrefix(c.Path(), "/v1/orders/:id") && !hidesOrders {
				c.SetRequest(fresh.RestrictToAggregate(c.Request(), newOrderAggregate(c.Param("id"))))
			}
			return middleware(next)(c)
		}
	}
}
