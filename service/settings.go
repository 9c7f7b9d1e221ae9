package service

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Settings are the settings that every service has. Embed them in the struct that [Main] fills.
type Settings struct {
	Listen         string   `env:"FRESHET_LISTEN" default:"${listen}" help:"Address to listen on."`
	Auth           string   `env:"FRESHET_AUTH" default:"auto" enum:"auto,none" help:"Who may call: auto admits the bearers of the issuer's tokens or, without an issuer, this machine; none admits anyone, for a gateway in front."`
	OIDCIssuer     string   `name:"oidc-issuer" env:"FRESHET_OIDC_ISSUER" placeholder:"URL" help:"The OpenID Connect issuer whose bearer tokens callers must send, exactly as in their iss claim."`
	OIDCAudience   string   `name:"oidc-audience" env:"FRESHET_OIDC_AUDIENCE" placeholder:"NAME" help:"What a token's aud claim must hold."`
	CORSOrigins    []string `name:"cors-origins" env:"FRESHET_CORS_ORIGINS" placeholder:"URL" help:"Origins whose pages may call this service, such as https://shop.example, separated by commas."`
	AllowedHosts   []string `env:"FRESHET_ALLOWED_HOSTS" placeholder:"NAME" help:"Host names to accept beside localhost and IP addresses, separated by commas. With it, any other Host is rejected."`
	MaxConnections int      `env:"FRESHET_MAX_CONNECTIONS" default:"25000" help:"How many connections may be open. Further ones wait to be accepted."`

	// Scope is the scope that a token needs for any request to the handler. The default is [Read] for GET and HEAD, and
	// [Write] for every other method.
	Scope Scope `kong:"-"`
	// IsScopeDeferred, if set, selects the requests that reach the handler with any valid token. The handler then decides
	// with [CheckScope].
	IsScopeDeferred func(*http.Request) bool `kong:"-"`
}

// Validate returns every error in s, and in the environment variables that [Run] reads. It quotes no value, because a
// password may have been put in the wrong variable.
func (s Settings) Validate() error {
	_, levelErr := readLogLevel()
	_, resourceErr := newResource(context.Background(), "")
	_, originsErr := s.parseOrigins()
	_, hostsErr := s.parseAllowedHosts()
	validationErrors := []error{s.checkListen(), s.checkOIDC(), originsErr, hostsErr, levelErr, resourceErr}
	if s.MaxConnections < 1 {
		validationErrors = append(validationErrors, errors.New("FRESHET_MAX_CONNECTIONS must be at least 1"))
	}
	return errors.Join(validationErrors...)
}

func (s Settings) isLoopbackOnly() bool { return s.Auth != "none" && s.OIDCIssuer == "" }

func (s Settings) checkListen() error {
	_, port, _ := net.SplitHostPort(s.Listen) // port is empty on an error
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return errors.New("FRESHET_LISTEN must be an address and a port, such as 127.0.0.1:8080")
	}
	if s.isLoopbackOnly() && !isLoopback(s.Listen) {
		return errors.New("FRESHET_LISTEN is not a loopback address, and nothing authenticates callers: " +
			"set FRESHET_OIDC_ISSUER and FRESHET_OIDC_AUDIENCE, or FRESHET_AUTH=none if a gateway in front does it")
	}
	return nil
}

func (s Settings) checkOIDC() error {
	if s.OIDCIssuer == "" && s.OIDCAudience == "" {
		return nil
	}
	var validationErrors []error
	if u, err := url.Parse(s.OIDCIssuer); err != nil || u.Host == "" || u.User != nil || u.Scheme != "https" && (u.Scheme != "http" || !isLoopback(u.Host)) {
		validationErrors = append(validationErrors, errors.New("FRESHET_OIDC_ISSUER must be an https URL without a user, such as https://login.example; http is for loopback only"))
	}
	if s.OIDCAudience == "" {
		validationErrors = append(validationErrors, errors.New("FRESHET_OIDC_AUDIENCE is not set; without it, tokens meant for the issuer's other services would pass"))
	}
	if s.Auth == "none" {
		validationErrors = append(validationErrors, errors.New("FRESHET_AUTH=none does not go with FRESHET_OIDC_*; unset one or the other"))
	}
	return errors.Join(validationErrors...)
}

// parseOrigins returns CORSOrigins in the form in which browsers send them.
func (s Settings) parseOrigins() (origins []string, _ error) {
	for i, origin := range s.CORSOrigins {
		if origin = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(origin), "/")); origin == "" {
			continue
		}
		// A wildcard would let pages read, and still reject their commands.
		if u, err := url.Parse(origin); err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*") {
			return nil, fmt.Errorf("FRESHET_CORS_ORIGINS must list whole origins such as https://shop.example, with no path or wildcard; entry %d is not one", i+1)
		}
		origins = append(origins, origin)
	}
	return origins, nil
}

var hostNamePattern = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.-]*$`)

// parseAllowedHosts returns the names in lower case.
func (s Settings) parseAllowedHosts() (hosts []string, _ error) {
	for i, host := range s.AllowedHosts {
		if host = strings.ToLower(strings.TrimSpace(host)); host == "" {
			continue
		}
		if !hostNamePattern.MatchString(host) {
			return nil, fmt.Errorf("FRESHET_ALLOWED_HOSTS must list host names such as shop.example, with no scheme, port or wildcard; entry %d is not one", i+1)
		}
		hosts = append(hosts, host)
	}
	return hosts, nil
}

func stripPort(hostAndPort string) string {
	if host, _, err := net.SplitHostPort(hostAndPort); err == nil {
		return host
	}
	return strings.Trim(hostAndPort, "[]")
}

func isLoopback(hostAndPort string) bool {
	host := stripPort(hostAndPort)
	if strings.EqualFold(host, "localhost") {
		return true
	}
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback()
}

// KafkaSettings extracts the librdkafka settings from environ, which has the form of [os.Environ]:
// FRESHET_KAFKA_BOOTSTRAP_SERVERS becomes bootstrap.servers, and so on.
func KafkaSettings(environ []string) map[string]string {
	settings := map[string]string{}
	for _, variable := range environ {
		if setting, ok := strings.CutPrefix(variable, "FRESHET_KAFKA_"); ok {
			name, value, _ := strings.Cut(setting, "=")
			settings[strings.ReplaceAll(strings.ToLower(name), "_", ".")] = value
		}
	}
	return settings
}
