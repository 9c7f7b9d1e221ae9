package service

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const shutdownTimeout = 7 * time.Second

// Serve serves /healthz, /readyz and /metrics, and everything else from handler, which may be nil. The service is
// ready while ready returns nil. When ctx is canceled, Serve lets the requests in flight finish and returns.
//
// With an OIDC issuer, only /healthz, /readyz and /openapi.json respond without a token.
func (s Settings) Serve(ctx context.Context, handler http.Handler, ready func(context.Context) error) error {
	if err := s.Validate(); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", s.Listen)
	if err != nil {
		return fmt.Errorf("FRESHET_LISTEN: %w", err)
	}
	return s.serveListener(ctx, listener, handler, ready)
}

// tokenDocumenter is a handler with an OpenAPI document, such as api.API.
type tokenDocumenter interface {
	DocumentTokens(issuer string, scope func(method string) string)
}

func (s Settings) serveListener(ctx context.Context, listener net.Listener, handler http.Handler, ready func(context.Context) error) error {
	if api, ok := handler.(tokenDocumenter); ok {
		api.DocumentTokens(s.OIDCIssuer, func(method string) string { return string(s.getRequiredScope(method)) })
	}
	r := router{handler: handler, ready: ready, metrics: promhttp.Handler(), getRequiredScope: s.getRequiredScope, isScopeDeferred: s.IsScopeDeferred}
	if s.OIDCIssuer != "" {
		r.issuer = newIssuer(s.OIDCIssuer, s.OIDCAudience)
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		go r.issuer.refreshKeys(ctx, keysLifetime)
	}
	server := &http.Server{
		Handler:           s.restrictOrigins(r),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      90 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    128 << 10,
		ConnState:         limitConnections(ctx, s.MaxConnections),
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
	serveErr := make(chan error, 1)
	go func() { serveErr <- server.Serve(listener) }()
	slog.Info("listening", "address", listener.Addr().String())

	select {
	case err := <-serveErr:
		return err
	case <-ctx.Done():
	}
	slog.Info("shutting down")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if err := server.Shutdown(ctx); err != nil {
		slog.Warn("shutdown timed out; closing the connections of unfinished requests", "error", err)
	}
	return server.Close()
}

// limitConnections blocks the accept loop while limit connections are open, until ctx is canceled.
// netutil.LimitListener would hide CloseWrite, without which the rejection of an oversized request ends in a TCP reset.
func limitConnections(ctx context.Context, limit int) func(net.Conn, http.ConnState) {
	slots := make(chan struct{}, limit)
	return func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			select {
			case slots <- struct{}{}:
			case <-ctx.Done():
			}
		case http.StateClosed, http.StateHijacked:
			select {
			case <-slots:
			case <-ctx.Done():
			}
		default:
		}
	}
}
