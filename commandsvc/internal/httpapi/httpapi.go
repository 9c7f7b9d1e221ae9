// Package httpapi is the command API.
package httpapi

import (
	"context"
	"net/http"
	"net/url"
	"time"
	"uuid"

	"github.com/danielgtaylor/huma/v2"
	"github.com/labstack/echo/v4"
	"golang.org/x/sync/semaphore"

	"freshet.test/freshet/commandsvc/internal/order"
	"freshet.test/freshet/commandsvc/internal/store"
	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/service"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

const (
	maxBodyBytes    = orderevent.MaxBodyBytes
	bodyReadTimeout = 30 * time.Second
)

// NewHandler returns the command API, backed by orders.
func NewHandler(orders *store.Store) http.Handler {
	a, h := api.New("Freshet command API"), handlers{orders}
	a.Echo.Use(newLargeBodyLimiter(), joinIfMatch)
	a.DocumentParams(map[string]*huma.Schema{"id": idRule.Schema(), "Idempotency-Key": keyRule.Schema(), "If-Match": ifMatchSchema})
	errorStatuses := []int{http.StatusNotFound, http.StatusConflict, http.StatusPreconditionFailed, http.StatusRequestEntityTooLarge}
	api.Register(a, huma.Operation{
		OperationID: "placeOrder", Summary: "Place an order", Method: http.MethodPost, Path: "/v1/orders",
		DefaultStatus: http.StatusCreated, Errors: []int{http.StatusConflict, http.StatusRequestEntityTooLarge},
		RequestBody: api.Body[NewOrder](a), MaxBodyBytes: maxBodyBytes, BodyReadTimeout: bodyReadTimeout,
	}, h.placeOrder)
	api.Register(a, huma.Operation{
		OperationID: "changeLines", Summary: "Replace the lines of a placed order", Method: http.MethodPut, Path: "/v1/orders/{id}/lines",
		Errors: errorStatuses, RequestBody: api.Body[NewLines](a), MaxBodyBytes: maxBodyBytes, BodyReadTimeout: bodyReadTimeout,
	}, h.changeLines)
	api.Register(a, huma.Operation{
		OperationID: "changeStatus", Summary: "Move an order to its next status", Method: http.MethodPost, Path: "/v1/orders/{id}/status",
		Errors: errorStatuses, RequestBody: api.Body[NewStatus](a), MaxBodyBytes: maxBodyBytes, BodyReadTimeout: bodyReadTimeout,
	}, h.changeStatus)
	api.Register(a, huma.Operation{
		OperationID: "deleteOrder", Summary: "Remove an order from every view and sum", Method: http.MethodDelete, Path: "/v1/orders/{id}",
		Errors: []int{http.StatusNotFound, http.StatusPreconditionFailed},
	}, h.deleteOrder)
	return a
}

// newLargeBodyLimiter bounds the total size of the large bodies in flight. It blocks before a body is read, so that
// memory does not grow with the number of clients.
func newLargeBodyLimiter() echo.MiddlewareFunc {
	const largeBodyBytes, maxBytesInFlight = 32 << 10, 32 << 20
	bytesInFlight := semaphore.NewWeighted(maxBytesInFlight)
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			size := min(c.Request().ContentLength, maxBodyBytes)
			if size < 0 {
				size = maxBodyBytes / 4 // the length is unknown, and rarely large
			}
			if size > largeBodyBytes {
				ctx, cancel := context.WithTimeout(c.Request().Context(), bodyReadTimeout/3)
				defer cancel()
				if bytesInFlight.Acquire(ctx, size) != nil {
					return problem.Overloaded.New("the command was not read; send it again later")
				}
				defer bytesInFlight.Release(size)
			}
			return next(c)
		}
	}
}

type handlers struct{ orders *store.Store }

type placeInput struct {
	IdempotencyHeader
	RawBody []byte
}

type changeInput struct {
	TargetOrder
	RawBody []byte
}

type output struct {
	ETag     string `header:"ETag" doc:"The order's new version, as If-Match takes it."`
	Replayed *bool  `header:"Idempotent-Replayed" doc:"Present when this is the stored response to an earlier request."`
	Body     store.Receipt
}

type placeOutput struct {
	ETag     string `header:"ETag" doc:"The order's version, as If-Match takes it."`
	Replayed *bool  `header:"Idempotent-Replayed" doc:"Present when this is the stored response to an earlier request."`
	Location string `header:"Location" doc:"The order's path in the query API."`
	Body     store.Receipt
}

func (h handlers) placeOrder(ctx context.Context, in *placeInput) (*placeOutput, error) {
	var body NewOrder
	if err := api.Decode(in.RawBody, &body); err != nil {
		return nil, err
	}
	id, placed, err := body.parseEvent()
	if err != nil {
		return nil, err
	}
	// Hash the command before applying the defaults, which differ between retries.
	idempotency, err := in.buildIdempotency(order.Command{OrderID: id, Event: placed})
	if err != nil {
		return nil, err
	}
	if id == "" {
		id = uuid.NewV7().String()
	}
	if body.PlacedAt == nil {
		placed.PlacedAt = time.Now().UTC().Truncate(time.Microsecond)
	}
	out, err := h.executeCommand(ctx, order.Command{OrderID: id, Event: placed}, idempotency)
	if err != nil {
		return nil, err
	}
	return &placeOutput{ETag: out.ETag, Replayed: out.Replayed, Location: "/v1/orders/" + url.PathEscape(out.Body.OrderID), Body: out.Body}, nil
}

func (h handlers) changeLines(ctx context.Context, in *changeInput) (*output, error) {
	var body NewLines
	if err := api.Decode(in.RawBody, &body); err != nil {
		return nil, err
	}
	lines, err := parseLines(body.Lines)
	if err != nil {
		return nil, err
	}
	return h.changeOrder(ctx, in.TargetOrder, orderevent.LinesChanged{Lines: lines})
}

func (h handlers) changeStatus(ctx context.Context, in *changeInput) (*output, error) {
	var body NewStatus
	if err := api.Decode(in.RawBody, &body); err != nil {
		return nil, err
	}
	status, err := body.parseStatus()
	if err != nil {
		return nil, err
	}
	return h.changeOrder(ctx, in.TargetOrder, orderevent.StatusChanged{Status: status})
}

func (h handlers) deleteOrder(ctx context.Context, in *TargetOrder) (*output, error) {
	return h.changeOrder(ctx, *in, orderevent.Deleted{})
}

func (h handlers) changeOrder(ctx context.Context, target TargetOrder, e orderevent.Event) (*output, error) {
	if violation := idRule.Fault(target.ID); violation != "" {
		return nil, problem.Invalid.At("id", "%s", violation)
	}
	versions, err := target.parseIfMatch()
	if err != nil {
		return nil, err
	}
	command := order.Command{OrderID: target.ID, IfMatch: versions, Event: e}
	idempotency, err := target.buildIdempotency(command)
	if err != nil {
		return nil, err
	}
	return h.executeCommand(ctx, command, idempotency)
}

func (h handlers) executeCommand(ctx context.Context, command order.Command, idempotency store.Idempotency) (*output, error) {
	idempotency.Caller, _ = service.CallerOf(ctx)
	receipt, replayed, err := h.orders.ExecuteCommand(ctx, command, idempotency)
	if err != nil {
		return nil, err
	}
	out := &output{ETag: api.ETag(receipt.Version), Body: receipt}
	if replayed {
		out.Replayed = &replayed
	}
	return out, nil
}
