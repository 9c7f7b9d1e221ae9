package views

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/sqlprogram/sqltext"
	"freshet.test/freshet/service/problem"
)

const (
	queueTimeout  = 10 * time.Second
	pageTimeout   = 10 * time.Second
	exportTimeout = 5 * time.Minute
)

var errViewReplaced = errors.New("a cutover has replaced the view")

// statement is a query on one view.
type statement struct {
	view   *view
	sql    string
	values [][]byte
	// newValueErrors has, for each of values, a function that returns the error for PostgreSQL's rejection of it.
	newValueErrors []func() error
}

// addParameter returns the placeholder of value. PostgreSQL infers its type.
func (s *statement) addParameter(value string, newError func() error) string {
	s.values, s.newValueErrors = append(s.values, append([]byte{}, value...)), append(s.newValueErrors, newError)
	return fmt.Sprint("$", len(s.values))
}

// bindContextPattern matches the context of an error in a parameter's input function. The words before it may be translated.
var bindContextPattern = regexp.MustCompile(`\$(\d+) = '(?:\.\.\.)?'$`)

// explainError returns a problem if a value of the request caused err. It never copies PostgreSQL's message, which may quote a hidden row.
func (s *statement) explainError(err error) error {
	if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok && !postgres.IsOutage(err) {
		if match := bindContextPattern.FindStringSubmatch(serverErr.Where); match != nil {
			if number, _ := strconv.Atoi(match[1]); number >= 1 && number <= len(s.values) {
				return s.newValueErrors[number-1]()
			}
		}
	}
	return err
}

// workload limits one kind of statement.
type workload struct {
	slots   *semaphore.Weighted
	timeout time.Duration
}

// executor runs statements on at most three quarters of a pool, so that slow views leave connections for guards and other handlers.
type executor struct {
	pool           *pgxpool.Pool
	pages, exports workload
}

func newExecutor(pool *pgxpool.Pool) *executor {
	return &executor{pool, workload{newPoolShare(pool, 2), pageTimeout}, workload{newPoolShare(pool, 4), exportTimeout}}
}

func newPoolShare(pool *pgxpool.Pool, divisor int32) *semaphore.Weighted {
	return semaphore.NewWeighted(int64(max(1, pool.Stat().MaxConns()/divisor)))
}

// runStatement takes one round trip, and passes visit the text of each row, which is valid only during the call. It returns
// errViewReplaced, and visits no row, unless s.view is the view's current version.
func (e *executor) runStatement(ctx context.Context, w workload, s *statement, claims string, visit func(values [][]byte) error) error {
	queueCtx, cancelQueue := context.WithTimeout(ctx, queueTimeout)
	defer cancelQueue()
	if w.slots.Acquire(queueCtx, 1) != nil {
		return problem.Overloaded.New("other queries on views have used all their connections for %v", queueTimeout)
	}
	defer w.slots.Release(1)

	batch := postgres.BeginReaderBatch()
	batch.ExecParams(s.view.formatSettings(w.timeout)+", set_config('request.jwt.claims', $1, true)", [][]byte{[]byte(claims)}, nil, nil, nil)
	// Parsing this statement locks the view until the commit.
	name := s.view.formatSQL()
	batch.ExecParams("select ("+versionQuery+"), exists (select from "+name+" where false)", [][]byte{[]byte(name)}, nil, nil, nil)
	batch.ExecParams(s.sql, s.values, nil, nil, nil)
	batch.ExecParams("commit", nil, nil, nil, nil)

	startedAt := time.Now()
	// The server's timeout normally comes first, and keeps the connection.
	ctx, cancel := context.WithTimeout(ctx, w.timeout+time.Second)
	defer cancel()
	err := postgres.RunWithConnection(ctx, e.pool, func(conn *pgxpool.Conn) error {
		results := conn.Conn().PgConn().ExecBatch(ctx, batch)
		if err := s.visitResults(results, visit); err != nil {
			cancel() // otherwise Close would read the remaining rows
			_ = results.Close()
			return err
		}
		return results.Close()
	})
	if postgres.IsOutage(err) && time.Since(startedAt) >= w.timeout {
		return problem.Unavailable.New("the query did not finish within %v; an index on the columns of its filters and order may help", w.timeout)
	}
	return s.explainError(err)
}

// visitResults leaves the server's errors to results.Close.
func (s *statement) visitResults(results *pgconn.MultiResultReader, visit func([][]byte) error) error {
	const versionIndex, queryIndex = 3, 4
	for i := 0; results.NextResult(); i++ {
		rows := results.ResultReader()
		for rows.NextRow() {
			if i == versionIndex && string(rows.Values()[0]) != s.view.Version {
				return errViewReplaced
			} else if i == queryIndex {
				if err := visit(rows.Values()); err != nil {
					return err
				}
			}
		}
		_, _ = rows.Close()
	}
	return nil
}

// formatSettings returns a query that changes settings until the end of the transaction.
func (v *view) formatSettings(timeout time.Duration) string {
	settings := map[string]string{
		"statement_timeout": strconv.FormatInt(timeout.Milliseconds(), 10),
		// An extension's type has its operators in the extension's schema.
		"search_path":                       sqltext.JoinList("pg_catalog", sqltext.FormatColumns("", v.ExtensionSchemas), "pg_temp"),
		"max_parallel_workers_per_gather":   "0", // workers would interleave the branches of a page
		"jit":                               "off",
		"log_parameter_max_length_on_error": "0", // see bindContextPattern
	}
	maps.Copy(settings, v.Settings)
	return sqltext.FormatSetConfig(settings)
}
