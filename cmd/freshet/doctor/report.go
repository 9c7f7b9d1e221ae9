package doctor

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/monitor"
)

// Result is the outcome of a check.
type Result string

// The results of a check. Only Fail means that the pipeline cannot meet its guarantees.
const (
	OK      Result = "ok"
	Warn    Result = "warn"
	Fail    Result = "fail"
	Skipped Result = "skipped" // the role lacks a privilege that the check needs
)

// Check is the report of one check. Fix is set for Fail and Warn.
type Check struct {
	Stage   monitor.Stage `json:"stage"`
	Name    string        `json:"name"`
	Result  Result        `json:"result"`
	Message string        `json:"message"`
	Fix     string        `json:"fix,omitempty"`
}

// Report lists the checks. It omits those that depend on a failed check.
type Report struct {
	Failures int     `json:"failures"`
	Checks   []Check `json:"checks"`
}

// finding is a [Check] without its stage and name.
type finding struct {
	result       Result
	message, fix string
}

func newSuccess(format string, args ...any) finding {
	return finding{OK, fmt.Sprintf(format, args...), ""}
}

func newWarning(fix, format string, args ...any) finding {
	return finding{Warn, fmt.Sprintf(format, args...), fix}
}

func newFailure(fix, format string, args ...any) finding {
	return finding{Fail, fmt.Sprintf(format, args...), fix}
}

// mergeFailures returns one finding with all the messages and fixes of failures, or success if there are none.
func mergeFailures(failures []finding, success finding) finding {
	if len(failures) == 0 {
		return success
	}
	merged := failures[0]
	for _, f := range failures[1:] {
		merged.message, merged.fix = merged.message+"; "+f.message, merged.fix+"; "+f.fix
	}
	return merged
}

func newSkippedCheck(message string) finding { return finding{Skipped, message, ""} }

// classifyError returns the finding of a check whose query failed with err.
func classifyError(err error) finding {
	switch {
	case postgres.IsPermissionDenied(err):
		return newSkippedCheck("only the database's owner can check this: " + err.Error())
	case postgres.IsUndefinedTable(err):
		return newFailure("freshet migrate", "%v", err)
	case isPreparedStatementError(err):
		return newFailure("add default_query_exec_mode=cache_describe to the database's URL, or set max_prepared_statements in PgBouncer 1.21 or later",
			"a pooler mixes up prepared statements: %v", err)
	default:
		return newFailure("remove the cause, and run freshet doctor again", "%v", err)
	}
}

// isPreparedStatementError reports whether err is duplicate_prepared_statement or invalid_sql_statement_name.
func isPreparedStatementError(err error) bool {
	serverErr, isServerErr := errors.AsType[*pgconn.PgError](err)
	return isServerErr && (serverErr.Code == "42P05" || serverErr.Code == "26000")
}
