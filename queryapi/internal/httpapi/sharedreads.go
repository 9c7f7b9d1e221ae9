package httpapi

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/queryapi/internal/queries"
)

const (
	// A repair can change an order's row and keep its stamp, so a result is reused only briefly.
	sharedReadLifetime = time.Second
	sharedReadTimeout  = 30 * time.Second
	// The limit leaves connections for queries when many watched orders change at once.
	maxConcurrentSharedReads = 4
)

// sharedReads reads and encodes each version of an order once for all its watchers.
type sharedReads struct {
	queries queries.Queries
	slots   *semaphore.Weighted
	results sync.Map // orderVersion to func() (*orderMessage, error)
}

type orderVersion struct {
	id                  string
	version, unixMicros int64
}

// orderMessage is an order as a server-sent event. Watchers share it, so it is immutable.
type orderMessage struct {
	version    int64
	customerID *string
	encoded    []byte
}

func newSharedReads(q queries.Queries) *sharedReads {
	return &sharedReads{queries: q, slots: semaphore.NewWeighted(maxConcurrentSharedReads)}
}

// getMessage returns nil if there is no such order. The result includes seen, because the first caller with that stamp
// starts the read after it has seen the stamp in the read model.
func (s *sharedReads) getMessage(ctx context.Context, id string, seen event.Stamp) (*orderMessage, error) {
	key := orderVersion{id, seen.Version, seen.OccurredAt.UnixMicro()}
	read, _ := s.results.LoadOrStore(key, sync.OnceValues(func() (*orderMessage, error) {
		message, err := s.readMessage(context.WithoutCancel(ctx), id) // the first caller may disconnect
		if err != nil {
			s.results.Delete(key)
		} else {
			time.AfterFunc(sharedReadLifetime, func() { s.results.Delete(key) })
		}
		return message, err
	}))
	return read.(func() (*orderMessage, error))()
}

func (s *sharedReads) readMessage(ctx context.Context, id string) (*orderMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, sharedReadTimeout)
	defer cancel()
	if err := s.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.slots.Release(1)
	order, err := s.queries.GetOrder(ctx, id)
	if err != nil || order == nil {
		return nil, err
	}
	data, err := json.Marshal(order)
	return &orderMessage{order.Version, order.CustomerID, fmt.Appendf(nil, "id: %d\ndata: %s\n\n", order.Version, data)}, err
}
