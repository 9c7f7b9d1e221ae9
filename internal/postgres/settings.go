package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// RequireDurableCommit is an SQL expression that turns synchronous_commit on for the transaction if it is off. It
// keeps any other value, since each of them flushes the commit.
const RequireDurableCommit = `case when current_setting('synchronous_commit') = 'off' then set_config('synchronous_commit', 'on', true) end`

// requiredSettings are those for which a server's, database's or role's default could change a result or end a
// statement. Contexts bound the statements instead. Each value is spelled as current_setting returns it.
var requiredSettings = [][2]string{
	{"statement_timeout", "0"},
	{"lock_timeout", "0"},
	{"idle_in_transaction_session_timeout", "0"},
	{"transaction_timeout", "0"},
	{"TimeZone", "UTC"},
	{"DateStyle", "ISO, MDY"},
	{"IntervalStyle", "postgres"},
	{"extra_float_digits", "1"},
	{"bytea_output", "hex"},
	{"standard_conforming_strings", "on"},
	{"gin_fuzzy_search_limit", "0"},
}

// formatOverrides returns SQL that sets each setting that differs, which is far cheaper than setting all. It skips one that the
// server does not have.
func formatOverrides(isLocal bool, settings ...[2]string) string {
	expressions := make([]string, len(settings))
	for i, setting := range settings {
		expressions[i] = fmt.Sprintf(`case when current_setting('%[1]s', true) <> '%[2]s' then set_config('%[1]s', '%[2]s', %[3]t) end`,
			setting[0], setting[1], isLocal)
	}
	return strings.Join(expressions, ", ")
}

const (
	// TerminateStalledWriters finds transactions by this name.
	applicationName = `set_config('application_name', 'freshet', true)`
	indexLookups    = `set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
		set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
		set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true), set_config('work_mem', '64MB', true)`
)

// formatSelect returns a query that evaluates expressions. It has one column, so that the row is cheap to describe and to send.
func formatSelect(expressions ...string) string {
	return "select num_nulls(" + strings.Join(expressions, ", ") + ")"
}

var (
	localOverrides = formatOverrides(true, requiredSettings...)
	// A policy that would hide rows from the engine or the audit raises an error instead.
	rejectRowSecurity = formatOverrides(true, [2]string{"row_security", "off"})
	applyRowSecurity  = formatOverrides(true, [2]string{"row_security", "on"})

	querySettings   = formatSelect(localOverrides, applyRowSecurity)
	commandSettings = formatSelect(localOverrides, applyRowSecurity, RequireDurableCommit, applicationName, indexLookups)
	lookupSettings  = formatSelect(localOverrides, rejectRowSecurity, RequireDurableCommit, applicationName, indexLookups)
	scanSettings    = formatSelect(localOverrides, rejectRowSecurity, RequireDurableCommit, applicationName)

	sessionSettings = formatSelect(
		formatOverrides(false, requiredSettings...),
		formatOverrides(false, [2]string{"row_security", "off"}, [2]string{"idle_session_timeout", "0"},
			[2]string{"default_transaction_isolation", "read committed"}),
		strings.Replace(RequireDurableCommit, "true", "false", 1),
	) + " where pg_backend_pid() = $1::bigint"
)

// OverrideSessionSettings gives the required settings to the statements that conn runs outside a transaction. It does
// nothing behind a pooler, whose process id is not the backend's, since other clients would inherit them.
func OverrideSessionSettings(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, sessionSettings, pgx.QueryExecModeExec, int64(conn.PgConn().PID()))
	return err
}
