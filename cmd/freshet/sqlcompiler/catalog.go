package sqlcompiler

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/internal/postgres"
)

// session is a transaction for the duration of one [Compile]. Its methods abort on error.
type session struct {
	ctx context.Context
	tx  pgx.Tx
}

// execute uses the extended protocol, which rejects a second statement, and leaves nothing in the statement cache.
func (s session) execute(sql string) {
	abortOnError(s.tx.Conn().PgConn().ExecParams(s.ctx, sql, nil, nil, nil, nil).Read().Err)
}

// attempt runs work in a savepoint, and returns its error after a rollback. It aborts on errors that SQL text cannot cause.
func (s session) attempt(work func()) error {
	s.execute("savepoint attempt")
	err := catchAbort(work)
	if isTransient(err) {
		abortOnError(err)
	}
	if err != nil {
		s.execute("rollback to attempt")
	}
	s.execute("release attempt")
	return err
}

// runAndRollBack is [session.attempt] that also undoes work that succeeded.
func (s session) runAndRollBack(work func()) error {
	errSucceeded := errors.New("rolled back after success")
	err := s.attempt(func() {
		work()
		abortOnError(errSucceeded)
	})
	if errors.Is(err, errSucceeded) {
		return nil
	}
	return err
}

func isTransient(err error) bool { return postgres.IsOutage(err) || postgres.IsContention(err) }

func getSQLState(err error) string {
	if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return serverErr.Code
	}
	return ""
}

func (s session) queryRows[T any](scan pgx.RowToFunc[T], sql string, arguments ...any) []T {
	rows, _ := s.tx.Query(s.ctx, sql, append([]any{pgx.QueryExecModeExec}, arguments...)...)
	collected, err := pgx.CollectRows(rows, scan)
	abortOnError(err)
	return collected
}

func (s session) queryStructs[T any](sql string, arguments ...any) []T {
	return s.queryRows(pgx.RowToStructByPos[T], sql, arguments...)
}

func (s session) queryStrings(sql string, arguments ...any) []string {
	return s.queryRows(pgx.RowTo[string], sql, arguments...)
}

func (s session) readViewDefinition(quotedName string) string {
	return strings.TrimSuffix(s.queryStrings(`select pg_get_viewdef($1::regclass)`, quotedName)[0], ";")
}

type column struct {
	Name, Type string
	// Collation is a COLLATE clause, or empty for the default.
	Collation string
	// BaseType is the name in pg_type, of the underlying type for a domain.
	BaseType string
	IsEnum   bool
	// IsBounded is true if the values fit a B-tree entry.
	IsBounded bool
}

func (c column) getName() string { return c.Name }

func (c column) formatDefinition() string { return quoteName(c.Name) + " " + c.Type + c.Collation }

func (c column) isText() bool { return c.BaseType == "text" || c.BaseType == "varchar" }

// isExact reports whether equal values have the same text, so that the cheaper equality can stand in for the text.
func (c column) isExact() bool {
	return slices.Contains([]string{"bool", "int2", "int4", "int8", "date", "time", "timestamp", "timestamptz", "uuid", "bytea"}, c.BaseType) ||
		c.isText() && c.Collation == "" || c.BaseType == "numeric" && c.IsBounded
}

// isSortable reports whether a stage may have a B-tree on the column. A numeric value with thousands of digits makes it fail,
// and the view is then computed without stages.
func (c column) isSortable() bool { return c.IsBounded || c.BaseType == "numeric" }

type componentType struct {
	Name   string
	IsEnum bool
}

// listComponentTypes returns the type of c, and those within it: of elements, fields, bounds and domains.
func (s session) listComponentTypes(c column) []componentType {
	return s.queryStructs[componentType](`
		with recursive components (oid) as (
			select $1::regtype::oid union select part from components join pg_type t using (oid), lateral (
				values (typbasetype), (typelem) union all select atttypid from pg_attribute where attrelid = typrelid and attnum > 0
				union all select rngsubtype from pg_range where t.oid in (rngtypid, rngmultitypid)) parts (part))
		select typname, typtype = 'e' from components join pg_type using (oid)`, c.Type)
}

func (s session) readColumns(quotedName string) []column {
	return s.queryStructs[column](`
		select a.attname, format_type(a.atttypid, a.atttypmod),
			case when a.attcollation in (0, 100) then '' else ' collate ' || a.attcollation::regcollation end,
			base.typname, base.typtype = 'e', base.typlen > 0 or base.typname in ('inet', 'cidr')
				or base.typname = 'numeric' and a.atttypmod >= 0 or base.typname in ('varchar', 'bpchar') and a.atttypmod between 0 and 260
		from pg_attribute a, lateral (
			with recursive chain as (
				select typname, typtype, typlen, typbasetype from pg_type where oid = a.atttypid
				union all select t.typname, t.typtype, t.typlen, t.typbasetype from pg_type t join chain on t.oid = chain.typbasetype)
			select * from chain where typtype <> 'd') base
		where a.attrelid = $1::regclass and a.attnum > 0 and not a.attisdropped order by a.attnum`, quotedName)
}
