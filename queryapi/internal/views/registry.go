package views

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"freshet.test/freshet/queryapi/fresh"
)

const (
	// Requests find new and changed views themselves. Reloads at reloadInterval find dropped projections and new grants.
	reloadInterval = 2 * time.Second
	reloadTimeout  = 5 * time.Second
)

// catalog is the immutable result of one reload.
type catalog struct {
	startedAt time.Time
	views     []*view
	guards    map[string]*fresh.Guard
}

// findView returns nil if there is no such view.
func (c *catalog) findView(name viewName) *view {
	if i := slices.IndexFunc(c.views, func(v *view) bool { return v.viewName == name }); i >= 0 {
		return c.views[i]
	}
	return nil
}

// registry caches the catalog, and runs a guard for each projection in it until runCtx is canceled.
type registry struct {
	runCtx     context.Context
	pool       *pgxpool.Pool
	guards     *fresh.Group
	reloadLock *semaphore.Weighted
	latest     atomic.Pointer[catalog]
}

func newRegistry(runCtx context.Context, pool *pgxpool.Pool, guards *fresh.Group) *registry {
	r := &registry{runCtx: runCtx, pool: pool, guards: guards, reloadLock: semaphore.NewWeighted(1)}
	r.latest.Store(&catalog{})
	return r
}

// reloadCatalog returns a catalog that was read after the call began. Concurrent calls share a query.
func (r *registry) reloadCatalog(ctx context.Context) (*catalog, error) {
	calledAt := time.Now()
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	if err := r.reloadLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.reloadLock.Release(1)
	if latest := r.latest.Load(); latest.startedAt.After(calledAt) {
		return latest, nil
	}
	startedAt := time.Now()
	views, err := readViews(ctx, r.pool)
	if err != nil {
		return nil, err
	}
	var projections []string
	for _, v := range views {
		projections = append(projections, v.Projection)
	}
	next := &catalog{startedAt, views, r.guards.SetProjections(r.runCtx, slices.Compact(projections))}
	r.latest.Store(next)
	return next, nil
}

// runReloads returns when runCtx is canceled and the guards have stopped.
func (r *registry) runReloads() {
	defer r.guards.SetProjections(r.runCtx, nil)
	for {
		select {
		case <-r.runCtx.Done():
			return
		case <-time.After(reloadInterval):
		}
		if len(r.latest.Load().views) > 0 {
			_, _ = r.reloadCatalog(r.runCtx) // the guards log an outage
		}
	}
}
