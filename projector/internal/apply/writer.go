// Package apply writes a generation. Each transaction locks, plans, passes the changes to the model, and commits them
// with the checkpoints.
package apply

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/internal/writecache"
	"freshet.test/freshet/projector/internal/model"
)

// Environment is a projection with its databases.
type Environment struct {
	Projection model.Projection
	// Exactly one of Events and Rows is Projection, and the other is nil.
	Events          model.EventProjection
	Rows            model.RowProjection
	Definition      model.Definition
	ReadDB, WriteDB *pgxpool.Pool
	Metrics         Metrics
	// OnDamage is called when a writer finds [model.ErrDamaged].
	OnDamage func(readdb.Generation, error)
}

// NewEnvironment returns an environment whose OnDamage does nothing.
func NewEnvironment(projection model.Projection, readDB, writeDB *pgxpool.Pool) *Environment {
	events, _ := projection.(model.EventProjection)
	rows, _ := projection.(model.RowProjection)
	return &Environment{projection, events, rows, projection.GetDefinition(), readDB, writeDB, NewMetrics(), func(readdb.Generation, error) {}}
}

// Writer writes one generation. It is safe for concurrent use.
type Writer struct {
	Generation readdb.Generation
	// Tables is nil if the generation reads rows.
	Tables model.Tables
	// IsServing follows the generation's state, which Generation has only as of [Environment.OpenWriter].
	IsServing atomic.Bool

	env   *Environment
	cache *writecache.Cache[event.Aggregate, readdb.AggregateState]
	// nextIntegrityCheck is the earliest time at which a constraint violation causes another check.
	nextIntegrityCheck atomic.Pointer[time.Time]
}

// OpenWriter binds g's tables through db. Tables that do not fit are a [model.ErrDefinition].
func (env *Environment) OpenWriter(ctx context.Context, db postgres.DB, g readdb.Generation) (_ *Writer, err error) {
	w := &Writer{Generation: g, env: env, cache: writecache.NewCache[event.Aggregate, readdb.AggregateState](cacheSize)}
	if env.Rows != nil {
		err = env.Rows.CheckTables(ctx, db, g)
	} else {
		w.Tables, err = env.Events.BindTables(ctx, db, g)
	}
	if err != nil {
		return nil, WrapUnlessTransient(err)
	}
	w.IsServing.Store(g.State == readdb.Serving)
	return w, nil
}

// PrepareWrites makes the model's checks that precede a process's first event.
func (w *Writer) PrepareWrites(ctx context.Context) error {
	if w.Tables == nil {
		return nil
	}
	return w.runWithRetries(ctx, func() error { return w.Tables.PrepareWrites(ctx, w.env.ReadDB, w.env.WriteDB) })
}

// TrackTopics gives every partition of topics a checkpoint. A topic that was recreated is read from its start.
func (w *Writer) TrackTopics(ctx context.Context, topics []topic.Metadata) error {
	for _, t := range topics {
		if err := readdb.TrackTopic(ctx, w.env.ReadDB, w.Generation, t, make([]int64, t.PartitionCount)); err != nil {
			return err
		}
	}
	return nil
}
