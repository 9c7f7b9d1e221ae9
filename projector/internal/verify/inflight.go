package verify

import (
	"context"
	"maps"
	"slices"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/model"
)

const (
	// inFlightTimeout outlasts a rebalance and the resend of a lost event. Each arrival restarts it.
	inFlightTimeout      = 10 * time.Second
	inFlightPollInterval = 200 * time.Millisecond
)

// postponeComparison queues aggregates that were at different versions in the two models. The caller holds v.mu.
func (v *verifier) postponeComparison(source model.SnapshotSource, ids []string) {
	for _, id := range ids {
		switch a := (event.Aggregate{Type: source.GetAggregateType(), ID: id}); {
		case v.drifted[a]:
			v.job.Result.AggregateCount++ // its rows differ from its own state, and that is reported once
		case len(v.inFlight) < maxTrackedAggregates:
			v.inFlight[a] = true
		default:
			v.job.Result.NotCompared++
		}
	}
}

// compareInFlight compares the postponed aggregates as their events arrive, and counts the rest as not compared.
func (v *verifier) compareInFlight(ctx context.Context) error {
	if len(v.inFlight) == 0 {
		return nil
	}
	if err := v.skipDeadLetters(ctx); err != nil {
		return err
	}
	if v.job.Request.Repair {
		if err := v.reloadGaps(ctx); err != nil {
			return err
		}
	}
	result := &v.job.Result
	v.job.StartStep("waiting for objects in flight", result.AggregateCount, result.AggregateCount+int64(len(v.inFlight)))
	for lastArrival := time.Now(); len(v.inFlight) > 0 && time.Since(lastArrival) < inFlightTimeout; {
		postponed := v.inFlight
		v.inFlight = map[event.Aggregate]bool{}
		if err := v.runInNewSnapshot(ctx, func() error { return v.compareAggregates(ctx, postponed) }); err != nil {
			return err
		}
		if len(v.inFlight) < len(postponed) {
			lastArrival = time.Now()
		} else if err := ctxtime.SleepForDuration(ctx, inFlightPollInterval); err != nil {
			return err
		}
	}
	result.NotCompared += int64(len(v.inFlight))
	return nil
}

// skipDeadLetters stops waiting for the aggregates that a dead letter blocks.
func (v *verifier) skipDeadLetters(ctx context.Context) error {
	letters, err := readdb.ListDeadLetters(ctx, v.job.Env.ReadDB, readdb.DeadLetterFilter{Generation: v.writer.Generation.ID})
	for _, letter := range letters {
		if letter.AggregateID == nil || letter.Version == nil {
			continue
		}
		if a := (event.Aggregate{Type: letter.AggregateType, ID: *letter.AggregateID}); v.inFlight[a] {
			delete(v.inFlight, a)
			v.job.Result.NotCompared++
		}
	}
	return err
}

// reloadGaps does not wait for the missing events, which may be lost at every resend.
func (v *verifier) reloadGaps(ctx context.Context) error {
	parked, err := readdb.ListParkedAggregates(ctx, v.job.Env.ReadDB, v.writer.Generation)
	if err != nil {
		return err
	}
	parked = slices.DeleteFunc(parked, func(a event.Aggregate) bool { return !v.inFlight[a] })
	for source, ids := range apply.SplitIntoPages(v.sources, slices.Values(parked), apply.ReloadPageSize) {
		if err := v.repairAggregates(ctx, source, ids); err != nil {
			return err
		}
	}
	return nil
}

func (v *verifier) compareAggregates(ctx context.Context, aggregates map[event.Aggregate]bool) error {
	for source, ids := range apply.SplitIntoPages(v.sources, maps.Keys(aggregates), pageSize) {
		v.currentType = source.GetAggregateType()
		stored, err := readdb.ReadAggregates(ctx, v.conn, v.writer.Generation, v.currentType, ids)
		if err != nil {
			return err
		}
		if err := v.compareStoredStates(ctx, source, stored); err != nil {
			return err
		}
		absentIDs := slices.DeleteFunc(ids, func(id string) bool {
			return slices.ContainsFunc(stored, func(a readdb.AggregateState) bool { return a.ID == id })
		})
		if err := v.checkVersions(ctx, source, absentIDs); err != nil {
			return err
		}
	}
	return nil
}
