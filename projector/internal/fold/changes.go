package fold

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/fold/table"
	"freshet.test/freshet/projector/internal/model"
)

// contributions are a state's rows for each table.
type contributions [][]table.Row

func (c contributions) isEqual(other contributions) bool {
	return slices.EqualFunc(c, other, func(a, b []table.Row) bool { return slices.EqualFunc(a, b, table.Row.Equal) })
}

// An encoder cannot share the connection's own map, which is in use while a chunk is being sent.
var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

// changes collects what one transaction does to the tables.
type changes struct {
	tables  *Tables
	types   *pgtype.Map
	byTable []*table.Changes
}

// BeginChanges implements [model.Tables].
func (t *Tables) BeginChanges(conn *pgx.Conn) model.Changes {
	for _, bound := range t.bound {
		bound.RegisterArrayType(conn.TypeMap())
	}
	return t.newChanges()
}

func (t *Tables) newChanges() *changes {
	c := &changes{tables: t, types: typeMaps.Get().(*pgtype.Map)}
	for _, bound := range t.bound {
		c.byTable = append(c.byTable, bound.NewChanges(c.types))
	}
	return c
}

func (c *changes) QueueChunk(batch *pgx.Batch) { table.QueueRows(batch, c.byTable) }

func (c *changes) QueueRemainingStatements(batch *pgx.Batch) {
	table.QueueRows(batch, c.byTable)
	table.QueueSums(batch, c.byTable)
}

func (c *changes) Close() { typeMaps.Put(c.types) }

func (c *changes) ApplyEvents(aggregateType string, stored *readdb.AggregateState, events []*event.Envelope) error {
	s := c.tables.projection.sources[aggregateType]
	return callWithRecover(func() error {
		before, state, err := c.loadVerifiedContributions(s, *stored)
		if err != nil {
			return err
		}
		for i, e := range events {
			handler := s.selectHandler(e)
			if err := callWithRecover(func() error { return handler.Fold(state.value, e) }); err != nil {
				return &model.EventError{Index: i, Err: err}
			}
			state.updateExistence(handler.Kind)
		}
		return c.replaceState(s, stored, before, state)
	})
}

func (c *changes) ApplySnapshot(aggregateType string, stored *readdb.AggregateState, snapshot writedb.Snapshot) error {
	s := c.tables.projection.sources[aggregateType]
	return callWithRecover(func() error {
		before, _, err := c.loadVerifiedContributions(s, *stored)
		state, restoreErr := s.restoreState(snapshot)
		if err := errors.Join(err, restoreErr); err != nil {
			return err
		}
		return c.replaceState(s, stored, before, state)
	})
}

func (c *changes) computeContributions(s *Source, state *foldState) (contributions, error) {
	byTable := make(contributions, len(c.byTable))
	if !state.exists {
		return byTable, nil
	}
	for _, contributor := range s.Contributors {
		i, values := c.tables.projection.findTableIndex(contributor.Table), contributor.Rows(state.value)
		byTable[i] = slices.Grow(byTable[i], values.Len())
		for n := range values.Len() {
			row, err := c.byTable[i].EncodeRow(values.Index(n))
			if err != nil {
				return nil, fmt.Errorf("table %s: %w", contributor.Table, err)
			}
			byTable[i] = append(byTable[i], row)
		}
	}
	return byTable, nil
}

// loadContributions also returns the decoded state.
func (c *changes) loadContributions(s *Source, encodedState []byte) (contributions, *foldState, error) {
	state, err := s.decodeState(encodedState)
	if err != nil {
		return nil, nil, fmt.Errorf("reading the stored state: %w", err)
	}
	rows, err := c.computeContributions(s, state)
	return rows, state, err
}

// replaceState encodes state into stored, and records how that changes the tables.
func (c *changes) replaceState(s *Source, stored *readdb.AggregateState, before contributions, state *foldState) (err error) {
	if stored.State, err = encodeState(state); err != nil {
		return fmt.Errorf("storing the state: %w", err)
	}
	after, err := c.computeContributions(s, state)
	if err != nil {
		return err
	}
	switch {
	case !state.exists:
		stored.Digest = 0
	case s.mayChangeInStorage:
		if stored.Digest, err = c.computeStoredDigest(s, stored.State); err != nil {
			return err
		}
	default:
		stored.Digest = c.computeDigest(after)
	}
	for i, tableChanges := range c.byTable {
		if err := tableChanges.ReplaceRows(before[i], after[i]); err != nil {
			return fmt.Errorf("table %s: %w", c.tables.projection.contributors[i].Table, err)
		}
	}
	return nil
}
