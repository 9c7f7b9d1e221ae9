// Package outboxwrite builds the statement that appends events, for outbox.Append and for the order store, which sends
// it in its own batch. It is internal because a batch commits its events regardless of the results of its earlier
// statements.
package outboxwrite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"uuid"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/trace"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/writedb"
)

// ErrUnregistered is exported as outbox.ErrUnregistered.
var ErrUnregistered = errors.New("the aggregate type is not registered: run freshet migrate --aggregate TYPE")

// Statement appends events. Pass the result of Query to [Statement.ScanResult], and then call [Statement.FinishAppend].
type Statement struct {
	Query     writedb.Append
	entries   []writedb.Entry
	tokens    []event.Token
	hasFailed bool
	endSpans  func(error)
}

// StartAppend assigns each entry an ID and starts its span as a child of parentSpans[i], or of the span in ctx if that
// is nil.
func StartAppend(ctx context.Context, entries []writedb.Entry, parentSpans []trace.Span) *Statement {
	for i := range entries {
		entries[i].ID = event.ID(uuid.NewV7())
	}
	endSpans := startSpans(ctx, entries, parentSpans)
	return &Statement{Query: writedb.NewAppend(entries), entries: entries, endSpans: endSpans}
}

// QueueAppend adds the statement to batch, unless it has no entries.
func (s *Statement) QueueAppend(batch *pgx.Batch) {
	if len(s.entries) > 0 {
		batch.Queue(s.Query.SQL, s.Query.Args...).QueryRow(s.ScanResult)
	}
}

// ScanResult reads the statement's result row.
func (s *Statement) ScanResult(row pgx.Row) error {
	return s.setResult(s.Query.ScanStamps(row))
}

// RunInSQLTx runs the statement through database/sql, in place of [Statement.ScanResult].
func (s *Statement) RunInSQLTx(ctx context.Context, tx *sql.Tx) error {
	return s.setResult(s.Query.QueryStamps(ctx, tx))
}

func (s *Statement) setResult(stamps []event.Stamp, err error) error {
	s.tokens, s.hasFailed = make([]event.Token, len(stamps)), err != nil
	for i, stamp := range stamps {
		s.tokens[i] = event.Token{Aggregate: s.entries[i].Aggregate, Stamp: stamp}
	}
	return err
}

// FinishAppend ends the spans. err is the error of the statement or of its batch; if it is nil, FinishAppend returns a
// token for each event.
func (s *Statement) FinishAppend(err error) ([]event.Token, error) {
	if prepareErr, ok := errors.AsType[pgx.ErrPreprocessingBatch](err); s.hasFailed || ok && prepareErr.SQL() == s.Query.SQL {
		err = fmt.Errorf("outbox: %w", s.addSetupAdvice(err))
	}
	if s.endSpans(err); err != nil {
		return nil, err
	}
	return s.tokens, nil
}

// addSetupAdvice adds the fix to an error that a missing setup step causes.
func (s *Statement) addSetupAdvice(err error) error {
	// Only the message has the constraint's name with every driver.
	switch {
	case strings.Contains(err.Error(), "outbox_aggregatetype_registered"):
		types := map[string]bool{}
		for _, e := range s.entries {
			types[e.Aggregate.Type] = true
		}
		return fmt.Errorf("%s: %w: %w", strings.Join(slices.Sorted(maps.Keys(types)), " or "), ErrUnregistered, err)
	case postgres.IsPermissionDenied(err):
		return fmt.Errorf("this role may not append: grant freshet_command to it, and run freshet migrate again if freshet_command is new: %w", err)
	case postgres.IsUndefinedTable(err):
		return fmt.Errorf("this database has no outbox: run freshet migrate: %w", err)
	case postgres.IsSchemaMismatch(err):
		return fmt.Errorf("this database's outbox is that of an earlier release: run freshet migrate: %w", err)
	default:
		return err
	}
}
