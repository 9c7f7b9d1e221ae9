package fresh

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/readdb"
)

const (
	// The probes are open at the same time, so that a least-connections balancer distributes them too.
	probeCount    = 6
	probeInterval = time.Second
	// A random balancer can send all the probes of one check to one server, so evidence of it lasts for several checks.
	balancerEvidenceLifetime = 10 * probeInterval
)

// serverTracker checks that all connections of a pool lead to one server. A version that the guard has read on one
// server does not apply to another, such as a lagging standby.
type serverTracker struct {
	pool *pgxpool.Pool
	// ownsPool means that recordConnection is the pool's AfterConnect hook, and that the pool may be reset.
	ownsPool bool
	latest   atomic.Pointer[poolCheck]

	mu             sync.Mutex
	connections    map[*pgconn.PgConn]readdb.ServerID
	balancerSeenAt time.Time
}

// poolCheck is the immutable result of one check.
type poolCheck struct {
	server readdb.ServerID
	// isSingleServer means that no connection was found to lead to another server.
	isSingleServer, isBalanced bool
	// epoch increases whenever another server is seen.
	epoch int64
	// openedCount is the pool's NewConnsCount before the check.
	openedCount int64
	// expiresAt is zero if the result holds until the pool opens a connection.
	expiresAt time.Time
}

func newServerTracker(pool *pgxpool.Pool) *serverTracker {
	t := &serverTracker{pool: pool, connections: map[*pgconn.PgConn]readdb.ServerID{}}
	t.latest.Store(&poolCheck{expiresAt: time.Now()})
	return t
}

