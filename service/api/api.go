package api

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humaecho"
	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"freshet.test/freshet/service/problem"
)

// API is an HTTP handler to which [Register] adds operations.
type API struct {
	http.Handler
	// Echo takes middleware, and routes that huma cannot describe.
	Echo *echo.Echo
	// Huma holds the OpenAPI document.
	Huma huma.API
}

// New returns an API without operations.
func New(title string) *API {
	router := echo.New()
	router.HTTPErrorHandler = handleEchoError
	router.Pre(routeOnEscapedPath)
	router.Use(newMetricsMiddleware(), unescapeParams, middleware.RecoverWithConfig(middleware.RecoverConfig{
		DisableStackAll: true, LogErrorFunc: formatPanicError,
	}))

	config := huma.DefaultConfig(title, "1")
	config.DocsPath = "" // that page loads its script from another site
	config.SchemasPath = ""
	config.CreateHooks = nil                   // they add a $schema member to every body
	config.RejectUnknownQueryParameters = true // a misspelled filter must not widen the result
	format := huma.Format{
		Marshal:   func(w io.Writer, v any) error { return json.MarshalWrite(w, v) },
		Unmarshal: Decode,
	}
	config.Formats = map[string]huma.Format{"application/json": format, "json": format}
	a := &API{Handler: wrapWithTracing(router, title), Echo: router, Huma: humaecho.NewV4(router, config)}
	a.Huma.UseMiddleware(a.checkQuery)
	return a
}

// checkQuery rejects malformed and repeated query parameters, which would otherwise be dropped silently.
func (a *API) checkQuery(c huma.Context, next func(huma.Context)) {
	reject := func(p *problem.Problem) { _ = huma.WriteErr(a.Huma, c, p.Status, p.Detail, p) }
	seen := map[string]bool{}
	for pair := range strings.SplitSeq(c.URL().RawQuery, "&") {
		name, _, _ := strings.Cut(pair, "=")
		parsed, err := url.ParseQuery(pair)
		if err != nil {
			reject(problem.Malformed.At(fmt.Sprintf("%.100s", name), "must be percent-encoded, with %%25 for %% and %%3B for a semicolon"))
			return
		}
		for name := range parsed {
			isList := func(p *huma.Param) bool { return p.Name == name && p.Schema.Type == huma.TypeArray }
			if seen[name] && !slices.ContainsFunc(c.Operation().Parameters, isList) {
				reject(problem.Invalid.At(fmt.Sprintf("%.100s", name), "must be given once"))
				return
			}
			seen[name] = true
		}
	}
	next(c)
}

// Register adds an operation. If handler returns an error that is not a [problem.Problem], the error is logged, and the
// response is 503 if a database is unreachable and 500 otherwise.
func Register[In, Out any](a *API, op huma.Operation, handler func(context.Context, *In) (*Out, error)) {
	op.Errors = append(op.Errors, http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden,
		http.StatusUnprocessableEntity, http.StatusServiceUnavailable)
	op.SkipValidateBody = op.RequestBody != nil // see Body
	huma.Register(a.Huma, op, func(ctx context.Context, in *In) (*Out, error) {
		out, err := handler(ctx, in)
		if err != nil {
			return nil, AsProblem(ctx, err)
		}
		return out, nil
	})
	if op.RequestBody != nil {
		delete(op.RequestBody.Content, "application/octet-stream") // huma's content type for a RawBody
	}
}

// ETag is the entity tag of an aggregate's version.
func ETag(version int64) string { return `"` + strconv.FormatInt(version, 10) + `"` }

// routeOnEscapedPath makes Echo always route on the escaped path; by default it does so only if the path has an unusual
// escape. With unescapeParams, that distinguishes the ids "a/b" and "a%2Fb".
func routeOnEscapedPath(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		c.Request().URL.RawPath = c.Request().URL.EscapedPath()
		return next(c)
	}
}

func unescapeParams(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		values := c.ParamValues()
		for i, value := range values {
			if strings.Contains(value, "/") { // Echo gives a route's last parameter the rest of the path
				return echo.ErrNotFound
			}
			values[i], _ = url.PathUnescape(value) // EscapedPath is always valid
		}
		return next(c)
	}
}
