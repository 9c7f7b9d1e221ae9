package sse

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"
)

// KeepEventSourceReconnecting converts a 503 for an EventSource into a stream of one event. An EventSource reconnects
// when a stream ends, but fails permanently on any status other than 200.
func KeepEventSourceReconnecting(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		if strings.HasSuffix(c.Path(), "/watch") && c.Request().Header.Get("Accept") == MediaType {
			c.Response().Writer = &eventSourceWriter{ResponseWriter: c.Response().Writer}
		}
		return next(c)
	}
}

type eventSourceWriter struct {
	http.ResponseWriter
	unavailable bool
}

func (w *eventSourceWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *eventSourceWriter) WriteHeader(status int) {
	if w.unavailable = status == http.StatusServiceUnavailable; w.unavailable {
		w.Header().Set("Content-Type", MediaType)
		status = http.StatusOK
	}
	w.ResponseWriter.WriteHeader(status)
}

// Write requires a problem's body to be passed in one call.
func (w *eventSourceWriter) Write(body []byte) (int, error) {
	if !w.unavailable {
		return w.ResponseWriter.Write(body)
	}
	_, err := fmt.Fprintf(w.ResponseWriter, "%sevent: unavailable\ndata: %s\n\n", retryField, bytes.TrimSpace(body))
	return len(body), err
}