// checkPool reports whether the pool leads only to server. It makes no round trip unless the pool has changed, and
// never waits for a pooled connection, since its caller may hold the last one.
func (t *serverTracker) checkPool(ctx context.Context, server readdb.ServerID) *poolCheck {
	if latest := t.latest.Load(); t.isReusable(latest, server) {
		return latest
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if latest := t.latest.Load(); t.isReusable(latest, server) {
		return latest
	}
	return t.runCheck(ctx, server)
}

// isUnchangedSince reports whether the pool has led only to the server of earlier since that check.
func (t *serverTracker) isUnchangedSince(ctx context.Context, earlier *poolCheck) bool {
	return t.latest.Load().epoch == earlier.epoch && t.checkPool(ctx, earlier.server).epoch == earlier.epoch
}

func (t *serverTracker) isReusable(check *poolCheck, server readdb.ServerID) bool {
	if !check.expiresAt.IsZero() && !time.Now().Before(check.expiresAt) {
		return false
	}
	return check.isBalanced || check.server == server && (!check.isSingleServer || check.openedCount == t.pool.Stat().NewConnsCount())
}

// runCheck requires t.mu.
func (t *serverTracker) runCheck(ctx context.Context, server readdb.ServerID) *poolCheck {
	ctx = context.WithoutCancel(ctx) // other requests share the result
	previous, isOther := t.latest.Load(), func(id readdb.ServerID) bool { return id != server }
	check := &poolCheck{server: server, epoch: previous.epoch, openedCount: t.pool.Stat().NewConnsCount()}

	t.identifyIdleConnections(ctx, server)
	check.isSingleServer = !slices.ContainsFunc(slices.Collect(maps.Values(t.connections)), isOther)
	// A connection that the application is using cannot be queried, so probes show where new connections lead.
	hasUnidentified := !t.ownsPool && int(t.pool.Stat().TotalConns()) > len(t.connections)
	if hasUnidentified || !check.isSingleServer {
		check.expiresAt = time.Now().Add(pollInterval)
	}
	isUnconfirmed := previous.server != server || !previous.isSingleServer || hasUnidentified && previous.openedCount != check.openedCount
	if check.isSingleServer && isUnconfirmed || previous.isBalanced {
		probed := t.probeServers(ctx, probeCount)
		if len(probed) > 1 {
			t.balancerSeenAt = time.Now()
		}
		if check.isBalanced = time.Since(t.balancerSeenAt) < balancerEvidenceLifetime; check.isBalanced || slices.ContainsFunc(probed, isOther) {
			check.isSingleServer, check.expiresAt = false, time.Now().Add(probeInterval)
		}
	}

	if !check.isSingleServer || previous.server != server {
		check.epoch++
	}
	t.latest.Store(check)
	if !check.isSingleServer && (previous.isSingleServer || previous.server == 0) {
		slog.Warn("freshness is unknown and tokens are rejected", "error", ErrMultipleServers)
	}
	if t.ownsPool && !check.isSingleServer && !check.isBalanced {
		t.pool.Reset()
	}
	return check
}

// followFailover resets the guard's own pool if a new connection does not lead to server.
func (t *serverTracker) followFailover(ctx context.Context, server readdb.ServerID) {
	if t.ownsPool && !t.latest.Load().isBalanced && slices.ContainsFunc(t.probeServers(ctx, 1), func(id readdb.ServerID) bool { return id != server }) {
		t.pool.Reset()
	}
}

// recordConnection identifies a new connection before any query uses it.
func (t *serverTracker) recordConnection(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	server, err := readdb.ReadServerID(ctx, conn)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.connections[conn.PgConn()] = server
	if check := *t.latest.Load(); check.server != server && check.isSingleServer {
		check.epoch, check.expiresAt = check.epoch+1, time.Now()
		t.latest.Store(&check)
	}
	return nil
}

// identifyIdleConnections updates t.connections. It also queries those recorded for a server other than expected, which
// closes them if that server has stopped.
func (t *serverTracker) identifyIdleConnections(ctx context.Context, expected readdb.ServerID) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var queries sync.WaitGroup
	results := map[*pgconn.PgConn]*readdb.ServerID{}
	for _, conn := range t.pool.AcquireAllIdle(ctx) {
		physical, server := conn.Conn().PgConn(), new(readdb.ServerID)
		if t.connections[physical] == expected {
			conn.Release()
			continue
		}
		results[physical] = server
		queries.Go(func() {
			defer conn.Release()
			*server, _ = readdb.ReadServerID(ctx, conn.Conn()) // 0 on an error
		})
	}
	queries.Wait()
	for physical, server := range results {
		t.connections[physical] = *server
	}
	maps.DeleteFunc(t.connections, func(physical *pgconn.PgConn, server readdb.ServerID) bool {
		select {
		case <-physical.CleanupDone():
			return true
		default:
			return server == 0
		}
	})
}

// probeServers opens count connections outside the pool, and returns the distinct servers that responded.
func (t *serverTracker) probeServers(ctx context.Context, count int) []readdb.ServerID {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conns, servers := make([]*pgx.Conn, count), make([]readdb.ServerID, count)
	var probes sync.WaitGroup
	for i := range count {
		probes.Go(func() {
			if conn, err := connectOutsidePool(ctx, t.pool); err == nil {
				conns[i] = conn
				servers[i], _ = readdb.ReadServerID(ctx, conn) // 0 on an error
			}
		})
	}
	probes.Wait()
	for _, conn := range conns {
		if conn != nil {
			_ = conn.Close(ctx) // the socket closes even on an error
		}
	}
	slices.Sort(servers)
	return slices.DeleteFunc(slices.Compact(servers), func(id readdb.ServerID) bool { return id == 0 })
}

// connectOutsidePool connects as pool would, with its current credentials.
func connectOutsidePool(ctx context.Context, pool *pgxpool.Pool) (*pgx.Conn, error) {
	config := pool.Config()
	if config.New2Options != nil {
		return pgx.Connect2(ctx, config.ConnConfig.Connect2String, *config.ConnConfig.Connect2Options)
	}
	if config.BeforeConnect != nil {
		if err := config.BeforeConnect(ctx, config.ConnConfig); err != nil {
			return nil, err
		}
	}
	config.ConnConfig.OnNotification = nil // pgx then queues notifications for the listener
	return pgx.ConnectConfig(ctx, config.ConnConfig)
}
