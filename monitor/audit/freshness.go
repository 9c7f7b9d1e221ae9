package audit

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

// maxParkedKeys bounds the stored keys of parked aggregates. Above it none are stored, and parked events count against the
// freshness of every aggregate.
const maxParkedKeys = 1000

// freshnessAccumulators has the accumulator of each generation in a scan, by generation id.
type freshnessAccumulators map[int32]*freshnessAccumulator

type freshnessAccumulator struct {
	result            generationResult
	freshness         readdb.Freshness
	readNow, writeNow time.Time
	nextPage          int
	parkedAggregates  aggregateSet
}

func (accumulators freshnessAccumulators) addPage(p *page) {
	for _, result := range p.results {
		if p.number == 0 {
			accumulators[result.ID] = &freshnessAccumulator{readNow: p.start.Now, writeNow: p.Now, freshness: readdb.Freshness{AsOf: p.start.Now, OthersAsOf: p.start.Now}}
		}
		if a := accumulators[result.ID]; a != nil && a.nextPage == p.number {
			a.result = result
			a.addPage(p)
		}
	}
	// The freshness of a generation is unknown unless it was complete at every page.
	for id, a := range accumulators {
		if a.nextPage != p.number+1 {
			delete(accumulators, id)
		}
	}
}

// addPage measures each age on the write database's clock and subtracts it on the read database's, so clock skew has no effect.
func (a *freshnessAccumulator) addPage(p *page) {
	a.nextPage++
	for _, row := range a.result.missing {
		asOf := a.readNow.Add(-max(0, a.writeNow.Sub(row.OccurredAt)))
		if row.OccurredAt.After(p.Now) { // the clock has stepped back, so the row's age is unknown
			asOf = time.Unix(0, 0)
		}
		if asOf.Before(a.freshness.AsOf) {
			a.freshness.AsOf = asOf
		}
		if !row.isParked && asOf.Before(a.freshness.OthersAsOf) {
			a.freshness.OthersAsOf = asOf
		}
		if row.isParked && a.parkedAggregates.addAggregate(row.Aggregate) {
			if a.freshness.ParkedCount++; a.freshness.ParkedCount <= maxParkedKeys {
				a.freshness.ParkedKeys = append(a.freshness.ParkedKeys, readdb.FormatParkedKey(row.Aggregate))
			}
		}
	}
}

func (accumulators freshnessAccumulators) saveFreshness(ctx context.Context, readDB postgres.DB) error {
	for _, a := range accumulators {
		if slices.Sort(a.freshness.ParkedKeys); a.freshness.ParkedCount > maxParkedKeys {
			a.freshness.ParkedKeys, a.freshness.OthersAsOf = nil, a.freshness.AsOf
		}
		// A generation may have been replaced and dropped meanwhile.
		if err := readdb.SaveFreshness(ctx, readDB, a.result.Generation, a.result.pruneNumber, a.freshness); err != nil && !postgres.IsUndefinedTable(err) {
			return err
		}
	}
	return nil
}

// aggregateSet stores hashes, so that a million aggregates take a few megabytes.
type aggregateSet struct{ hashes map[uint64]struct{} }

var hashSeed = maphash.MakeSeed()

// addAggregate reports whether a is new to the set.
func (s *aggregateSet) addAggregate(a event.Aggregate) bool {
	if s.hashes == nil {
		s.hashes = map[uint64]struct{}{}
	}
	size := len(s.hashes)
	s.hashes[maphash.Comparable(hashSeed, a)] = struct{}{}
	return len(s.hashes) > size
}
