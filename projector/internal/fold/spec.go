package fold

import (
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/fold/table"
)

// Spec is a projection with its types erased.
type Spec struct {
	Name    string
	Version int32
	Schema  string
	Sources []*Source
}

// Source is how a projection treats one aggregate type. A [Fold] and a [Contributor] take a pointer to StateType.
type Source struct {
	AggregateType string
	StateType     reflect.Type
	SnapshotSQL   string
	Restore       Fold
	RestoreKind   HandlerKind
	// CheckColumns fails unless Restore can read a row that has these columns.
	CheckColumns func(columns []string) error
	Handlers     []Handler
	Contributors []Contributor

	mayChangeInStorage bool
	idType             atomic.Pointer[writedb.IDType] // nil until it has been read
}

// Fold applies an event to a state.
type Fold func(state any, e *event.Envelope) error

// Handler folds one kind of event.
type Handler struct {
	Type          string
	SchemaVersion int
	Kind          HandlerKind
	Fold          Fold
}

// HandlerKind is how a handler decides whether the aggregate exists.
type HandlerKind int

// The kinds of handler.
const (
	IgnoreHandler   HandlerKind = iota // the aggregate exists if it did before
	DeleteHandler                      // it does not exist
	ReplaceHandler                     // it exists, even with the zero state
	FunctionHandler                    // it exists unless the user's function leaves the zero state
)

// AnySchemaVersion marks the handler for the versions that have none of their own.
const AnySchemaVersion = -1

// Contributor gives the rows that a state contributes to one table.
type Contributor struct {
	Table       string
	Kind        table.Kind
	IsSingleRow bool
	RowType     reflect.Type
	Rows        func(state any) reflect.Value // a slice of RowType
}

func (s *Source) hasHandler(kind HandlerKind) bool {
	return slices.ContainsFunc(s.Handlers, func(h Handler) bool { return h.Kind == kind })
}

func (s *Source) findHandler(eventType string, schemaVersion int) int {
	return slices.IndexFunc(s.Handlers, func(h Handler) bool { return h.Type == eventType && h.SchemaVersion == schemaVersion })
}

// selectHandler returns nil if e has none.
func (s *Source) selectHandler(e *event.Envelope) *Handler {
	for _, schemaVersion := range [...]int{e.SchemaVersion, AnySchemaVersion} {
		if i := s.findHandler(e.Type, schemaVersion); i >= 0 {
			return &s.Handlers[i]
		}
	}
	return nil
}

// callWithRecover runs a projection's own code, and returns its panic as an error.
func callWithRecover(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return work()
}
