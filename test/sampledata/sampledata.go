// Package sampledata loads Pagila, Northwind and TPC-H into a write database, and has views and changes for them.
// A loader skips the test unless the environment variable with its data directory is set.
package sampledata

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// View is a materialized view over a data set.
type View struct {
	Name, Query string
	// ExpectedQuery, if set, replaces Query on the write database.
	ExpectedQuery string
	// ComparedColumns is the select list to compare, if a column depends on the evaluation order.
	ComparedColumns string
}

func readDataFile(t *testing.T, variable, name string) string {
	if os.Getenv(variable) == "" {
		t.Skip(variable, "is not set")
	}
	content, err := os.ReadFile(filepath.Join(os.Getenv(variable), name))
	require.NoError(t, err)
	return string(content)
}

func replaceSchema(sql, schema string) string { return strings.ReplaceAll(sql, "public.", schema+".") }

func execSQL(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql)
	require.NoError(t, err)
}

func copyRows(t *testing.T, conn *pgx.Conn, sql, rows string) {
	t.Helper()
	_, err := conn.PgConn().CopyFrom(t.Context(), strings.NewReader(rows), sql)
	require.NoError(t, err, sql)
}
