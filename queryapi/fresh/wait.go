package fresh

import (
	"context"
	"errors"
	"slices"
	"time"

	"freshet.test/freshet/connect/event"
)

// MaxWaiters is the maximum number of requests and streams that wait on one guard.
const MaxWaiters = 20_000

// The errors of a wait.
var (
	ErrTimeout         = errors.New("timed out waiting for the read model")
	ErrTooManyWaiters  = errors.New("too many requests are waiting for the read model")
	ErrStopped         = errors.New("the service is shutting down")
	ErrNotRunning      = errors.New("fresh.Guard.Run has not been called; start it with `go guard.Run(ctx)`")
	ErrMultipleServers = errors.New("the read database's pool reaches more than one PostgreSQL server, and one may lag; " +
		"use an address that leads to one server, and after a failover close the pool's connections to the old one")
)

type stampLookup func(event.Aggregate) event.Stamp

// waiter waits for a condition on the versions of some aggregates.
type waiter struct {
	aggregates []event.Aggregate
	isMet      func(*snapshot, stampLookup) bool
	// polled is closed after the first poll, and met once the condition has held.
	polled, met chan struct{}
	snapshot    *snapshot
}

// evaluateCondition is called only by the goroutine of Run. v is nil if the poll failed.
func (w *waiter) evaluateCondition(v *snapshot, stamps stampLookup) {
	if w.snapshot == nil && v != nil && (v.poolCheck.isSingleServer || len(w.aggregates) == 0) && w.isMet(v, stamps) {
		w.snapshot = v
		close(w.met)
	}
	select {
	case <-w.polled:
	default:
		close(w.polled)
	}
}

// Waiting returns the number of waiting requests and streams.
func (g *Guard) Waiting() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.waiters)
}

func (g *Guard) listWaiters() (waiters []*waiter, idsByType map[string][]string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	idsByType, isListed := map[string][]string{}, map[event.Aggregate]bool{}
	for w := range g.waiters {
		waiters = append(waiters, w)
		for _, a := range w.aggregates {
			if !isListed[a] {
				isListed[a], idsByType[a.Type] = true, append(idsByType[a.Type], a.ID)
			}
		}
	}
	return waiters, idsByType
}

// waitForCondition polls at least once, even if timeout is 0.
func (g *Guard) waitForCondition(ctx context.Context, timeout time.Duration, aggregates []event.Aggregate, isMet func(*snapshot, stampLookup) bool) (*snapshot, error) {
	select {
	case <-g.started:
	case <-time.After(startTimeout):
		return nil, ErrNotRunning
	}
	w := &waiter{aggregates: aggregates, isMet: isMet, polled: make(chan struct{}), met: make(chan struct{})}
	g.mu.Lock()
	if len(g.waiters) >= MaxWaiters {
		g.mu.Unlock()
		return nil, ErrTooManyWaiters
	}
	g.waiters[w], g.lastWaiterAt = struct{}{}, time.Now()
	g.onWaiter()
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.waiters, w)
	}()
	g.requestPoll()

	var polledAfterTimeout <-chan struct{}
	for timer := time.After(timeout); ; {
		select {
		case <-w.met:
			return w.snapshot, nil
		case <-timer:
			polledAfterTimeout = w.polled
		case <-polledAfterTimeout:
			select {
			case <-w.met:
				return w.snapshot, nil
			default:
			}
			if v := g.snapshot.Load(); v != nil && !v.poolCheck.isSingleServer {
				return nil, ErrMultipleServers
			}
			return nil, ErrTimeout
		case <-g.stopped:
			return nil, ErrStopped
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (g *Guard) waitForTokens(ctx context.Context, timeout time.Duration, tokens []event.Token) (*snapshot, error) {
	aggregates := make([]event.Aggregate, len(tokens))
	for i, token := range tokens {
		aggregates[i] = token.Aggregate
	}
	audit := auditWait{startedAt: time.Now()}
	return g.waitForCondition(ctx, timeout, aggregates, func(v *snapshot, stamps stampLookup) bool {
		if slices.ContainsFunc(tokens, v.needsAudit) && !audit.observeSnapshot(v) {
			g.hasAuditWaiter = true
			return false
		}
		return !slices.ContainsFunc(tokens, func(t event.Token) bool {
			return !v.needsAudit(t) && !v.isUnrelatedType(t.Type) && !stamps(t.Aggregate).Includes(t.Stamp)
		})
	})
}

// Await blocks until the read model includes the changes that tokens identify, or timeout elapses. It is the wait of
// [Guard.Middleware], for callers that are not HTTP handlers.
func (g *Guard) Await(ctx context.Context, timeout time.Duration, tokens ...event.Token) error {
	_, err := g.waitForTokens(ctx, timeout, tokens)
	return err
}

// AwaitChange blocks until a's stamp in the read model differs from the stamp from, and returns it. An aggregate that
// was never in the read model has the zero stamp.
func (g *Guard) AwaitChange(ctx context.Context, timeout time.Duration, a event.Aggregate, from event.Stamp) (event.Stamp, error) {
	var current event.Stamp
	_, err := g.waitForCondition(ctx, timeout, []event.Aggregate{a}, func(_ *snapshot, stamps stampLookup) bool {
		current = stamps(a)
		return current.Version != from.Version || !current.OccurredAt.Equal(from.OccurredAt)
	})
	if err != nil {
		return from, err
	}
	return current, nil
}
