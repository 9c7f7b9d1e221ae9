package fresh_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/queryapi/fresh"
)

const unknownAsOf = "1970-01-01T00:00:00Z"

func TestFreshnessInTheFutureIsUnknown(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	requireStatus := func(phase string, expected int) {
		t.Helper()
		require.NoError(t, f.Await(t.Context(), testTimeout))
		for _, r := range []*http.Request{newGetRequest(""), fresh.RestrictToAggregate(newGetRequest(""), newTicketToken(1, 1).Aggregate)} {
			w := f.serveRequest(r, fresh.MaxStalenessHeader, "60")
			if w.Code != expected || (w.Header().Get(fresh.AsOfHeader) == unknownAsOf) != (expected != http.StatusOK) {
				t.Errorf("%s: actual %d with %v, expected %d", phase, w.Code, w.Header(), expected)
			}
		}
	}
	storeAsOf := func(asOf time.Time) {
		_, err := f.db.Exec(t.Context(), `update `+f.generation.QuoteTable("freshness")+` set fresh_as_of = $1, others_as_of = $1, held_back = 1`, asOf)
		require.NoError(t, err)
	}
	future := time.Now().Add(3 * time.Second)
	storeAsOf(future)
	requireStatus("before the stored time", http.StatusServiceUnavailable)
	time.Sleep(time.Until(future))
	requireStatus("after the clock has reached the stored time", http.StatusServiceUnavailable)
	storeAsOf(time.Now())
	requireStatus("after the next audit", http.StatusOK)
}

func TestAboutDoesNotOverstateTheFreshnessOfAJoin(t *testing.T) {
	f := newFixture(t)
	now := time.Now().UTC().Truncate(time.Second)
	hourAgo := now.Add(-time.Hour)
	for _, joined := range []event.Aggregate{{Type: "customer", ID: "C-1"}, newTicketToken(9, 1).Aggregate} {
		require.NoError(t, readdb.SaveFreshness(t.Context(), f.db, f.generation, 0, readdb.Freshness{
			AsOf: hourAgo, OthersAsOf: now, ParkedKeys: []string{readdb.FormatParkedKey(joined)}, ParkedCount: 1,
		}))
		require.NoError(t, f.Await(t.Context(), testTimeout))
		header := f.serveRequest(fresh.About(newGetRequest(""), newTicketToken(1, 1).Aggregate)).Header()
		if header.Get(fresh.AsOfHeader) != hourAgo.Format(time.RFC3339) || header.Get(fresh.HeldBackHeader) != "1" {
			t.Errorf("with %v parked: actual %v", joined, header)
		}
	}
}

func TestApplicationPoolIsNotResetWithoutAMonitor(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	conn, err := f.pool.Acquire(t.Context())
	require.NoError(t, err)
	physical := conn.Conn().PgConn()
	conn.Release()
	select {
	case <-physical.CleanupDone():
		t.Error("the guard closed a connection of the application's pool")
	case <-time.After(6 * time.Second):
	}
}

func TestGuardWithoutRunRespondsWith503(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	guard := fresh.New(f.pool, "tickets")
	for _, query := range []string{"", "token=" + newTicketToken(1, 1).String()} {
		w := httptest.NewRecorder()
		guard.Middleware(http.NotFoundHandler()).ServeHTTP(w, newGetRequest(query).WithContext(ctx))
		if w.Code != http.StatusServiceUnavailable || !strings.Contains(w.Body.String(), "Guard.Run") {
			t.Errorf("query %q: actual %d %s", query, w.Code, w.Body)
		}
	}
	if err := guard.Await(ctx, testTimeout); !errors.Is(err, fresh.ErrNotRunning) {
		t.Errorf("Await: actual %v", err)
	}
}

func TestTimeoutResponseMakesNoClaimAboutTheCommand(t *testing.T) {
	w := newFixture(t).serveRequest(newGetRequest("token="+newTicketToken(1, 1).String()), "Prefer", "wait=0")
	if body := w.Body.String(); !strings.Contains(body, "problem:not-yet-visible") || strings.Contains(body, "safe") {
		t.Errorf("actual %d %s", w.Code, body)
	}
}

func TestGuardAcceptsAPoolFromNew2(t *testing.T) {
	f := newFixture(t)
	pool, err := pgxpool.New2(t.Context(), f.db.Config().ConnString(), pgxpool.Options{})
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	require.NoError(t, f.applyTokens(t.Context(), newTicketToken(1, 1)))
	require.NoError(t, startGuard(t, fresh.New(pool, "tickets")).Await(t.Context(), testTimeout, newTicketToken(1, 1)))
}
