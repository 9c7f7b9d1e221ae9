package fold

import (
	"context"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/model"
)

// An aggregate's old contributions are subtracted by computing them again from its stored state. The digest stored with
// the state shows whether they are the ones that were written.

const (
	digestSampleSize = 1000
	storedPageSize   = 1000
	// A function that iterates over a map of two entries returns the same order 7 times in 8.
	determinismCheckCount = 100
)

var errNoDigest = fmt.Errorf("%w: a stored state has no digest", model.ErrDamageSuspected)

// computeDigest does not depend on the order of tables or of rows.
func (c *changes) computeDigest(rows contributions) readdb.Digest {
	var sum uint64
	for i, tableRows := range rows {
		seed := xxhash.Sum64String(c.tables.projection.contributors[i].Table)
		for _, row := range tableRows {
			sum += c.byTable[i].HashRow(seed, row)
		}
	}
	return max(1, readdb.Digest(sum))
}

// computeStoredDigest computes the digest of an encoded state's contributions.
func (c *changes) computeStoredDigest(s *Source, encodedState []byte) (digest readdb.Digest, err error) {
	err = callWithRecover(func() error {
		rows, _, err := c.loadContributions(s, encodedState)
		digest = c.computeDigest(rows)
		return err
	})
	return digest, err
}

// loadVerifiedContributions is [changes.loadContributions] for a transaction that subtracts the contributions.
func (c *changes) loadVerifiedContributions(s *Source, a readdb.AggregateState) (contributions, *foldState, error) {
	rows, state, err := c.loadContributions(s, a.State)
	if err != nil || a.State == nil {
		return rows, state, err
	}
	if a.Digest == 0 {
		select {
		case <-c.tables.integrityProven:
			return rows, state, nil
		default:
			return nil, nil, errNoDigest
		}
	}
	digest := c.computeDigest(rows)
	if a.Digest == digest {
		return rows, state, nil
	}
	// No rebuild would correct a function whose result varies.
	for range determinismCheckCount {
		if recomputed, _ := c.computeStoredDigest(s, a.State); recomputed != digest {
			return nil, nil, errors.New("a function in Tables is not deterministic: it returns different rows for the same state")
		}
	}
	return nil, nil, fmt.Errorf("%w: %s %q contributes other rows or sums than were written: %w", model.ErrDamaged, s.AggregateType, a.ID, model.ErrCodeChanged)
}

// checkDigestSample detects most changes to the functions in Tables before anything is written.
func (t *Tables) checkDigestSample(ctx context.Context, readDB *pgxpool.Pool) error {
	c := t.newChanges()
	defer c.Close()
	for _, s := range t.projection.sources {
		sample, err := readdb.SampleAggregates(ctx, readDB, t.generation, s.AggregateType, digestSampleSize)
		if err != nil {
			return err
		}
		for _, a := range sample {
			// Any other error makes a dead letter of the aggregate's next event.
			if err := callWithRecover(func() error {
				_, _, err := c.loadVerifiedContributions(s, a)
				return err
			}); errors.Is(err, model.ErrDamaged) || errors.Is(err, model.ErrDamageSuspected) {
				return err
			}
		}
	}
	return nil
}

// RunBackgroundTask implements [model.Tables]. Once an integrity check has passed, it stores the missing digests, which
// spares the next process that check.
func (t *Tables) RunBackgroundTask(ctx context.Context, readDB *pgxpool.Pool) error {
	select {
	case <-t.integrityProven:
	case <-ctx.Done():
		return nil
	}
	c := t.newChanges()
	defer c.Close()
	return t.forEachStoredPage(ctx, readDB, func(s *Source, page []readdb.AggregateState) error {
		var updated []readdb.AggregateState
		for _, a := range page {
			if a.State == nil || a.Digest != 0 {
				continue
			}
			var err error
			if a.Digest, err = c.computeStoredDigest(s, a.State); err == nil {
				updated = append(updated, a)
			}
		}
		if len(updated) == 0 {
			return nil
		}
		return postgres.RunBatch(ctx, readDB, func(batch *pgx.Batch) { readdb.QueueAddDigests(batch, t.generation, s.AggregateType, updated) })
	})
}

func (t *Tables) forEachStoredPage(ctx context.Context, db postgres.DB, visit func(*Source, []readdb.AggregateState) error) error {
	for _, aggregateType := range t.projection.definition.AggregateTypes {
		for afterID := ""; ; {
			page, err := readdb.ListAggregatesAfter(ctx, db, t.generation, aggregateType, afterID, storedPageSize)
			if err != nil {
				return err
			}
			if len(page) == 0 {
				break
			}
			if err := visit(t.projection.sources[aggregateType], page); err != nil {
				return err
			}
			afterID = page[len(page)-1].ID
		}
	}
	return nil
}
