package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"freshet.test/freshet/service"
)

// proxyCmd applies the services' Host and cross-site checks to a program that has none, such as Jaeger or Prometheus.
type proxyCmd struct {
	service.Settings
	Upstream *url.URL `env:"FRESHET_PROXY_UPSTREAM" required:"" placeholder:"URL" help:"The program's URL, with the base path that it serves under, if any."`
}

func (c *proxyCmd) Validate() error {
	if c.Upstream != nil && (c.Upstream.Scheme != "http" || c.Upstream.Host == "") {
		return errors.New("FRESHET_PROXY_UPSTREAM must be an http URL, such as http://jaeger:16686")
	}
	return nil
}

func (c *proxyCmd) Run() error {
	return service.Run(service.Info{Name: "proxy"}, func(ctx context.Context) error {
		return c.Serve(ctx, newProxyHandler(c.Upstream), func(context.Context) error { return nil })
	})
}

// newProxyHandler adds upstream's base path to a request that lacks it. A browser is redirected instead, because a
// web UI routes by the URL in the address bar.
func newProxyHandler(upstream *url.URL) http.Handler {
	basePath := strings.TrimSuffix(upstream.Path, "/")
	newReverseProxy := func(target *url.URL) http.Handler {
		return &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Host = r.In.Host
		}}
	}
	unchanged, prefixed := newReverseProxy(&url.URL{Scheme: upstream.Scheme, Host: upstream.Host}), newReverseProxy(upstream)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case basePath == "" || strings.HasPrefix(r.URL.Path, basePath):
			unchanged.ServeHTTP(w, r)
		case strings.Contains(r.Header.Get("Accept"), "text/html"):
			http.Redirect(w, r, basePath+r.URL.RequestURI(), http.StatusTemporaryRedirect)
		default:
			prefixed.ServeHTTP(w, r)
		}
	})
}
