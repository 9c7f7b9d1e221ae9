package fresh_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const testTimeout = time.Minute

// readModel is the projection "tickets", written as the projector and the auditor write it.
type readModel struct {
	db         *pgxpool.Pool
	generation readdb.Generation
}

func newReadModel(ctx context.Context) (readModel, error) {
	db, err := testdb.CreatePool(ctx)
	if err != nil {
		return readModel{}, err
	}
	return createReadModel(ctx, db)
}

func createReadModel(ctx context.Context, db *pgxpool.Pool) (m readModel, err error) {
	m.db = db
	err = pgx.BeginFunc(ctx, m.db, func(tx pgx.Tx) error {
		m.generation, err = readdb.CreateGeneration(ctx, tx, readdb.Generation{Projection: "tickets", AggregateTypes: []string{"ticket"}}, "")
		return errors.Join(err, readdb.PublishGeneration(ctx, tx, m.generation))
	})
	return m, err
}

// applyTokens adds tickets to the read model, and sends no notification.
func (m readModel) applyTokens(ctx context.Context, tokens ...event.Token) error {
	var states []readdb.AggregateState
	for _, token := range tokens {
		states = append(states, readdb.AggregateState{ID: token.ID, Stamp: token.Stamp})
	}
	return postgres.RunBatch(ctx, m.db, func(batch *pgx.Batch) { readdb.QueueSaveAggregates(batch, m.generation, "ticket", states, nil) })
}

func newTicketToken(id any, version int64) event.Token {
	return event.Token{
		Type: "ticket", ID: fmt.Sprint("T-", id),
		Version: version, OccurredAt: time.Unix(1_800_000_000+version, 0),
	}
}

// fixture is a running guard with a pool of its own, whose statements it counts.
type fixture struct {
	readModel
	*fresh.Guard
	pool *pgxpool.Pool
	stop func()
	*testdb.StatementCounts
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	model, err := newReadModel(t.Context())
	require.NoError(t, err)
	t.Cleanup(model.db.Close)
	f := &fixture{readModel: model}
	f.pool, f.StatementCounts = testdb.NewCountingPool(t, model.db, 2)

	f.Guard = fresh.New(f.pool, "tickets")
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx) })
	f.stop = func() { cancel(); running.Wait() }
	t.Cleanup(f.stop)
	require.NoError(t, f.Await(ctx, testTimeout))
	return f
}

// serveRequest responds with the query string that the handler received. headers alternates names and values.
func (f *fixture) serveRequest(r *http.Request, headers ...string) *httptest.ResponseRecorder {
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	w := httptest.NewRecorder()
	f.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.RawQuery) })).ServeHTTP(w, r)
	return w
}

func newGetRequest(query string) *http.Request {
	return httptest.NewRequest(http.MethodGet, "/?"+query, nil)
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until ", description)
		}
	}
}

func TestQueryWithoutTokenCostsNoRoundTrip(t *testing.T) {
	f := newFixture(t)
	before, startedAt := f.Batches.Load(), time.Now()
	for range 5000 {
		if w := f.serveRequest(newGetRequest("")); w.Header().Get(fresh.AsOfHeader) == "" {
			t.Fatalf("actual %d with %v", w.Code, w.Header())
		}
	}
	if roundTrips, polls := f.Batches.Load()-before, int64(time.Since(startedAt)/(250*time.Millisecond))+5; roundTrips > polls {
		t.Errorf("%d round trips, of which at most %d are the guard's own", roundTrips, polls)
	}
}

func TestWaitersHoldNoConnectionAndAreBounded(t *testing.T) {
	f := newFixture(t)
	var waiters errgroup.Group
	tokens := make([]event.Token, 100)
	for i := range tokens {
		tokens[i] = newTicketToken(i, 1)
	}
	for i := range fresh.MaxWaiters {
		waiters.Go(func() error { return f.Await(t.Context(), 2*testTimeout, tokens[i%len(tokens)]) })
	}
	waitUntil(t, "all waiters are registered", func() bool { return f.Waiting() == fresh.MaxWaiters })
	if acquiredCount := f.pool.Stat().AcquiredConns(); acquiredCount > 1 {
		t.Errorf("%d connections are in use", acquiredCount)
	}
	require.NoError(t, f.pool.Ping(t.Context()))
	if w := f.serveRequest(newGetRequest("token=" + tokens[0].String())); !strings.Contains(w.Body.String(), "problem:overloaded") {
		t.Errorf("waiter above the limit: actual %d %s", w.Code, w.Body)
	}
	require.NoError(t, f.applyTokens(t.Context(), tokens...))
	require.NoError(t, waiters.Wait())
	if n := f.Waiting(); n != 0 {
		t.Errorf("%d waiters remain", n)
	}
}

func TestAwaitAcceptsOnlyAppliedTokens(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.applyTokens(t.Context(), newTicketToken(1, 3)))
	require.NoError(t, f.Await(t.Context(), testTimeout, newTicketToken(1, 3), newTicketToken(1, 1)))
	reused := newTicketToken(1, 2)
	reused.OccurredAt = reused.OccurredAt.Add(time.Hour) // by a write database that was restored
	for _, token := range []event.Token{newTicketToken(1, 4), newTicketToken(2, 1), reused} {
		if err := f.Await(t.Context(), 0, newTicketToken(1, 1), token); !errors.Is(err, fresh.ErrTimeout) {
			t.Errorf("%+v: actual %v", token.Stamp, err)
		}
	}
	if w := f.serveRequest(newGetRequest("a=%20&token=" + newTicketToken(1, 3).String() + "&tokens=b&token=")); w.Body.String() != "a=%20&tokens=b" {
		t.Errorf("the handler saw %q", w.Body)
	}
}

