package fresh_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/service/migrate"
	"freshet.test/freshet/sql"
)

func startGuard(t *testing.T, guard *fresh.Guard) *fresh.Guard {
	var running sync.WaitGroup
	running.Go(func() { guard.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return guard
}

// serverPair is two PostgreSQL servers with the projection "tickets". Only current has applied ticket(1, 1).
type serverPair struct{ current, lagging *pgxpool.Pool }

func startServerPair(t *testing.T) serverPair {
	current, err := newReadModel(t.Context())
	require.NoError(t, err)
	t.Cleanup(current.db.Close)
	require.NoError(t, current.applyTokens(t.Context(), newTicketToken(1, 1)))
	now := time.Now()
	require.NoError(t, readdb.SaveFreshness(t.Context(), current.db, current.generation, 0, readdb.Freshness{AsOf: now, OthersAsOf: now}))

	server, err := stack.StartStack(t.Context(), stack.Options{Dir: t.TempDir(), FreePorts: true, Only: []stack.Component{stack.ReadDB}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.StopAllComponents()) })
	require.NoError(t, migrate.Apply(t.Context(), server.ReadDB, sql.Engine))
	lagging, err := pgxpool.New(t.Context(), server.ReadDB)
	require.NoError(t, err)
	t.Cleanup(lagging.Close)
	_, err = createReadModel(t.Context(), lagging)
	require.NoError(t, err)
	return serverPair{current.db, lagging}
}

// startGuardWithPool returns a pool that asks useLagging where to open each connection, and a running guard on it.
func (p serverPair) startGuardWithPool(t *testing.T, guardOwnsPool bool, useLagging func() bool) (guard *fresh.Guard, pool *pgxpool.Pool) {
	config := p.current.Config()
	config.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
		if useLagging() {
			*conn = *p.lagging.Config().ConnConfig
		}
		return nil
	}
	var err error
	if guardOwnsPool {
		guard, pool, err = fresh.OpenWithPool(t.Context(), config, "tickets")
	} else {
		pool, err = pgxpool.NewWithConfig(t.Context(), config)
		guard = fresh.New(pool, "tickets")
	}
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return startGuard(t, guard), pool
}

// countTickets requests the lowest row count among connectionCount connections of pool. The handler calls
// beforeQuery first, and still holds the connections when it responds.
func countTickets(guard *fresh.Guard, pool *pgxpool.Pool, query string, connectionCount int, beforeQuery func()) *httptest.ResponseRecorder {
	request, response := newGetRequest(query), httptest.NewRecorder()
	request.Header.Set("Prefer", "wait=0")
	guard.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		beforeQuery()
		lowest := 1
		for range connectionCount {
			var rowCount int
			conn, err := pool.Acquire(r.Context())
			if err == nil {
				defer conn.Release()
				err = conn.QueryRow(r.Context(), `select count(*) from tickets_g1.aggregate_states`).Scan(&rowCount)
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			lowest = min(lowest, rowCount)
		}
		w.Header().Set("ETag", `"1"`)
		fmt.Fprint(w, lowest)
	})).ServeHTTP(response, request)
	return response
}

func TestGuardDetectsPoolThatReachesTwoServers(t *testing.T) {
	t.Parallel()
	servers, withToken, doNothing := startServerPair(t), "token="+newTicketToken(1, 1).String(), func() {}
	requireRejection := func(t *testing.T, w *httptest.ResponseRecorder) {
		t.Helper()
		if w.Code != http.StatusServiceUnavailable || !strings.Contains(w.Body.String(), "more than one PostgreSQL server") || w.Header().Get("ETag") != "" {
			t.Errorf("actual %d %s with %v, expected a 503 that names the cause", w.Code, w.Body, w.Header())
		}
	}
	for name, guardOwnsPool := range map[string]bool{"application pool": false, "guard's pool": true} {
		t.Run(name+"/round robin", func(t *testing.T) {
			var openedCount atomic.Int64
			guard, pool := servers.startGuardWithPool(t, guardOwnsPool, func() bool { return openedCount.Add(1)%2 == 0 })
			if err := guard.Await(t.Context(), 0, newTicketToken(1, 1)); !errors.Is(err, fresh.ErrMultipleServers) {
				t.Errorf("Await: actual %v", err)
			}
			if err := guard.Ready(t.Context()); !errors.Is(err, fresh.ErrMultipleServers) {
				t.Errorf("Ready: actual %v", err)
			}
			requireRejection(t, countTickets(guard, pool, withToken, 4, doNothing))
			if w := countTickets(guard, pool, "", 4, doNothing); w.Code != http.StatusOK || w.Header().Get(fresh.AsOfHeader) != unknownAsOf {
				t.Errorf("without a token: actual %d with %v", w.Code, w.Header())
			}
		})

		for _, query := range []string{withToken, ""} {
			t.Run(fmt.Sprintf("%s/rerouted during a request/token=%t", name, query != ""), func(t *testing.T) {
				var rerouted atomic.Bool
				guard, pool := servers.startGuardWithPool(t, guardOwnsPool, rerouted.Load)
				if w := countTickets(guard, pool, query, 2, doNothing); w.Body.String() != "1" || w.Header().Get(fresh.AsOfHeader) == unknownAsOf {
					t.Fatalf("on one server: actual %d %s with %v", w.Code, w.Body, w.Header())
				}
				w := countTickets(guard, pool, query, 5, func() { rerouted.Store(true) })
				if query != "" {
					requireRejection(t, w)
				} else if w.Body.String() != "0" || w.Header().Get(fresh.AsOfHeader) != unknownAsOf {
					t.Errorf("actual %d %s with %v", w.Code, w.Body, w.Header())
				}
			})
		}
	}

	t.Run("the guard's pool follows a failover", func(t *testing.T) {
		var failedOver atomic.Bool
		guard, pool := servers.startGuardWithPool(t, true, func() bool { return !failedOver.Load() })
		require.NoError(t, guard.Await(t.Context(), testTimeout))
		failedOver.Store(true)
		require.NoError(t, guard.Await(t.Context(), 20*time.Second, newTicketToken(1, 1)))
		if w := countTickets(guard, pool, withToken, 4, doNothing); w.Body.String() != "1" {
			t.Errorf("actual %d %s", w.Code, w.Body)
		}
	})
}
