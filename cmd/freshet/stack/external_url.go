package stack

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/postgres"
)

const rootCertificateParameter = "sslrootcert"

// resolveExternalURL returns a URL that includes what the PG* variables and the password file add to rawURL, since the
// components inherit neither. Its errors never quote rawURL.
func resolveExternalURL(rawURL string) (*url.URL, error) {
	given, err := url.Parse(rawURL)
	if err != nil || given.Scheme != "postgres" && given.Scheme != "postgresql" {
		return nil, errors.New("it must be a URL such as postgres://USER@HOST:5432/DATABASE, with any password percent-encoded")
	}
	pool, err := postgres.ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	config, query := pool.ConnConfig, given.Query()
	switch {
	case strings.HasPrefix(config.Host, "/"):
		return nil, errors.New("it must name a TCP host, because Debezium cannot use a Unix socket")
	case slices.ContainsFunc(config.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != config.Host || f.Port != config.Port }):
		return nil, errors.New("it must name one host, the primary")
	case config.Database == "":
		return nil, errors.New("it must name a database, as in postgres://USER@HOST:5432/DATABASE")
	case query.Has("sslcert"):
		return nil, errors.New("the native stack does not support sslcert; use a password")
	}
	connector, err := connect.NewConfig("", rawURL)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"host", "port", "user", "password", "passfile", "dbname", "service", "servicefile"} {
		query.Del(name)
	}
	query.Set("sslmode", connector["database.sslmode"])
	if path := query.Get(rootCertificateParameter); path != "" && path != "system" {
		if path, err = filepath.Abs(path); err != nil {
			return nil, err
		}
		query.Set(rootCertificateParameter, path)
	}
	return &url.URL{
		Scheme: "postgres", User: url.UserPassword(config.User, config.Password), Host: net.JoinHostPort(config.Host, fmt.Sprint(config.Port)),
		Path: "/" + config.Database, RawQuery: strings.ReplaceAll(query.Encode(), "+", "%20"), // libpq does not decode "+"
	}, nil
}

// formatLogin returns what identifies a resolved URL's role and database. It has no password.
func formatLogin(database *url.URL) string {
	return database.User.Username() + "@" + database.Host + database.Path
}

// buildConnectorOverrides returns the settings with which the connector logs in as database's role.
func buildConnectorOverrides(database *url.URL) connect.Config {
	overrides := connect.Config{"database.user": database.User.Username()}
	switch path := database.Query().Get(rootCertificateParameter); path {
	case "":
	case "system":
		overrides["database.sslfactory"] = "org.postgresql.ssl.DefaultJavaSSLFactory"
	default:
		overrides["database.sslrootcert"] = path
	}
	return overrides
}
