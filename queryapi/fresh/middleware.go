package fresh

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/service/problem"
)

// The headers of a request, and of its response.
const (
	TokenHeader        = "Consistency-Token"
	MaxStalenessHeader = "Max-Staleness"
	AsOfHeader         = "Fresh-As-Of"
	HeldBackHeader     = "Held-Back"
)

var (
	notYetVisible = problem.Kind{Status: http.StatusServiceUnavailable, Name: "not-yet-visible", Title: "The read model does not include the command yet"}
	tooStale      = problem.Kind{Status: http.StatusServiceUnavailable, Name: "too-stale", Title: "The read model is older than Max-Staleness"}
)

type aggregateKey struct{}

// RestrictToAggregate declares that the response to r depends on the events of a alone: it joins no other aggregate's
// rows, and reads no sums. Other parked aggregates then do not hold back its freshness. Call it before [Guard.Middleware].
func RestrictToAggregate(r *http.Request, a event.Aggregate) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), aggregateKey{}, a))
}

// About returns r unchanged. A response about one aggregate may join others, so it has the whole projection's freshness.
//
// Deprecated: Use [RestrictToAggregate] if the response joins nothing.
func About(r *http.Request, _ event.Aggregate) *http.Request { return r }

// Middleware blocks a request until the read model includes its tokens, and adds the freshness headers to the response.
// next does not see the query parameter token.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		required, r, rejection := parseRequirement(r)
		v := g.snapshot.Load()
		if rejection == nil {
			v, rejection = g.waitForSnapshot(r.Context(), required)
		}
		asOf, heldBack := v.getFreshness(r.Context())
		w.Header().Set("Cache-Control", "no-cache")
		setFreshnessHeaders(w.Header(), asOf, heldBack)
		if rejection == nil && required.maxStaleness != nil {
			// Both times come from the read database's clock, so local clock skew has no effect.
			if age := v.Now.Sub(asOf) + time.Since(v.readAt); age.Seconds() > *required.maxStaleness {
				rejection = tooStale.At(MaxStalenessHeader, "is %v s, and the response would be %.3f s old", *required.maxStaleness, age.Seconds())
			}
		}
		if rejection != nil {
			rejection.ServeHTTP(w, r)
			return
		}
		verifying := &verifyingWriter{ResponseWriter: w, isSameServer: func() bool { return g.servers.isUnchangedSince(r.Context(), v.poolCheck) }}
		if len(required.tokens) > 0 || required.maxStaleness != nil {
			verifying.rejectionHeader = w.Header().Clone()
		}
		next.ServeHTTP(verifying, r)
		_ = verifying.verifyServer() // for a handler that has written nothing
	})
}

func setFreshnessHeaders(header http.Header, asOf time.Time, heldBack int64) {
	header.Set(AsOfHeader, asOf.UTC().Format(time.RFC3339Nano))
	if heldBack > 0 {
		header.Set(HeldBackHeader, strconv.FormatInt(heldBack, 10))
	}
}

// waitForSnapshot returns a snapshot that includes the required tokens. With a rejection it returns the latest
// snapshot, if any.
func (g *Guard) waitForSnapshot(ctx context.Context, required freshnessRequirement) (*snapshot, *problem.Problem) {
	if len(required.tokens) == 0 {
		if v := g.snapshot.Load(); v != nil && time.Since(v.readAt) < snapshotLifetime {
			return v, nil
		}
		required.timeout = 0
	}
	v, err := g.waitForTokens(ctx, required.timeout, required.tokens)
	if err == nil {
		return v, nil
	}
	switch v = g.snapshot.Load(); {
	case errors.Is(err, ErrTooManyWaiters):
		return v, problem.Overloaded.New("%v", err)
	case !errors.Is(err, ErrTimeout):
		return v, problem.Unavailable.New("%v", err)
	case v == nil || len(required.tokens) == 0:
		return v, problem.Unavailable.New("the read model cannot be read, or has not been built yet")
	default:
		return v, notYetVisible.New("the read model did not include every token within %v; repeat the query", required.timeout)
	}
}

// getFreshness returns unknownAsOf if v is nil.
func (v *snapshot) getFreshness(ctx context.Context) (asOf time.Time, heldBack int64) {
	if v == nil {
		return unknownAsOf, 0
	}
	aggregate, isRestricted := ctx.Value(aggregateKey{}).(event.Aggregate)
	if !isRestricted || v.ParkedCount == 0 {
		return v.AsOf, v.ParkedCount
	}
	if _, isParked := slices.BinarySearch(v.ParkedKeys, readdb.FormatParkedKey(aggregate)); isParked {
		return v.AsOf, 1
	}
	return v.OthersAsOf, 0
}
