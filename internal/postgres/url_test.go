package postgres_test

import (
	"strings"
	"testing"

	"freshet.test/freshet/internal/postgres"
)

func TestParseURLErrorOmitsPassword(t *testing.T) {
	for connString, expected := range map[string]string{
		"postgres://app:top/secret@db.example/sales":                                "invalid port",
		"postgres://app:12/secret@db.example/sales":                                 "%2F",
		"postgres://app:top@secret@db.example/sales":                                "%40",
		"postgres://app:top%secret@db.example/sales":                                "percent-encoded",
		"postgres://app@db.example/sales?password=top&secret":                       "as URL",
		"postgres://app:secret@db.example/sales?pool_max_conns=many":                "pool_max_conns",
		"postgres://app:secret@db.example/sales?sslmode=verify-ca&sslrootcert=/nil": "/nil",
		"postgress://app:secret@db.example/sales?sslmode=require":                   "postgres://",
		" postgres://app:secret@db.example/sales?sslmode=require":                   "postgres://",
		"mysql://app:secret@db.example/sales":                                       "keyword/value",
		"jdbc:postgresql://db.example/sales?password=secret":                        "postgres://",
		"host=db.example password=top secret":                                       "keyword/value",
	} {
		if _, err := postgres.ParseURL(connString); err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, expected an error with %q and no password", connString, err, expected)
		}
	}
}

func TestParseURLAcceptsSpecialCharactersInPassword(t *testing.T) {
	for _, connString := range []string{"postgres://app%40corp:a%40b%3A%2F%2Fc@db.example/sales", "user=app@corp password=a@b://c host=db.example dbname=sales"} {
		if config, err := postgres.ParseURL(connString); err != nil || config.ConnConfig.Password != "a@b://c" {
			t.Errorf("%s: got %v", connString, err)
		}
	}
}
