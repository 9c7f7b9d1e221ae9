package service

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"freshet.test/freshet/service/problem"
)

const readyTimeout = 2 * time.Second

// router replaces ServeMux, which would redirect paths whose ids contain dots or slashes.
type router struct {
	handler, metrics http.Handler
	ready            func(context.Context) error
	issuer           *issuer // nil without OIDC
	getRequiredScope func(method string) Scope
	isScopeDeferred  func(*http.Request) bool // may be nil
}

func (s router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.EscapedPath(); {
	case path == "/healthz":
		fmt.Fprintln(w, "ok")
	case path == "/readyz":
		s.serveReadiness(w, r)
	case path == "/metrics":
		s.serveWithScope(Operate, false, s.metrics, w, r)
	case s.handler == nil:
		problem.NoRoute.New("this service has /healthz, /readyz and /metrics only").ServeHTTP(w, r)
	case path == "/openapi.json" && r.Method == http.MethodGet: // it documents how to get a token
		r, _ = s.issuer.authenticateRequest(r, Read) // a valid token may add the operations that it opens
		s.handler.ServeHTTP(w, r)
	default:
		s.serveWithScope(s.getRequiredScope(r.Method), s.isScopeDeferred != nil && s.isScopeDeferred(r), s.handler, w, r)
	}
}

func (s router) serveWithScope(scope Scope, isDeferred bool, next http.Handler, w http.ResponseWriter, r *http.Request) {
	checkRequest := s.issuer.authorizeRequest
	if isDeferred {
		checkRequest = s.issuer.authenticateRequest
	}
	r, rejection := checkRequest(r, scope)
	if rejection != nil {
		next = rejection
	}
	next.ServeHTTP(w, r)
}

func (s router) serveReadiness(w http.ResponseWriter, r *http.Request) {
	if s.handler != nil && s.issuer != nil && s.issuer.verifier.Load() == nil {
		newIssuerUnavailableProblem().ServeHTTP(w, r)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), readyTimeout)
	defer cancel()
	err := s.ready(ctx)
	if err == nil {
		fmt.Fprintln(w, "ok")
	} else if _, rejection := s.issuer.authorizeRequest(r, Operate); rejection != nil { // the cause names hosts and roles
		problem.Unavailable.New("not ready; a token with the scope %s is told why", Operate).ServeHTTP(w, r)
	} else {
		problem.Unavailable.New("not ready: %v", err).ServeHTTP(w, r)
	}
}
