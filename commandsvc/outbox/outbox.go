package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/trace"

	"freshet.test/freshet/commandsvc/internal/outboxwrite"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/writedb"
)

const (
	maxTypeBytes = 128
	// MaxDataBytes is the maximum size of an event's Data as JSON. The rest of a record is reserved for its envelope.
	MaxDataBytes = event.MaxEnvelopeBytes - 5_000
)

// Errors of [Append] that callers can test for with [errors.Is].
var (
	ErrTooLarge      = fmt.Errorf("the data is larger than %d bytes", MaxDataBytes)
	ErrUnregistered  = outboxwrite.ErrUnregistered
	ErrNoTransaction = errors.New("the connection is not in a transaction")
)

// Event is something that happened to an aggregate.
type Event struct {
	Aggregate event.Aggregate
	// Type names the event, such as OrderPlaced.
	Type string
	// SchemaVersion tells projections which schema Data has. The default is 1.
	SchemaVersion int
	// Data is stored as JSON, by the rules of encoding/json/v2.
	Data any
	// Trace is the span that caused the event. The default is the span in Append's context.
	Trace trace.Span
}

// Tx is the caller's transaction: a [pgx.Tx], or a pooled connection on which the caller has begun one.
type Tx interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	Conn() *pgx.Conn
}

// Append adds events to the outbox in one round trip. For each it returns a token with the event's version and time,
// which readers can wait for once tx has committed. The events' aggregates stay locked until tx ends.
func Append(ctx context.Context, tx Tx, events ...Event) ([]event.Token, error) {
	if len(events) == 0 {
		return nil, nil
	}
	if tx.Conn().PgConn().TxStatus() == 'I' {
		return nil, fmt.Errorf("outbox: %w", ErrNoTransaction)
	}
	statement, err := startAppend(ctx, events)
	if err != nil {
		return nil, err
	}
	return statement.FinishAppend(statement.ScanResult(tx.QueryRow(ctx, statement.Query.SQL, statement.Query.Args...)))
}

// AppendSQL is [Append] for a transaction of database/sql, with pgx's driver or lib/pq.
func AppendSQL(ctx context.Context, tx *sql.Tx, events ...Event) ([]event.Token, error) {
	if len(events) == 0 {
		return nil, nil
	}
	statement, err := startAppend(ctx, events)
	if err != nil {
		return nil, err
	}
	return statement.FinishAppend(statement.RunInSQLTx(ctx, tx))
}

func startAppend(ctx context.Context, events []Event) (*outboxwrite.Statement, error) {
	entries, parentSpans := make([]writedb.Entry, len(events)), make([]trace.Span, len(events))
	for i, e := range events {
		entry, err := e.buildEntry()
		if err != nil {
			return nil, fmt.Errorf("outbox: event %q: %w", e.Type, err)
		}
		entries[i], parentSpans[i] = entry, e.Trace
	}
	return outboxwrite.StartAppend(ctx, entries, parentSpans), nil
}

func (e Event) buildEntry() (writedb.Entry, error) {
	if err := e.validateFields(); err != nil {
		return writedb.Entry{}, err
	}
	data, err := json.Marshal(e.Data)
	if err != nil {
		return writedb.Entry{}, err
	}
	if len(data) > MaxDataBytes {
		return writedb.Entry{}, ErrTooLarge
	}
	return writedb.Entry{Aggregate: e.Aggregate, Type: e.Type, SchemaVersion: cmp.Or(e.SchemaVersion, 1), Data: data}, nil
}

func (e Event) validateFields() error {
	switch {
	case e.Type == "" || len(e.Type) > maxTypeBytes:
		return fmt.Errorf("its type must have 1 to %d bytes", maxTypeBytes)
	case strings.HasPrefix(e.Type, "freshet."):
		return errors.New("types that start with \"freshet.\" are reserved")
	case e.Aggregate.Type == event.RowsType:
		return errors.New("the aggregate type " + event.RowsType + " is reserved")
	case e.SchemaVersion < 0 || e.SchemaVersion != int(int32(e.SchemaVersion)):
		return errors.New("its schema version must be a positive 32-bit integer")
	}
	return cmp.Or(event.ValidateAggregateType(e.Aggregate.Type), event.ValidateAggregateID(e.Aggregate.ID))
}