func TestTokensOfUnrelatedTypesAddNoStatements(t *testing.T) {
	f := newFixture(t)
	tokens := make([]event.Token, 1000)
	for i := range tokens {
		tokens[i] = newTicketToken(1, 1)
		tokens[i].Type = fmt.Sprint("other", i)
	}
	before := f.Statements.Load()
	require.NoError(t, f.Await(t.Context(), testTimeout, tokens...))
	if n := f.Statements.Load() - before; n >= int64(len(tokens)) {
		t.Errorf("the tokens took %d statements", n)
	}
}

func TestHeadersReflectAuditedFreshness(t *testing.T) {
	f := newFixture(t)
	if w := f.serveRequest(newGetRequest(""), fresh.MaxStalenessHeader, "86400"); w.Code != http.StatusServiceUnavailable || w.Header().Get(fresh.AsOfHeader) != "1970-01-01T00:00:00Z" {
		t.Errorf("before any audit: actual %d with %v", w.Code, w.Header())
	}
	parked, other := newTicketToken(1, 1).Aggregate, newTicketToken(2, 1).Aggregate
	now := time.Now().UTC().Truncate(time.Second)
	hourAgo := now.Add(-time.Hour)
	require.NoError(t, readdb.SaveFreshness(t.Context(), f.db, f.generation, 0, readdb.Freshness{
		AsOf: hourAgo, OthersAsOf: now, ParkedKeys: []string{readdb.FormatParkedKey(parked), "ticket/T-9"}, ParkedCount: 2,
	}))
	require.NoError(t, f.Await(t.Context(), testTimeout))
	for name, c := range map[string]struct {
		request  *http.Request
		status   int
		asOf     time.Time
		heldBack string
	}{
		"a list":         {newGetRequest(""), http.StatusServiceUnavailable, hourAgo, "2"},
		"the parked one": {fresh.RestrictToAggregate(newGetRequest(""), parked), http.StatusServiceUnavailable, hourAgo, "1"},
		"another":        {fresh.RestrictToAggregate(newGetRequest(""), other), http.StatusOK, now, ""},
	} {
		w := f.serveRequest(c.request, fresh.MaxStalenessHeader, "3000")
		if w.Code != c.status || w.Header().Get(fresh.AsOfHeader) != c.asOf.Format(time.RFC3339) || w.Header().Get(fresh.HeldBackHeader) != c.heldBack {
			t.Errorf("%s: actual %d with %v", name, w.Code, w.Header())
		}
	}

	require.NoError(t, readdb.DropGeneration(t.Context(), f.db, f.generation))
	waitUntil(t, "requests for a dropped read model are rejected", func() bool {
		w := f.serveRequest(newGetRequest(""))
		return strings.Contains(w.Body.String(), "problem:unavailable") && w.Header().Get(fresh.AsOfHeader) == "1970-01-01T00:00:00Z"
	})
}

func TestParkedAggregateDoesNotResetPool(t *testing.T) {
	f := newFixture(t)
	opened := f.pool.Stat().NewConnsCount()
	for startedAt := time.Now(); time.Since(startedAt) < 6*time.Second; time.Sleep(100 * time.Millisecond) {
		require.NoError(t, readdb.SaveFreshness(t.Context(), f.db, f.generation, 0, readdb.Freshness{AsOf: time.Unix(1, 0), OthersAsOf: time.Now(), ParkedCount: 1}))
	}
	if now := f.pool.Stat().NewConnsCount(); now != opened {
		t.Errorf("the pool was reset %d times", now-opened)
	}
}

func TestWaitEndsWhenContextOrGuardStops(t *testing.T) {
	f := newFixture(t)
	ended := make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	for _, ctx := range []context.Context{ctx, t.Context()} {
		go func() {
			_, err := f.AwaitChange(ctx, testTimeout, newTicketToken(1, 1).Aggregate, event.Stamp{})
			ended <- err
		}()
	}
	waitUntil(t, "both waiters are registered", func() bool { return f.Waiting() == 2 })
	if cancel(); !errors.Is(<-ended, context.Canceled) {
		t.Error("a wait outlived its context")
	}
	if f.stop(); !errors.Is(<-ended, fresh.ErrStopped) {
		t.Error("a wait outlived the guard")
	}
}

func TestGuardListensOnlyWhileWaitersExist(t *testing.T) {
	f := newFixture(t)
	newStatementCheck := func(lastStatement string) func() bool {
		return func() (seen bool) {
			require.NoError(t, postgres.RunBatch(t.Context(), f.db, func(batch *pgx.Batch) { readdb.QueueNotify(batch, "tickets") }))
			require.NoError(t, f.db.QueryRow(t.Context(), `select exists (select from pg_stat_activity
				where datname = current_database() and state = 'idle' and starts_with(query, $1))`, lastStatement).Scan(&seen))
			return seen
		}
	}
	waitUntil(t, "the guard stops listening", newStatementCheck("unlisten"))
	var waiter errgroup.Group
	waiter.Go(func() error { return f.Await(t.Context(), testTimeout, newTicketToken(1, 1)) })
	waitUntil(t, "the guard listens again", newStatementCheck("listen"))
	require.NoError(t, f.applyTokens(t.Context(), newTicketToken(1, 1)))
	require.NoError(t, waiter.Wait())
}
