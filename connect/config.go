package connect

import (
	_ "embed"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// PasswordVariable is the worker's environment variable that holds the connector's database password.
const PasswordVariable = "FRESHET_DEBEZIUM_PASSWORD"

// The files from which a worker is started.
var (
	//go:embed worker.properties
	WorkerProperties string
	//go:embed log4j2.properties
	LogProperties string
	//go:embed pom.xml
	POM string
	//go:embed NoWebPages.java
	GuardSource string
)

//go:embed connector.properties
var connectorProperties string

// Config is a connector's settings by name.
type Config map[string]string

// NewConfig returns the settings of d's connector. It takes the address and the TLS mode from the connection string
// writeDB, and never its user or password.
func NewConfig(d event.Deployment, writeDB string) (Config, error) {
	parsed, err := postgres.ParseURL(writeDB)
	if err != nil {
		return nil, fmt.Errorf("FRESHET_WRITE_DB: %w", err)
	}
	db := &parsed.ConnConfig.Config
	config := Config{
		"name":              d.Connector(),
		"topic.prefix":      d.Connector(),
		"slot.name":         d.Slot(),
		"database.hostname": db.Host,
		"database.port":     strconv.Itoa(int(db.Port)),
		"database.dbname":   db.Database,
		"database.sslmode":  inferSSLMode(db),

		"transforms.outbox.route.topic.replacement": d.Topic("${routedByValue}"),
	}
	maps.Copy(config, parseProperties(connectorProperties))
	return config, nil
}

func parseProperties(text string) Config {
	config := Config{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && !strings.HasPrefix(name, "#") {
			config[name] = value
		}
	}
	return config
}

// inferSSLMode recovers the sslmode that pgconn turned into TLS settings, so that Debezium is as strict as the caller.
func inferSSLMode(db *pgconn.Config) string {
	switch tls := db.TLSConfig; {
	case len(db.Fallbacks) > 0 && (tls == nil) != (db.Fallbacks[0].TLSConfig == nil):
		return "prefer"
	case tls == nil:
		return "disable"
	case !tls.InsecureSkipVerify:
		return "verify-full"
	case tls.VerifyPeerCertificate != nil:
		return "verify-ca"
	default:
		return "require"
	}
}
