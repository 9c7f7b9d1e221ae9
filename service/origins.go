package service

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/rs/cors"

	"freshet.test/freshet/service/problem"
)

var (
	foreignHost = problem.Kind{Status: http.StatusForbidden, Name: "foreign-host", Title: "The service does not answer to this Host"}
	crossSite   = problem.Kind{Status: http.StatusForbidden, Name: "cross-site", Title: "The request comes from another site"}
)

// restrictOrigins rejects browser requests from origins outside FRESHET_CORS_ORIGINS. A page on another site cannot
// send commands, and cannot read by embedding a response or by DNS rebinding.
func (s Settings) restrictOrigins(next http.Handler) http.Handler {
	origins, _ := s.parseOrigins() // validated
	hosts, _ := s.parseAllowedHosts()
	protection := http.NewCrossOriginProtection()
	var restricted http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case len(hosts) > 0 && !isAllowedHost(r.Host, hosts):
			foreignHost.New("the Host header must be localhost, an IP address or a name in FRESHET_ALLOWED_HOSTS").ServeHTTP(w, r)
		case len(hosts) == 0 && s.isLoopbackOnly() && !isLoopback(r.Host):
			foreignHost.New("the Host header must be localhost or a loopback address, unless FRESHET_OIDC_ISSUER or FRESHET_AUTH=none is set").ServeHTTP(w, r)
		case (protection.Check(r) != nil || isCrossSiteSubresource(r)) && !slices.Contains(origins, r.Header.Get("Origin")):
			crossSite.New("pages of another origin may call this service only if FRESHET_CORS_ORIGINS lists it").ServeHTTP(w, r)
		default:
			next.ServeHTTP(w, r)
		}
	})
	if len(origins) == 0 {
		return restricted
	}
	return cors.New(cors.Options{
		AllowedOrigins: origins,
		AllowedMethods: []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete},
		AllowedHeaders: []string{"*"},
		ExposedHeaders: []string{"ETag", "Location", "Retry-After", "Idempotent-Replayed", "Fresh-As-Of", "Held-Back", "WWW-Authenticate"},
		MaxAge:         3600,
	}).Handler(restricted)
}

// isAllowedHost accepts every IP address, because DNS rebinding needs a name. Probes and scrapers send addresses.
func isAllowedHost(hostAndPort string, allowed []string) bool {
	host := stripPort(hostAndPort)
	_, err := netip.ParseAddr(host)
	return err == nil || isLoopback(host) || slices.Contains(allowed, strings.ToLower(host))
}

// isCrossSiteSubresource is false for a top-level navigation. A page cannot read a cross-origin script or frame, but
// whether and how fast it loads would reveal which orders exist.
func isCrossSiteSubresource(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"
}
