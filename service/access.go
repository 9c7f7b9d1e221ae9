package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"freshet.test/freshet/service/problem"
)

// Scope is a permission that a bearer token grants. No scope implies another.
type Scope string

// The scopes of commands, of queries, and of the monitor and all metrics.
const (
	Write   Scope = "freshet:write"
	Read    Scope = "freshet:read"
	Operate Scope = "freshet:operate"
)

var (
	noToken      = problem.Kind{Status: http.StatusUnauthorized, Name: "no-token", Title: "The request has no bearer token"}
	invalidToken = problem.Kind{Status: http.StatusUnauthorized, Name: "invalid-token", Title: "The bearer token is not accepted"}
	missingScope = problem.Kind{Status: http.StatusForbidden, Name: "insufficient-scope", Title: "The bearer token does not allow this"}
)

func newIssuerUnavailableProblem() *problem.Problem {
	return problem.Unavailable.New("%v; the service's log has the cause", errNoKeys)
}

// Caller holds the claims of a verified bearer token.
type Caller struct {
	// Issuer and Subject together identify the caller.
	Issuer  string
	Subject string
	Scopes  []Scope
	Expiry  time.Time
	// Claims is the token's whole payload, a JSON object. Requests with the same token share it, so do not modify it.
	Claims json.RawMessage
}

type callerKey struct{}

// CallerOf returns the sender of the request that ctx belongs to. Without OIDC, isKnown is false.
func CallerOf(ctx context.Context) (caller Caller, isKnown bool) {
	caller, isKnown = ctx.Value(callerKey{}).(Caller)
	return caller, isKnown
}

// WhileAuthorized returns a context that is also canceled when the caller's token expires. A stream should run under it.
func WhileAuthorized(ctx context.Context) (context.Context, context.CancelFunc) {
	if caller, isKnown := CallerOf(ctx); isKnown {
		return context.WithDeadline(ctx, caller.Expiry)
	}
	return ctx, func() {}
}

func (s Settings) getRequiredScope(method string) Scope {
	switch {
	case s.Scope != "":
		return s.Scope
	case method == http.MethodGet, method == http.MethodHead:
		return Read
	default:
		return Write
	}
}

// CheckScope returns a 403 problem if the caller's token lacks scope. Without OIDC it returns nil. It is for the requests
// that [Settings].IsScopeDeferred selects.
func CheckScope(ctx context.Context, scope Scope) error {
	if caller, isKnown := CallerOf(ctx); isKnown && !slices.Contains(caller.Scopes, scope) {
		return newMissingScopeProblem(scope)
	}
	return nil
}

func newMissingScopeProblem(scope Scope) *problem.Problem {
	return addChallenge(missingScope.At("Authorization", "holds a token without the scope %s", scope), `error="insufficient_scope", `, scope)
}

func addChallenge(p *problem.Problem, code string, scope Scope) *problem.Problem {
	p.Header = http.Header{}
	p.Header.Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="freshet", %sscope="%s"`, code, scope))
	return p
}

// authorizeRequest returns r with its [Caller], or an RFC 6750 rejection. A nil issuer accepts every request.
func (i *issuer) authorizeRequest(r *http.Request, scope Scope) (*http.Request, *problem.Problem) {
	r, rejection := i.authenticateRequest(r, scope)
	if rejection == nil && CheckScope(r.Context(), scope) != nil {
		rejection = newMissingScopeProblem(scope)
	}
	return r, rejection
}

// authenticateRequest is authorizeRequest for any valid token. It uses scope only in the rejection.
func (i *issuer) authenticateRequest(r *http.Request, scope Scope) (*http.Request, *problem.Problem) {
	if i == nil {
		return r, nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return r, addChallenge(noToken.At("Authorization", "must be Bearer and a token from %s with the scope %s", i.url, scope), "", scope)
	}
	switch caller, err := i.verifyToken(r.Context(), strings.TrimSpace(token)); {
	case errors.Is(err, errNoKeys):
		return r, newIssuerUnavailableProblem()
	case err != nil:
		return r, addChallenge(invalidToken.At("Authorization", "holds no valid token: %.300v", err), `error="invalid_token", `, scope)
	default:
		return r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)), nil
	}
}
