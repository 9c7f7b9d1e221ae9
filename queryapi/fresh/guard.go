package fresh

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

const (
	// Polling also covers the notifications that PgBouncer or a reconnect loses.
	pollInterval = 250 * time.Millisecond
	queryTimeout = 2 * time.Second
	// An older snapshot may come from a database that has since been replaced.
	snapshotLifetime = time.Second
	// Freshness that does not advance for stallTimeout may come from the old server of a failover.
	stallTimeout = 5 * time.Second
	// A request may arrive before the goroutine of Run is scheduled.
	startTimeout = time.Second
)

var unknownAsOf = time.Unix(0, 0)

// Guard tracks the freshness of one projection. It works only while [Guard.Run] runs.
type Guard struct {
	pool         *pgxpool.Pool
	projection   string
	servers      *serverTracker
	pollRequests chan struct{}
	started      chan struct{}
	stopped      chan struct{}
	snapshot     atomic.Pointer[snapshot]

	mu      sync.Mutex
	waiters map[*waiter]struct{}
	// lastWaiterAt is when the latest waiter was added. The next waiter calls onWaiter.
	lastWaiterAt time.Time
	onWaiter     func()

	// Only the goroutine of Run accesses these fields.
	lastServed readdb.ServedGeneration
	advancedAt time.Time
	// futureTimes are the stored AsOf and OthersAsOf that were last seen ahead of the database's clock.
	futureTimes [2]time.Time
	// hasAuditWaiter is true if the last poll left a request waiting for an audit.
	hasAuditWaiter bool
}

// snapshot is the result of one poll. The read model only advances, so it remains a lower bound for later queries.
type snapshot struct {
	readdb.ServedGeneration
	// readAt is before the poll's query, and completedAt after it.
	readAt, completedAt time.Time
	poolCheck           *poolCheck
}

// New returns a guard of the projection whose views are in the schema of that name. The guard runs its queries on
// readDB, and never resets or reconfigures it.
func New(readDB *pgxpool.Pool, projection string) *Guard {
	return &Guard{
		pool: readDB, projection: projection, servers: newServerTracker(readDB), waiters: map[*waiter]struct{}{}, onWaiter: func() {},
		pollRequests: make(chan struct{}, 1), started: make(chan struct{}), stopped: make(chan struct{}),
	}
}

// OpenWithPool is [New] on a new pool, which the caller must close. The guard identifies the server of each connection
// before its first use, and resets the pool after a failover that leaves the old server running.
func OpenWithPool(ctx context.Context, config *pgxpool.Config, projection string) (*Guard, *pgxpool.Pool, error) {
	g, afterConnect := New(nil, projection), config.AfterConnect
	config = config.Copy()
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		if afterConnect != nil {
			if err := afterConnect(ctx, conn); err != nil {
				return err
			}
		}
		return g.servers.recordConnection(ctx, conn)
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, nil, err
	}
	g.pool, g.servers.pool, g.servers.ownsPool = pool, pool, true
	return g, pool, nil
}

// Run polls the read model until ctx is canceled, and then fails all waits with [ErrStopped]. It keeps one connection
// outside the pool.
func (g *Guard) Run(ctx context.Context) {
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() { g.listenForNotifications(ctx) })
	g.runPolls(ctx)
}

