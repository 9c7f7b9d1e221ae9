package views

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"reflect"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/service"
	"freshet.test/freshet/service/problem"
)

// maxAttempts bounds the retries of a request that meets one cutover after another.
const maxAttempts = 5

var viewNotFound = problem.Kind{Status: http.StatusNotFound, Name: "view-not-found", Title: "There is no such view"}

// caller is what decides which views and rows a request may read.
type caller struct {
	claims string
	// scopeErr is nil if the caller has freshet:read, or there is no sign-in.
	scopeErr error
}

const emptyClaims = "{}"

func getCaller(ctx context.Context) caller {
	if sender, isKnown := service.CallerOf(ctx); isKnown {
		return caller{string(sender.Claims), service.CheckScope(ctx, service.Read)}
	}
	return caller{claims: emptyClaims}
}

// mayRead is false for a nil view unless c may read every view, so that a rejection does not show which views exist.
func (c caller) mayRead(v *view) bool { return c.scopeErr == nil || v != nil && v.HasPolicy }

func (c caller) checkAccess(name viewName, v *view) error {
	switch {
	case !c.mayRead(v):
		return c.scopeErr
	case v == nil:
		return viewNotFound.New("the projection %.100q has no view %.100q, or does not serve yet; /v1/views lists the views", name.Projection, name.Name)
	case v.BypassesPolicy:
		return problem.Unavailable.New("the view's policy does not apply to the role in FRESHET_READ_DB, which is a superuser, has BYPASSRLS " +
			"or owns the tables; connect as a member of freshet_query")
	}
	return nil
}

// accessView calls read if c may read the view. After an error, it tries again if the cached view was out of date.
func (r *registry) accessView(ctx context.Context, name viewName, c caller, read func(*view, *fresh.Guard) error) error {
	current := r.latest.Load()
	for range maxAttempts {
		v := current.findView(name)
		err := c.checkAccess(name, v)
		if err == nil {
			err = read(v, current.guards[name.Projection])
		}
		if rejection, ok := errors.AsType[*problem.Problem](err); err == nil || postgres.IsOutage(err) ||
			ok && rejection.Status == http.StatusServiceUnavailable && !v.BypassesPolicy {
			return err
		}
		var reloadErr error
		if current, reloadErr = r.reloadCatalog(ctx); reloadErr != nil {
			return reloadErr
		}
		if reflect.DeepEqual(current.findView(name), v) {
			return err
		}
	}
	slog.WarnContext(ctx, "a view changed during each attempt to read it", "projection", name.Projection, "view", name.Name, "attempts", maxAttempts)
	return problem.Unavailable.New("the view is being replaced; repeat the query")
}
