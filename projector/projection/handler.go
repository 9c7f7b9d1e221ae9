package projection

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/projector/internal/fold"
	"freshet.test/freshet/projector/internal/fold/jsondata"
)

// Handler folds one kind of event into a state S.
type Handler[S any] struct{ handler fold.Handler }

// Handlers lists its arguments, and lets Go infer S.
func Handlers[S any](handlers ...Handler[S]) []Handler[S] { return handlers }

// On handles schema version 1 of an event type, whose data is read into an E. handle changes the state and nothing
// else, since it may run more than once for an event. An error or a panic makes the event a dead letter.
//
// So does data that lacks the member of a field of E, at any depth, unless that field is a pointer or is tagged omitzero
// or omitempty. A member that is null gives the zero value, and one that has no field is ignored.
func On[S, E any](eventType string, handle func(*S, Event[E]) error) Handler[S] {
	return OnVersion(eventType, 1, handle)
}

// OnVersion is [On] for another schema version. Keep the handlers of old versions while such events can still arrive.
func OnVersion[S, E any](eventType string, schemaVersion int, handle func(*S, Event[E]) error) Handler[S] {
	decoder := jsondata.NewEventDecoder[E]()
	decode := func(data []byte, into *E) error { return decoder.Decode(data, into, nil) }
	return Handler[S]{fold.Handler{Type: eventType, SchemaVersion: schemaVersion, Kind: fold.FunctionHandler, Fold: eraseTypes(decode, handle)}}
}

// Replace handles an event whose data is the whole new state. If the data lacks the member of a field, at any depth:
//
//   - a field tagged omitzero or omitempty becomes zero, since that is the value which a writer omits;
//   - any other pointer field keeps its value, since the writer predates it. A member that is null sets it to nil;
//   - for any other field, the event is a dead letter.
func Replace[S any](eventType string) Handler[S] {
	decoder := jsondata.NewEventDecoder[S]()
	return Handler[S]{fold.Handler{Type: eventType, SchemaVersion: 1, Kind: fold.ReplaceHandler, Fold: func(state any, e *event.Envelope) error {
		previous := *state.(*S)
		*state.(*S) = *new(S)
		return wrapDecodeError(decoder.Decode(e.Data, state.(*S), &previous))
	}}}
}

// Delete declares that events of a type, in any schema version, reset the state, and so take the aggregate out of
// every table and sum.
func Delete[S any](eventType string) Handler[S] {
	return Handler[S]{fold.Handler{Type: eventType, SchemaVersion: fold.AnySchemaVersion, Kind: fold.DeleteHandler, Fold: func(state any, _ *event.Envelope) error {
		*state.(*S) = *new(S)
		return nil
	}}}
}

// Ignore declares that events of a type, in any schema version, leave the state as it is.
func Ignore[S any](eventType string) Handler[S] {
	return Handler[S]{fold.Handler{Type: eventType, SchemaVersion: fold.AnySchemaVersion, Fold: func(any, *event.Envelope) error { return nil }}}
}

// Snapshot reads today's state S of any aggregate from the write model.
type Snapshot[S any] struct {
	query        string
	restore      fold.Fold
	restoreKind  fold.HandlerKind
	checkColumns func([]string) error
}

// FromSQL takes a query on the write database that has one row for each aggregate. Its column id is the aggregate's
// id, and must be indexed: the engine adds the conditions, the order and the limit. A deleted aggregate has no row.
//
// Each row reaches restore as one event on the zero state, with its columns as the fields of a JSON object. A field
// of E takes the column of its own name, ignoring case and underscores. The event has the version and time of the
// aggregate's last one, and version 0 if the row is older than the outbox. restore must leave a state that
// contributes what the fold of all events would.
//
// A field of E that has no column is an [ErrDefinition]. If E is S, restore may set such a field itself, provided that
// every column but id has a field. A time.Time takes a date, or a timestamp without time zone, as UTC.
func FromSQL[S, E any](query string, restore func(*S, Event[E]) error) Snapshot[S] {
	mayDeriveFields := reflect.TypeFor[E]() == reflect.TypeFor[S]()
	return Snapshot[S]{query, eraseTypes(jsondata.DecodeRow[E], restore), fold.FunctionHandler, func(columns []string) error {
		return checkColumns[E](columns, mayDeriveFields)
	}}
}

// StateFromSQL is [FromSQL] for a query that has a column for each field of the state.
func StateFromSQL[S any](query string) Snapshot[S] {
	restore := func(state any, e *event.Envelope) error {
		return wrapDecodeError(jsondata.DecodeRow(e.Data, state.(*S)))
	}
	return Snapshot[S]{query, restore, fold.ReplaceHandler, func(columns []string) error { return checkColumns[S](columns, false) }}
}

func checkColumns[E any](columns []string, mayDeriveFields bool) error {
	unmatchedFields, unmatchedColumns := jsondata.MatchColumns[E](columns)
	if mayDeriveFields && !slices.ContainsFunc(unmatchedColumns, func(column string) bool { return column != "id" }) {
		return nil
	}
	var validationErrors []error
	for _, field := range unmatchedFields {
		validationErrors = append(validationErrors, fmt.Errorf("it has no column for the field %s of %s; its columns are %q", field, reflect.TypeFor[E](), columns))
	}
	return errors.Join(validationErrors...)
}

func eraseTypes[S, E any](decode func([]byte, *E) error, handle func(*S, Event[E]) error) fold.Fold {
	return func(state any, e *event.Envelope) error {
		typed := Event[E]{AggregateID: e.AggregateID, Version: e.Version, OccurredAt: e.Stamp().OccurredAt.UTC()}
		if err := decode(e.Data, &typed.Data); err != nil {
			return wrapDecodeError(err)
		}
		return handle(state.(*S), typed)
	}
}

func wrapDecodeError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("reading its data: %w", err)
}
