package postgres

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ParseURL parses connString. It also rejects malformed strings in which pgx would parse the password as part of a host, database
// or parameter name, since every connection error would then contain it.
func ParseURL(connString string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(connString)
	if err != nil {
		return nil, redactURL(err)
	}
	if strings.Contains(connString, "://") && strings.Contains(config.ConnConfig.Host+config.ConnConfig.Database, "@") {
		return nil, errors.New("its host or database has an @ in it; in a password, write @ as %40 and / as %2F")
	}
	for name := range config.ConnConfig.RuntimeParams {
		if strings.Contains(name, "://") {
			return nil, errors.New("a URL must start with postgres://")
		}
	}
	config.ConnConfig.RuntimeParams["client_encoding"] = "UTF8" // pgx sends Go strings as they are
	return config, nil
}

// ParseUnpreparedURL is [ParseURL] for a single connection that prepares no statements, and so works through any pooler.
func ParseUnpreparedURL(connString string) (*pgx.ConnConfig, error) {
	config, err := ParseURL(connString)
	if err != nil {
		return nil, err
	}
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
	config.ConnConfig.RuntimeParams["standard_conforming_strings"] = "on" // pgx quotes arguments for it
	return config.ConnConfig, nil
}

// redactURL removes all input that pgx quotes in err, since pgx cannot locate the password in a malformed string.
func redactURL(err error) error {
	parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return errors.New("not a PostgreSQL connection string")
	}
	parseErr.ConnString = ""
	cause := strings.TrimPrefix(parseErr.Error(), "cannot parse ``: ")
	if strings.Contains(cause, `"`) {
		cause, _, _ = strings.Cut(cause, " (")
	}
	return errors.New("not a PostgreSQL connection string: " + cause)
}
