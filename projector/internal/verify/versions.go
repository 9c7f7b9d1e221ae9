package verify

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/backlog"
	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/job"
	"freshet.test/freshet/projector/internal/model"
)

// Under synchronous replication an event can be projected shortly before its commit is visible.
const mismatchConfirmationDelay = 200 * time.Millisecond

// versionComparison classifies aggregates by their versions in the two models. One that is in neither model is left out.
type versionComparison struct {
	// mismatches has those whose versions no pending event will align, and inFlightIDs the others.
	mismatches  map[string]readdb.Difference
	inFlightIDs []string
	// revertedIDs lists those of mismatches that have an event which the write database has lost.
	revertedIDs []string
}

// compareVersions confirms each mismatch by reading it twice.
func compareVersions(ctx context.Context, j *job.Job, g readdb.Generation, source model.SnapshotSource, ids []string) (versionComparison, error) {
	first, err := compareVersionsOnce(ctx, j, g, source, ids)
	if err != nil || len(first.mismatches) == 0 {
		return first, err
	}
	if err := ctxtime.SleepForDuration(ctx, mismatchConfirmationDelay); err != nil {
		return first, err
	}
	second, err := compareVersionsOnce(ctx, j, g, source, slices.Collect(maps.Keys(first.mismatches)))
	second.inFlightIDs = append(second.inFlightIDs, first.inFlightIDs...)
	return second, err
}

// compareVersionsOnce reads the write model between two reads of the read model. An event leaves the outbox only
// after it was applied, so one that the write model had is in the outbox or else in the second read.
func compareVersionsOnce(ctx context.Context, j *job.Job, g readdb.Generation, source model.SnapshotSource, ids []string) (c versionComparison, _ error) {
	if len(ids) == 0 {
		return c, nil
	}
	aggregateType := source.GetAggregateType()
	var before, after map[string]event.Stamp
	var gapVersions map[string]int64
	if err := postgres.RunBatch(ctx, j.Env.ReadDB, func(batch *pgx.Batch) {
		before, gapVersions = readdb.QueueReadStamps(batch, g, aggregateType, ids), readdb.QueueReadGapVersions(batch, g, aggregateType, ids)
	}); err != nil {
		return c, err
	}
	written, hasRow := map[string]event.Stamp{}, map[string]bool{}
	if err := source.LoadSnapshots(ctx, ids, func(s writedb.Snapshot) error {
		written[s.ID], hasRow[s.ID] = s.Stamp, s.Row != nil
		return nil
	}); err != nil {
		return c, err
	}
	pendingStamps, err := writedb.ReadPendingStamps(ctx, j.Env.WriteDB, aggregateType, ids)
	if err := cmp.Or(err, postgres.RunBatch(ctx, j.Env.ReadDB, func(batch *pgx.Batch) { after = readdb.QueueReadStamps(batch, g, aggregateType, ids) })); err != nil {
		return c, err
	}

	c.mismatches = map[string]readdb.Difference{}
	for _, id := range ids {
		write := written[id]
		read, isStored := after[id]
		pending := backlog.CompareStamps(read, pendingStamps[id])
		isCaughtUp := read.Includes(write) && (isStored || !hasRow[id])
		isReverted := !write.Includes(before[id]) || pending.HasConflict || read.Version > 0 && read.Version == write.Version && !isCaughtUp
		// Such an event would be applied on top of another history once the versions before it are used again.
		hasOrphanedGap := gapVersions[id] > write.Version
		switch {
		case isReverted || hasOrphanedGap || !isCaughtUp && !pending.HasNext:
			difference := readdb.Difference{Write: formatStamp(write, hasRow[id]), Read: formatStamp(read, false)}
			if hasOrphanedGap {
				difference.Read += fmt.Sprintf(", with version %d parked", gapVersions[id])
			}
			if c.mismatches[id] = difference; isReverted || hasOrphanedGap && j.Request.WriteStart != nil {
				c.revertedIDs = append(c.revertedIDs, id)
			}
		case isStored || !isCaughtUp:
			c.inFlightIDs = append(c.inFlightIDs, id)
		}
	}
	return c, nil
}

func formatStamp(s event.Stamp, hasRow bool) string {
	switch {
	case s.Version > 0:
		return fmt.Sprintf("version %d of %s", s.Version, s.OccurredAt.UTC().Format(time.RFC3339Nano))
	case hasRow:
		return "a row that has had no event"
	default:
		return "nothing"
	}
}
