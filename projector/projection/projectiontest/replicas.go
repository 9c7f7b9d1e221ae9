package projectiontest

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/fold"
	"freshet.test/freshet/projector/internal/harness"
	"freshet.test/freshet/projector/internal/plan"
)

// replicaSet has read models of one projection that get the same events in different ways, and must agree.
type replicaSet struct {
	readDB  *pgxpool.Pool
	spec    fold.Spec
	inOrder *replica
	others  []*replica
	// rebuilt is made anew from the write model after each delivery, and takes part in the next.
	rebuilt      *replica
	rebuildCount int
}

func newReplicaSet(ctx context.Context, readDB *pgxpool.Pool, spec fold.Spec) (c *replicaSet, err error) {
	for _, source := range spec.Sources {
		addRoundTripChecks(source)
	}
	c = &replicaSet{readDB: readDB, spec: spec}
	if c.inOrder, err = c.openReplica(ctx, spec.Name, inOrder); err != nil {
		return nil, err
	}
	for i, d := range []deliveryOrder{inOneBatch, inReverse} {
		other, err := c.openReplica(ctx, fmt.Sprint("projectiontest_copy", i), d)
		if err != nil {
			return nil, err
		}
		c.others = append(c.others, other)
	}
	return c, nil
}

// addRoundTripChecks makes each of s's folds fail if it leaves a state that storage would change.
func addRoundTripChecks(s *fold.Source) {
	wrapFold := func(handle fold.Fold) fold.Fold {
		return func(state any, e *event.Envelope) error {
			if err := handle(state, e); err != nil {
				return err
			}
			decoded, err := s.RoundTripState(state)
			if err != nil {
				return fmt.Errorf("the state cannot be stored as JSON: %w", err)
			}
			if diff := cmp.Diff(state, decoded, cmpopts.EquateEmpty(), cmp.Exporter(func(reflect.Type) bool { return true })); diff != "" {
				return fmt.Errorf("the state changes when it is stored as JSON (-before +after):\n%s", diff)
			}
			return nil
		}
	}
	for i, h := range s.Handlers {
		s.Handlers[i].Fold = wrapFold(h.Fold)
	}
}

// drainOutbox empties the outbox, and returns those of its events that the projection reads.
func (c *replicaSet) drainOutbox(ctx context.Context, writeDB *pgxpool.Pool) (records []plan.Record, _ error) {
	payloads, err := writedb.DrainOutbox(ctx, writeDB)
	for _, p := range payloads {
		if slices.Contains(c.listAggregateTypes(), p.Type) {
			records = append(records, plan.Record{AggregateType: p.Type, Key: []byte(p.ID), Value: p.Envelope})
		}
	}
	return records, err
}

func (c *replicaSet) listReplicas() []*replica {
	all := append([]*replica{c.inOrder}, c.others...)
	if c.rebuilt != nil {
		all = append(all, c.rebuilt)
	}
	return all
}

func (c *replicaSet) deliverEvents(ctx context.Context, writeDB *pgxpool.Pool) error {
	records, err := c.drainOutbox(ctx, writeDB)
	if err != nil {
		return err
	}
	for _, m := range c.listReplicas() {
		if err := m.applyRecords(ctx, records); err != nil {
			return err
		}
		letters, err := m.formatDeadLetters(ctx)
		if err != nil {
			return err
		}
		if len(letters) > 0 {
			return fmt.Errorf("%s, there are dead letters:%s", m.order.description, indentLines(letters))
		}
		if err := c.compareTables(ctx, m, m.order.description); err != nil {
			return err
		}
	}
	return nil
}

func (c *replicaSet) runBackfills(ctx context.Context, writeDB *pgxpool.Pool) error {
	for _, m := range c.listReplicas() {
		if err := m.runBackfill(ctx, writeDB); err != nil {
			return err
		}
	}
	return nil
}

func (c *replicaSet) rebuildAndCompare(ctx context.Context, writeDB *pgxpool.Pool) (err error) {
	c.rebuildCount++
	if c.rebuilt, err = c.openReplica(ctx, fmt.Sprint("projectiontest_rebuild", c.rebuildCount), afterRebuild); err != nil {
		return err
	}
	if err := c.rebuilt.runBackfill(ctx, writeDB); postgres.IsUndefinedTable(err) {
		return fmt.Errorf("%w\ncreate the write tables with Migrate or Exec, or use projectiontest.EventsOnly", err)
	} else if err != nil {
		return err
	}
	return c.compareTables(ctx, c.rebuilt, "when the projection is rebuilt from its Snapshot")
}

func (c *replicaSet) compareTables(ctx context.Context, other *replica, when string) error {
	expected, err := c.inOrder.engine.DumpRows(ctx)
	if err != nil {
		return err
	}
	actual, err := other.engine.DumpRows(ctx)
	if err != nil || slices.Equal(actual, expected) {
		return err
	}
	return fmt.Errorf("%s, the tables have:%s\nwhere the events, one at a time, gave:%s", when, indentLines(subtractLines(actual, expected)), indentLines(subtractLines(expected, actual)))
}

func subtractLines(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func (c *replicaSet) openReplica(ctx context.Context, name string, order deliveryOrder) (*replica, error) {
	spec := c.spec
	spec.Name = name
	engine, err := harness.OpenHarness(ctx, c.readDB, spec, 1)
	return &replica{engine, order}, err
}

func (c *replicaSet) listAggregateTypes() []string {
	return c.inOrder.engine.Env.Definition.AggregateTypes
}
