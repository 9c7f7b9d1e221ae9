package httpapi

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/internal/sse"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

func documentEventStream(op huma.Operation) huma.Operation {
	eventSchema := &huma.Schema{Type: huma.TypeObject, Properties: map[string]*huma.Schema{
		"event": api.Enum([]string{"deleted", "unavailable"}),
		"id":    {Type: huma.TypeString, Pattern: "^[0-9]+$"},
		"data":  {Type: huma.TypeString, Description: "JSON: the order, {orderId, version} once deleted, or a problem while unavailable."},
	}}
	op.Responses = map[string]*huma.Response{
		"200": {
			Description: "Server-sent events. Each message is the order, with its version as the id. The last, if any, is the event deleted.",
			Content:     map[string]*huma.MediaType{sse.MediaType: {Schema: eventSchema}},
		},
		"204": {Description: "The client has already seen the order's deletion."},
	}
	return op
}

type watchInput struct {
	IDParam
	LastEventID string `header:"Last-Event-ID" pattern:"^[0-9]{0,18}$" patternDescription:"a version" doc:"The version that the client has. EventSource sends it when it reconnects."`
}

// watchOrder also accepts an order that is not in the read model, because its first event may be in flight.
func (h handlers) watchOrder(ctx context.Context, in *watchInput) (*huma.StreamResponse, error) {
	if err := checkText("id", in.ID); err != nil {
		return nil, err
	}
	customer, err := h.restriction.getCustomerFilter(ctx)
	if err != nil {
		return nil, err
	}
	w := &watcher{guard: h.guard, reads: h.watchReads, id: in.ID, customer: customer, isVisible: customer.matchesID(nil)}
	w.sentVersion, _ = strconv.ParseInt(in.LastEventID, 10, 64) // 0 if absent
	first, err := w.waitForMessage(ctx, 0)
	switch {
	case errors.Is(err, fresh.ErrTooManyWaiters):
		return nil, problem.Overloaded.New("%v", err)
	case errors.Is(err, fresh.ErrStopped), errors.Is(err, fresh.ErrMultipleServers), errors.Is(err, fresh.ErrTimeout):
		return nil, problem.Unavailable.New("%v", err)
	case err != nil:
		return nil, err
	}
	return &huma.StreamResponse{Body: func(c huma.Context) {
		if w.isDeleted && first == nil {
			c.SetStatus(http.StatusNoContent) // which stops an EventSource from reconnecting
			return
		}
		response, _ := c.BodyWriter().(http.ResponseWriter)
		sse.StreamMessages(ctx, response, first, w.waitForNextMessage)
	}}, nil
}

type watcher struct {
	guard       *fresh.Guard
	reads       *sharedReads
	id          string
	seenStamp   event.Stamp
	sentVersion int64
	isDeleted   bool
	customer    customerFilter
	// isVisible is false while the order is not known to be the caller's. A deleted order has no customer to check.
	isVisible bool
}

// waitForNextMessage returns nil only after timeout, so that the stream does not show when a hidden order changes.
func (w *watcher) waitForNextMessage(ctx context.Context, timeout time.Duration) (message []byte, err error) {
	if w.isDeleted {
		return nil, io.EOF
	}
	for deadline := time.Now().Add(timeout); message == nil && err == nil && !w.isDeleted && timeout > 0; timeout = time.Until(deadline) {
		message, err = w.waitForMessage(ctx, timeout)
	}
	return message, err
}

// waitForMessage returns nil if the client still has the latest version after timeout.
func (w *watcher) waitForMessage(ctx context.Context, timeout time.Duration) (message []byte, err error) {
	before, isFirstCall := w.seenStamp, timeout == 0
	w.seenStamp, err = w.guard.AwaitChange(ctx, timeout, newOrderAggregate(w.id), w.seenStamp)
	// An order that predates the outbox has no stamp, so the first call reads it even after a timeout.
	if unchanged := errors.Is(err, fresh.ErrTimeout); unchanged && !isFirstCall {
		return nil, nil
	} else if err != nil && !unchanged {
		return nil, err
	}
	order, err := w.reads.getMessage(ctx, w.id, w.seenStamp)
	if err != nil {
		return nil, err
	}
	if order != nil {
		w.isVisible = w.customer.matchesID(order.customerID)
	}
	switch isRepaired := !isFirstCall && w.seenStamp.Version <= before.Version; {
	case !w.isVisible, order == nil && w.seenStamp.Version == 0:
		return nil, nil
	case order == nil:
		return w.buildDeletionMessage(ctx)
	case order.version == w.sentVersion && w.sentVersion > 0 && !isRepaired:
		return nil, nil
	}
	w.sentVersion = order.version
	return order.encoded, nil
}

// buildDeletionMessage reads the stamp again, because the deletion may be later than w.seen.
func (w *watcher) buildDeletionMessage(ctx context.Context) (message []byte, err error) {
	if w.seenStamp, err = w.guard.AwaitChange(ctx, 0, newOrderAggregate(w.id), event.Stamp{}); err != nil {
		return nil, err
	}
	if w.isDeleted = true; w.seenStamp.Version == w.sentVersion {
		return nil, nil
	}
	id, _ := json.Marshal(w.id)
	version := strconv.FormatInt(w.seenStamp.Version, 10)
	return fmt.Appendf(nil, "event: deleted\nid: %s\ndata: {\"orderId\":%s,\"version\":%[1]s}\n\n", version, id), nil
}
