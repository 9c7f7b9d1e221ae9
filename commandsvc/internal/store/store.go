// Package store executes commands on the write database with group commit: commands that arrive during a commit share
// the next one.
package store

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"

	"freshet.test/freshet/commandsvc/internal/order"
	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/order/orderproblem"
	"freshet.test/freshet/internal/writecache"
	"freshet.test/freshet/service"
	"freshet.test/freshet/service/problem"
)

const (
	maxQueueLength = 4096
	maxQueueBytes  = 64 << 20
	maxGroupSize   = 512
	maxGroupBytes  = 4 << 20
	stateCacheSize = 16_000
	// A group that exceeds leaderTimeout is blocked on a lock or a slow commit, so the next group starts concurrently.
	leaderTimeout = 50 * time.Millisecond
	// commandTimeout starts when a command arrives, so that the queue drains during an outage.
	commandTimeout = 10 * time.Second
)

var errOrderBusy error = orderproblem.Busy.New("the command was not executed; send it again later")

// Idempotency makes a command safe to retry. Its zero value disables that.
type Idempotency struct {
	Key string
	// Caller owns Key. It is zero without OIDC.
	Caller service.Caller
	// RequestHash distinguishes a retry from a different request with the same key.
	RequestHash []byte
}

// Receipt acknowledges a committed command.
type Receipt struct {
	OrderID string `json:"orderId"`
	Version int64  `json:"version"`
	Token   string `json:"token" doc:"Send it to the query API as Consistency-Token to read this change."`
}

// commandResult holds the token of a command's event, or its rejection.
type commandResult struct {
	token     event.Token
	rejection *problem.Problem
}

type request struct {
	command     order.Command
	idempotency Idempotency
	// callerKey and storedKey are the columns caller_key and key of its row in idempotency_keys.
	callerKey, storedKey string

	data     jsontext.Value
	trace    trace.Span
	deadline time.Time

	done     chan error
	result   *commandResult
	replayed bool
	// laterEventCount is the number of events that the group appends to the order after this request's.
	laterEventCount int64
}

// Store accepts commands while [Store.RunWorkers] runs.
type Store struct {
	pool         *pgxpool.Pool
	queue        chan *request
	queueBytes   *semaphore.Weighted
	lockedOrders sync.Map // of *lockedOrder, by id
	stateCache   *writecache.Cache[string, order.State]
}

// NewStore returns a store that writes through pool.
func NewStore(pool *pgxpool.Pool) *Store {
	return &Store{
		pool: pool, queue: make(chan *request, maxQueueLength), queueBytes: semaphore.NewWeighted(maxQueueBytes),
		stateCache: writecache.NewCache[string, order.State](stateCacheSize),
	}
}

// ExecuteCommand blocks until command is committed or rejected. replayed reports whether the result is that of an
// earlier request.
func (s *Store) ExecuteCommand(ctx context.Context, command order.Command, idempotency Idempotency) (_ Receipt, replayed bool, _ error) {
	data, err := json.Marshal(command.Event)
	if err != nil {
		return Receipt{}, false, err
	}
	if len(data) > outbox.MaxDataBytes {
		return Receipt{}, false, problem.TooLarge.At("lines", "make an event of %d bytes, and the most is %d", len(data), outbox.MaxDataBytes)
	}
	// The minimum weight also bounds the number of requests, so the send to s.queue never blocks.
	weight := int64(max(len(data), maxQueueBytes/maxQueueLength))
	if !s.queueBytes.TryAcquire(weight) {
		return Receipt{}, false, problem.Overloaded.New("the command was not executed; send it again later")
	}
	defer s.queueBytes.Release(weight)

	r := &request{
		command: command, idempotency: idempotency, callerKey: idempotency.computeCallerKey(), data: data, trace: trace.SpanFromContext(ctx),
		deadline: time.Now().Add(commandTimeout), done: make(chan error, 1),
	}
	if err := s.waitForOrder(ctx, command.OrderID); err != nil {
		return Receipt{}, false, err
	}
	s.queue <- r
	if err := <-r.done; err != nil {
		return Receipt{}, false, explainMissingColumn(err)
	}
	if r.result.rejection != nil {
		rejection := *r.result.rejection
		if r.replayed {
			rejection.Header = http.Header{"Idempotent-Replayed": {"true"}}
		}
		return Receipt{}, r.replayed, &rejection
	}
	token := r.result.token
	return Receipt{OrderID: token.ID, Version: token.Version, Token: token.String()}, r.replayed, nil
}

// RunWorkers commits groups of commands and deletes expired idempotency keys until ctx is canceled.
func (s *Store) RunWorkers(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { s.expireKeys(ctx) })
	s.runLeader(ctx, &workers)
}

// runLeader commits groups sequentially. When one exceeds leaderTimeout, a new leader takes over the queue.
func (s *Store) runLeader(ctx context.Context, workers *sync.WaitGroup) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-s.queue:
			group := s.collectGroup(first)
			workers.Add(1)
			successor := time.AfterFunc(leaderTimeout, func() {
				defer workers.Done()
				s.runLeader(ctx, workers)
			})
			groupCtx, cancel := context.WithDeadline(ctx, group[len(group)-1].deadline)
			s.commitWithBisection(groupCtx, group, defaultLockTimeout)
			cancel()
			if !successor.Stop() {
				return
			}
			workers.Done()
		}
	}
}

func (s *Store) collectGroup(first *request) []*request {
	group, size := []*request{first}, len(first.data)
	for len(s.queue) > 0 && len(group) < maxGroupSize && size < maxGroupBytes {
		next := <-s.queue
		group, size = append(group, next), size+len(next.data)
	}
	return group
}
