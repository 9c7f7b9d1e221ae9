package fresh

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgxlisten"

	"freshet.test/freshet/internal/readdb"
)

// Group runs the guards of a changing set of projections. Together they keep one connection outside the pool, and none while
// the set is empty.
type Group struct {
	servers  *serverTracker
	onChange func(projection string)

	mu           sync.Mutex
	members      map[string]member
	stopListener func()
}

type member struct {
	guard *Guard
	stop  func()
}

// NewGroup returns an empty group on g's pool. g itself need not run. onChange is called when a projection has applied changes. It
// must not block, and a reconnect or PgBouncer loses calls.
func (g *Guard) NewGroup(onChange func(projection string)) *Group {
	return &Group{servers: g.servers, onChange: onChange, members: map[string]member{}, stopListener: func() {}}
}

// SetProjections starts and stops guards so that exactly projections have one, and returns those by name. They run until ctx is
// canceled or a later call omits them.
func (g *Group) SetProjections(ctx context.Context, projections []string) map[string]*Guard {
	g.mu.Lock()
	defer g.mu.Unlock()
	previous, guards := maps.Clone(g.members), map[string]*Guard{}
	for name, m := range previous {
		if !slices.Contains(projections, name) {
			m.stop()
			delete(g.members, name)
		}
	}
	for _, name := range projections {
		if _, isRunning := g.members[name]; !isRunning {
			guard := New(g.servers.pool, name)
			guard.servers = g.servers
			g.members[name] = member{guard, startGoroutine(ctx, guard.runPolls)}
		}
		guards[name] = g.members[name].guard
	}
	if !maps.EqualFunc(previous, g.members, func(member, member) bool { return true }) {
		if g.stopListener(); len(guards) > 0 {
			listener := g.newListener(maps.Clone(guards))
			g.stopListener = startGoroutine(ctx, func(ctx context.Context) { _ = listener.Listen(ctx) }) // it returns only when ctx ends
		}
	}
	return guards
}

func (g *Group) newListener(guards map[string]*Guard) *pgxlisten.Listener {
	listener := &pgxlisten.Listener{
		Connect: func(ctx context.Context) (*pgx.Conn, error) { return connectOutsidePool(ctx, g.servers.pool) },
		LogError: func(context.Context, error) {
			for _, guard := range guards {
				guard.snapshot.Store(nil) // the server may restart from an older backup
			}
		},
		ReconnectDelay: pollInterval,
	}
	for name, guard := range guards {
		listener.Handle(readdb.GetNotificationChannel(name), pgxlisten.HandlerFunc(func(context.Context, *pgconn.Notification, *pgx.Conn) error {
			if g.onChange(name); guard.Waiting() > 0 {
				guard.requestPoll()
			}
			return nil
		}))
	}
	return listener
}

// startGoroutine returns a function that cancels work's context and waits for it to return.
func startGoroutine(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() { cancel(); running.Wait() }
}

// GetLastPollTime is for handlers that share query results. A query that started after this time satisfies the tokens and the
// freshness headers of every request that [Guard.Middleware] has passed on so far.
func (g *Guard) GetLastPollTime() time.Time {
	if v := g.snapshot.Load(); v != nil {
		return v.completedAt
	}
	return time.Now()
}