func (g *Guard) runPolls(ctx context.Context) {
	close(g.started)
	defer close(g.stopped)
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for isFailing := false; ; {
		started := time.Now()
		err := g.pollReadModel(ctx)
		if err != nil && !isFailing && ctx.Err() == nil {
			slog.Warn("cannot poll the read model", "projection", g.projection, "error", err)
		}
		isFailing = err != nil
		// With thousands of waiters, a poll for every notification would use a whole core.
		if elapsed := time.Since(started); elapsed > 2*time.Millisecond && !isFailing {
			time.Sleep(min(2*elapsed, pollInterval))
		}
		var auditPoll <-chan time.Time
		if g.hasAuditWaiter {
			g.hasAuditWaiter, auditPoll = false, time.After(auditPollInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-auditPoll:
		case <-g.pollRequests:
		}
	}
}

// Ready returns nil if the projection has been built and can be read, and the pool leads to one server.
func (g *Guard) Ready(ctx context.Context) error {
	var served readdb.ServedGeneration
	if err := postgres.RunBatch(ctx, g.pool, func(batch *pgx.Batch) { readdb.QueueReadServed(batch, g.projection, &served) }); err != nil {
		return explainMissingReadModel(err)
	}
	if !g.servers.checkPool(ctx, served.GetServerID()).isSingleServer {
		return ErrMultipleServers
	}
	return nil
}

func explainMissingReadModel(err error) error {
	if postgres.IsUndefinedTable(err) {
		return errors.New("the read model does not exist yet; a projector builds it")
	}
	return err
}

func (g *Guard) requestPoll() {
	select {
	case g.pollRequests <- struct{}{}:
	default:
	}
}

// pollReadModel reads the freshness, and the stamp of every aggregate that has a waiter, in one round trip.
func (g *Guard) pollReadModel(ctx context.Context) error {
	queryCtx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	waiters, idsByType := g.listWaiters()
	next, stamps := &snapshot{readAt: time.Now()}, map[string]map[string]event.Stamp{}
	err := postgres.RunBatch(queryCtx, g.pool, func(batch *pgx.Batch) {
		readdb.QueueReadServed(batch, g.projection, &next.ServedGeneration)
		for aggregateType, ids := range idsByType {
			// Unknown types from clients must not each add a statement to the poll that all requests depend on.
			if slices.Contains(g.lastServed.AggregateTypes, aggregateType) {
				stamps[aggregateType] = readdb.QueueReadServedStamps(batch, g.projection, aggregateType, ids)
			}
		}
	})
	if err = explainMissingReadModel(err); err != nil {
		next = nil
	} else {
		next.completedAt = time.Now()
		queriedTypes := g.lastServed.AggregateTypes
		if g.checkForFailover(ctx, next.ServedGeneration); !slices.Equal(queriedTypes, next.AggregateTypes) {
			return g.pollReadModel(ctx)
		}
		next.poolCheck = g.servers.checkPool(ctx, next.GetServerID())
		g.discardUnprovenFreshness(next)
	}
	g.snapshot.Store(next)
	for _, w := range waiters {
		w.evaluateCondition(next, func(a event.Aggregate) event.Stamp { return stamps[a.Type][a.ID] })
	}
	return err
}

// checkForFailover checks for a failover whenever the freshness has not advanced for stallTimeout.
func (g *Guard) checkForFailover(ctx context.Context, served readdb.ServedGeneration) {
	hasAdvanced := !served.OthersAsOf.Equal(g.lastServed.OthersAsOf) // AsOf does not advance while an aggregate is parked
	if !hasAdvanced && time.Since(g.advancedAt) > stallTimeout {
		g.servers.followFailover(ctx, served.GetServerID())
		hasAdvanced = true
	}
	if g.lastServed = served; hasAdvanced {
		g.advancedAt = time.Now()
	}
}

// discardUnprovenFreshness replaces each time in v that the guard cannot guarantee with unknownAsOf. A time in the future
// was stored before the clock stepped back, so it stays unproven when the clock reaches it again.
func (g *Guard) discardUnprovenFreshness(v *snapshot) {
	for i, asOf := range [...]*time.Time{&v.AsOf, &v.OthersAsOf} {
		if asOf.After(v.Now) {
			g.futureTimes[i] = *asOf
		}
		if asOf.Equal(g.futureTimes[i]) || !v.poolCheck.isSingleServer {
			*asOf = unknownAsOf
		}
	}
}

// isUnrelatedType reports whether the projection ignores the events of aggregateType.
func (v *snapshot) isUnrelatedType(aggregateType string) bool {
	return v.AggregateTypes != nil && !slices.Contains(v.AggregateTypes, aggregateType)
}
