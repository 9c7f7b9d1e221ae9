package postgres

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

const readOnlyCode = "25006"

// IsOutage reports whether err means that the database is unreachable, or temporarily fails every statement. A commit that fails
// with such an error may have taken effect.
func IsOutage(err error) bool {
	_, isConnectError := errors.AsType[*pgconn.ConnectError](err)
	_, isNetworkError := errors.AsType[net.Error](err)
	return isConnectError || isNetworkError || hasCode(err, "08", "53", "57", "58", readOnlyCode) ||
		errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || errors.Is(err, pgconn.ErrConnClosed) ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

// IsContention reports whether err is a serialization failure, a deadlock or a lock timeout.
func IsContention(err error) bool { return hasCode(err, "40") || IsLockTimeout(err) }

// IsLockTimeout reports whether err is lock_not_available.
func IsLockTimeout(err error) bool { return hasCode(err, "55P03") }

// IsSerializationFailure reports whether err is serialization_failure, which Freshet also raises for a failed optimistic write.
func IsSerializationFailure(err error) bool { return hasCode(err, "40001") }

// IsUniqueViolation reports whether err is unique_violation.
func IsUniqueViolation(err error) bool { return hasCode(err, "23505") }

// IsDataError reports whether the database rejected the data: an invalid value, a constraint violation or an exceeded limit.
func IsDataError(err error) bool { return hasCode(err, "22", "23", "54") }

// IsUndefinedTable reports whether a schema or a table does not exist.
func IsUndefinedTable(err error) bool { return hasCode(err, "3F000", "42P01") }

func hasCode(err error, prefixes ...string) bool {
	serverErr, ok := errors.AsType[serverError](err)
	return ok && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(serverErr.SQLState(), prefix) })
}

// serverError is an error of pgx or of lib/pq.
type serverError interface {
	error
	SQLState() string
}

// IsPermissionDenied reports whether the role lacks a privilege.
func IsPermissionDenied(err error) bool { return hasCode(err, "42501") }

// IsSchemaMismatch reports whether a statement has a wrong name or type, or lacks a privilege.
func IsSchemaMismatch(err error) bool { return hasCode(err, "3F000", "42") }

// IsReadOnly reports whether the server or the role is read-only.
func IsReadOnly(err error) bool { return hasCode(err, readOnlyCode) }
