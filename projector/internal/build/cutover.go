package build

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/backlog"
	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/verify"
)

const (
	// Each attempt blocks the serving generation's writers for at most this long.
	maxBlockDuration = time.Second
	outboxPageSize   = 10_000
)

// behindError postpones a cutover. missed has the aggregates with an event that will not arrive from Kafka.
type behindError struct{ missed []event.Aggregate }

func (*behindError) Error() string { return "the building generation is behind the serving one" }

// runCutover makes the building generation the serving one. Readers must not lose an event that they have seen, so
// whatever it has parked or missed is first reloaded from the write model.
func (b *builder) runCutover(ctx context.Context) error {
	for missed, isFirstAttempt := []event.Aggregate(nil), true; ; isFirstAttempt = false {
		b.job.StartStep("switching", 0, 0)
		parked, err := readdb.ListParkedAggregates(ctx, b.env.ReadDB, b.writer.Generation)
		if err := errors.Join(err, b.collectBadRecords(ctx)); err != nil {
			return err
		}
		reloadedCount, err := b.writer.ReloadAggregates(ctx, b.sources, append(parked, missed...))
		if b.job.Result.Reloaded += reloadedCount; err != nil {
			return err
		}
		if isFirstAttempt || reloadedCount > 0 {
			if err := b.saveRevertedStates(ctx); err != nil {
				return err
			}
		}
		err = postgres.RunInTransaction(ctx, b.env.ReadDB, func(tx pgx.Tx) error { return b.switchGenerations(ctx, tx) })
		delay := 250 * time.Millisecond
		if behind, isBehind := errors.AsType[*behindError](err); isBehind {
			missed = behind.missed
		} else if postgres.IsContention(err) {
			readerPIDs, _ := readdb.ListViewReaders(ctx, b.env.ReadDB, b.env.Definition.Name) // only for the progress text
			b.job.StartStep(fmt.Sprintf("switching, once the transactions that read the views have ended (pids %v)", readerPIDs), 0, 0)
			missed, delay = nil, 2*time.Second
		} else {
			return err
		}
		if err := errors.Join(ctxtime.SleepForDuration(ctx, delay), b.waitForCatchUp(ctx)); err != nil {
			return err
		}
	}
}

// saveRevertedStates saves the serving generation's states that the cutover would revert.
func (b *builder) saveRevertedStates(ctx context.Context) error {
	generations, err := readdb.ListGenerations(ctx, b.env.ReadDB, b.env.Definition.Name)
	serving := readdb.FindServingGeneration(generations)
	if err != nil || serving == nil {
		return err
	}
	var unmatched []event.Aggregate
	err = postgres.RunInTransaction(ctx, b.env.ReadDB, func(tx pgx.Tx) (err error) {
		unmatched, err = readdb.ListUnmatchedAggregates(ctx, tx, *serving, b.writer.Generation)
		return err
	})
	if postgres.IsSchemaMismatch(err) {
		return nil // its states were dropped or altered, which this rebuild repairs
	} else if err != nil {
		return err
	}
	return verify.SaveRevertedStates(ctx, b.job, *serving, b.sources, unmatched)
}

func (b *builder) switchGenerations(ctx context.Context, tx pgx.Tx) error {
	building := b.writer.Generation
	generations, err := readdb.LockGenerations(ctx, tx, building.Projection)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(generations, func(g readdb.Generation) bool { return g.ID == building.ID && g.State == readdb.Building }) {
		return fmt.Errorf("%w: %s is no longer being built", readdb.ErrJobLeaseLost, building.Schema)
	}
	if serving := readdb.FindServingGeneration(generations); serving != nil {
		if err := b.blockUntilCaughtUp(ctx, tx, *serving); err != nil {
			return err
		}
		if err := readdb.RetireGeneration(ctx, tx, *serving); err != nil {
			return err
		}
	}
	if err := readdb.CancelJobs(ctx, tx, building.Projection, 0, building.Version, "a newer version serves now"); err != nil {
		return err
	}
	return readdb.PublishGeneration(ctx, tx, building)
}

// blockUntilCaughtUp blocks serving's writers, and waits until the building generation has applied all that they have.
func (b *builder) blockUntilCaughtUp(ctx context.Context, tx pgx.Tx, serving readdb.Generation) error {
	targets, err := readdb.LockCheckpoints(ctx, tx, serving)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(maxBlockDuration); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		checkpoints, err := b.listCheckpoints(ctx, tx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(targets, func(target readdb.Checkpoint) bool {
			c := readdb.FindCheckpoint(checkpoints, target.AggregateType, target.Partition)
			return c.TopicID == target.TopicID && c.NextOffset < target.NextOffset
		}) {
			continue
		}
		if b.writer.Generation.ReadsRows() {
			return b.checkRowsAreCurrent(ctx, serving)
		}
		parked, err := readdb.ListParkedAggregates(ctx, tx, b.writer.Generation)
		if err != nil {
			return err
		}
		missed, err := b.findMissedAggregates(ctx, serving)
		if len(parked)+len(missed) > 0 {
			return &behindError{missed}
		}
		return err
	}
	return &behindError{}
}

// findMissedAggregates lists the aggregates with an event that only serving has applied, as when Kafka lost a record
// between the two reads of it. Such an event is still in the outbox, which normally holds a fraction of a second's worth.
func (b *builder) findMissedAggregates(ctx context.Context, serving readdb.Generation) (missed []event.Aggregate, _ error) {
	for after, hasMore := (*writedb.Row)(nil), serving.HasEngineTables; hasMore; {
		page, err := writedb.ReadPage(ctx, b.env.WriteDB, writedb.PageRequest{After: after, Limit: outboxPageSize})
		if err != nil {
			return nil, err
		}
		var unappliedInServing, unappliedInBuilding []*writedb.Row
		if err := postgres.RunWithConnection(ctx, b.env.ReadDB, func(conn *pgxpool.Conn) (err error) {
			if unappliedInServing, err = backlog.FindUnappliedRows(ctx, conn, serving, page.Rows); err == nil {
				unappliedInBuilding, err = backlog.FindUnappliedRows(ctx, conn, b.writer.Generation, page.Rows)
			}
			return err
		}); err != nil {
			return nil, err
		}
		isUnappliedInServing := make(map[*writedb.Row]bool, len(unappliedInServing))
		for _, row := range unappliedInServing {
			isUnappliedInServing[row] = true
		}
		for _, row := range unappliedInBuilding {
			if !isUnappliedInServing[row] && slices.Contains(serving.AggregateTypes, row.Aggregate.Type) {
				missed = append(missed, row.Aggregate)
			}
		}
		if hasMore = len(page.Rows) == outboxPageSize; hasMore {
			after = &page.Rows[outboxPageSize-1]
		}
	}
	return missed, nil
}
