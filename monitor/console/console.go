// Package console serves the monitor's read-only web UI. The server renders the whole page, and the page's script fetches it
// again every second, so the console causes no load unless it is open.
package console

import (
	"bytes"
	"context"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/monitor"
)

const (
	// lookupTimeout confines a database that hangs to its own section of the page. It is below fetchTimeout in console.js.
	lookupTimeout        = 2 * time.Second
	maxListedDeadLetters = 10
	payloadPreviewBytes  = 4096

	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

var (
	// The directories in assets have unmodified files of the npm packages that they are named after.
	//go:embed assets templates
	files     embed.FS
	templates = template.Must(template.New("").Funcs(templateFunctions).ParseFS(files, "templates/*"))
)

// Source provides the console's data. [monitor.Watcher] implements it.
type Source interface {
	GetOverview() monitor.Overview
	ExplainAggregate(context.Context, event.Aggregate) (monitor.Explanation, error)
	ListOldestDeadLetters(ctx context.Context, limit, previewBytes int) ([]readdb.DeadLetterPreview, error)
}

// MountRoutes serves the console at / and its files below /assets.
func MountRoutes(router *echo.Echo, source Source, jaeger Jaeger) {
	middlewares := []echo.MiddlewareFunc{middleware.Gzip(), middleware.SecureWithConfig(middleware.SecureConfig{
		ContentSecurityPolicy: contentSecurityPolicy, ContentTypeNosniff: "nosniff", ReferrerPolicy: "no-referrer",
	})}
	router.GET("/", func(c echo.Context) error {
		p := &page{Overview: source.GetOverview(), RequestedAggregate: event.Aggregate{Type: c.QueryParam("type"), ID: c.QueryParam("id")}, Jaeger: jaeger}
		p.Show = c.QueryParam(showParameter)
		p.runLookups(c.Request().Context(), source)
		var html bytes.Buffer
		if err := templates.ExecuteTemplate(&html, "page.html", p); err != nil {
			return err
		}
		c.Response().Header().Set(echo.HeaderCacheControl, "no-store")
		return c.HTMLBlob(http.StatusOK, html.Bytes())
	}, middlewares...)
	_ = fs.WalkDir(files, "assets", func(path string, entry fs.DirEntry, _ error) error { // embedded files are always there
		if !entry.IsDir() {
			router.FileFS("/"+path, path, files, middlewares...)
		}
		return nil
	})
}

func (p *page) runLookups(ctx context.Context, source Source) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var lookups sync.WaitGroup
	if p.RequestedAggregate.ID != "" {
		lookups.Go(func() { p.Explanation, p.ExplainErr = source.ExplainAggregate(ctx, p.RequestedAggregate) })
	}
	if isPositive(p.DeadLetters) {
		previewBytes := 0
		if p.Show != "" {
			previewBytes = payloadPreviewBytes
		}
		lookups.Go(func() {
			p.DeadLetterPreviews, p.DeadLettersErr = source.ListOldestDeadLetters(ctx, maxListedDeadLetters, previewBytes)
		})
	}
	lookups.Wait()
}
