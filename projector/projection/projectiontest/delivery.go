package projectiontest

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/projector/internal/harness"
	"freshet.test/freshet/projector/internal/plan"
)

// deliveryOrder is one way in which events may reach a projector.
type deliveryOrder struct {
	description      string
	splitIntoBatches func([]plan.Record) [][]plan.Record
}

var (
	inOrder      = deliveryOrder{"when the events arrive in order", splitIntoSingleRecords}
	afterRebuild = deliveryOrder{"when events follow a rebuild from the Snapshot", splitIntoSingleRecords}
	inOneBatch   = deliveryOrder{"when the events arrive in one batch, and then again", func(records []plan.Record) [][]plan.Record {
		return [][]plan.Record{records, records}
	}}
	inReverse = deliveryOrder{"when the events arrive last first, each twice", func(records []plan.Record) (batches [][]plan.Record) {
		for _, r := range slices.Backward(records) {
			batches = append(batches, []plan.Record{r, r})
		}
		return batches
	}}
)

func splitIntoSingleRecords(records []plan.Record) [][]plan.Record {
	return slices.Collect(slices.Chunk(records, 1))
}

// replica is one copy of the projection, on topics of one partition.
type replica struct {
	engine *harness.Harness
	order  deliveryOrder
}

func (r *replica) applyRecords(ctx context.Context, records []plan.Record) error {
	for _, batch := range r.order.splitIntoBatches(records) {
		if err := r.engine.ApplyRecords(ctx, batch...); err != nil {
			return fmt.Errorf("%s: %w", r.order.description, err)
		}
	}
	return nil
}

func (r *replica) runBackfill(ctx context.Context, writeDB *pgxpool.Pool) error {
	r.engine.Env.WriteDB = writeDB
	return r.engine.RunBackfill(ctx)
}

func (r *replica) formatDeadLetters(ctx context.Context) (lines []string, _ error) {
	letters, err := r.engine.ListDeadLetters(ctx)
	for _, l := range letters {
		if l.AggregateID == nil || l.Version == nil {
			lines = append(lines, l.Error)
		} else {
			lines = append(lines, fmt.Sprintf("%s %s, version %d: %s", l.AggregateType, *l.AggregateID, *l.Version, l.Error))
		}
	}
	return lines, err
}
