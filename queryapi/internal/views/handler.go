package views

import (
	"context"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/negotiation"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/labstack/echo/v4"

	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/internal/sse"
	"freshet.test/freshet/service/api"
)

const (
	rootPath = "/v1/views"
	jsonType = "application/json"
)

// Handler serves /v1/views, adds it to /openapi.json, and passes other requests on.
type Handler struct {
	api      *api.API
	next     http.Handler
	registry *registry
	executor *executor
	feeds    *feedSet
	// hasSignIn is set before the first request.
	hasSignIn bool
}

// NewHandler returns a handler whose guards and streams end with runCtx. guard is any guard on pool, and need not run. next may be nil.
func NewHandler(runCtx context.Context, pool *pgxpool.Pool, guard *fresh.Guard, next http.Handler) *Handler {
	h := &Handler{api: api.New("Freshet query API"), next: next, executor: newExecutor(pool)}
	h.feeds = &feedSet{executor: h.executor, slots: newPoolShare(pool, 4), feeds: map[feedKey]*feed{}}
	h.registry = newRegistry(runCtx, pool, guard.NewGroup(h.feeds.signalChange))
	h.feeds.registry = h.registry

	h.api.Echo.Use(sse.KeepEventSourceReconnecting)
	api.Register(h.api, huma.Operation{
		OperationID: "listViews", Method: http.MethodGet, Path: rootPath, Summary: "The SQL projections, with the views that the caller may read",
	}, h.listProjections)
	// Each view has its own parameters, so these routes are described by addViewOperations.
	h.api.Echo.GET(rootPath+"/:projection/:view", h.guardRoute(h.serveRows))
	h.api.Echo.GET(rootPath+"/:projection/:view/watch", h.guardRoute(h.serveWatch))
	return h
}

// TrackProjections stops the guards of dropped projections. It returns when runCtx is canceled and all guards have stopped.
func (h *Handler) TrackProjections() { h.registry.runReloads() }

// IsViewRequest reports whether a [Handler] serves r itself, and checks the caller's scope.
func IsViewRequest(r *http.Request) bool {
	path := r.URL.EscapedPath()
	return path == rootPath || strings.HasPrefix(path, rootPath+"/")
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodGet && r.URL.EscapedPath() == "/openapi.json":
		h.serveDocument(w, r)
	case h.next == nil || IsViewRequest(r):
		h.api.ServeHTTP(w, r)
	default:
		h.next.ServeHTTP(w, r)
	}
}

// guardRoute checks access before it lets the request wait for its tokens.
func (h *Handler) guardRoute(serve func(echo.Context, viewName, caller) error) echo.HandlerFunc {
	return func(c echo.Context) error {
		ctx, name := c.Request().Context(), viewName{c.Param("projection"), c.Param("view")}
		sender := getCaller(ctx)
		var guard *fresh.Guard
		if err := h.registry.accessView(ctx, name, sender, func(_ *view, g *fresh.Guard) error { guard = g; return nil }); err != nil {
			return err
		}
		return echo.WrapMiddleware(guard.Middleware)(func(c echo.Context) error { return serve(c, name, sender) })(c)
	}
}

func (h *Handler) serveRows(c echo.Context, name viewName, sender caller) error {
	ctx := c.Request().Context()
	c.Response().Header().Add("Vary", "Accept")
	return h.registry.accessView(ctx, name, sender, func(v *view, _ *fresh.Guard) error {
		r, err := parseRequest(v, c.Request().URL.RawQuery)
		if err != nil {
			return err
		}
		if negotiation.SelectQValueFast(strings.ToLower(c.Request().Header.Get("Accept")), []string{jsonType, csvType}) == csvType {
			return h.executor.exportCSV(ctx, c.Response(), r, sender.claims)
		}
		page, err := h.executor.readPage(ctx, r, sender.claims)
		if err == nil {
			_ = c.Blob(http.StatusOK, jsonType, page) // it fails only if the client has disconnected
		}
		return err
	})
}

func (h *Handler) serveWatch(c echo.Context, name viewName, sender caller) error {
	ctx := c.Request().Context()
	return h.registry.accessView(ctx, name, sender, func(v *view, guard *fresh.Guard) error {
		w, err := h.feeds.addWatcher(ctx, v, c.Request().URL.RawQuery, sender, guard.GetLastPollTime())
		if err != nil {
			return err
		}
		defer h.feeds.removeWatcher(w)
		sse.StreamMessages(ctx, c.Response(), w.sent.message, w.waitForMessage)
		return nil
	})
}
