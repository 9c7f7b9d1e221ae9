package projection

import (
	"reflect"
	"time"

	"freshet.test/freshet/projector/internal/fold"
	"freshet.test/freshet/projector/internal/model"
)

// ErrDefinition marks the errors that only a change to the projection's code can fix.
var ErrDefinition = model.ErrDefinition

// Projection describes one read model.
type Projection struct {
	// Name is also the PostgreSQL schema in which queries find the tables.
	Name string
	// Version must rise whenever Schema, a state type or the meaning of a handler changes. The new version is then built
	// beside the old one, and replaces it when it has caught up.
	Version int32
	// Schema creates the tables and their indexes, with unqualified names. Each table needs a primary key.
	// A foreign key or a unique constraint that spans aggregates is refused.
	Schema string
	// Aggregates holds an [Aggregate] for each aggregate type that the projection reads.
	Aggregates []Source
}

// Spec returns p in the form that the packages below this one run.
func (p Projection) Spec() fold.Spec {
	spec := fold.Spec{Name: p.Name, Version: p.Version, Schema: p.Schema}
	for _, aggregate := range p.Aggregates {
		spec.Sources = append(spec.Sources, aggregate.buildSource())
	}
	return spec
}

// Source is an [Aggregate] of any state type.
type Source interface{ buildSource() *fold.Source }

// Aggregate projects one aggregate type by folding each aggregate's events into a state S.
//
// S is stored as JSON between batches, so all its fields must be exported. An aggregate starts with the zero S,
// and contributes nothing to any table. It returns to that with [Delete], or when a function passed to [On] leaves the
// zero S. So give S a field that is never zero, such as the id; only [Replace] and [StateFromSQL] can keep an aggregate
// whose fields are all zero.
type Aggregate[S any] struct {
	// Type is the aggregate type that the write side passes to the outbox.
	Type string
	// Snapshot reads today's state from the write model. It builds, verifies and repairs the read model.
	Snapshot Snapshot[S]
	// Fold has a handler for every type and schema version of event. One without a handler is a dead letter.
	Fold []Handler[S]
	// Tables lists what a state contributes.
	Tables []Table[S]
}

func (a Aggregate[S]) buildSource() *fold.Source {
	s := &fold.Source{
		AggregateType: a.Type, StateType: reflect.TypeFor[S](), SnapshotSQL: a.Snapshot.query, Restore: a.Snapshot.restore,
		RestoreKind: a.Snapshot.restoreKind, CheckColumns: a.Snapshot.checkColumns,
	}
	for _, h := range a.Fold {
		s.Handlers = append(s.Handlers, h.handler)
	}
	for _, t := range a.Tables {
		s.Contributors = append(s.Contributors, t.contributor)
	}
	return s
}

// Event is the argument of a handler.
type Event[E any] struct {
	AggregateID string
	Version     int64
	OccurredAt  time.Time
	Data        E
}
