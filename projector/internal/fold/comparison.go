package fold

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/fold/table"
	"freshet.test/freshet/projector/internal/model"
)

type comparison struct {
	tables  *Tables
	byTable []*table.Comparison
}

// BeginComparison implements [model.Tables].
func (t *Tables) BeginComparison(ctx context.Context, conn *pgx.Conn, report func(string, readdb.Difference)) (_ model.Comparison, err error) {
	c := &comparison{t, make([]*table.Comparison, len(t.bound))}
	for i, bound := range t.bound {
		if c.byTable[i], err = bound.BeginComparison(ctx, conn, func(aggregateID string, d readdb.Difference) {
			d.Table = t.projection.contributors[i].Table
			report(aggregateID, d)
		}); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *comparison) NewPage() model.ComparisonPage { return comparisonPage{c, c.tables.newChanges()} }

func (c *comparison) ReportRemainingDifferences(ctx context.Context) error {
	for _, tableComparison := range c.byTable {
		if err := tableComparison.ReportRemainingDifferences(ctx); err != nil {
			return err
		}
	}
	return nil
}

type comparisonPage struct {
	comparison *comparison
	expected   *changes
}

func (p comparisonPage) expectRows(aggregateID string, rows contributions) {
	for i := range rows {
		p.expected.byTable[i].ExpectRows(aggregateID, rows[i])
	}
}

func (p comparisonPage) ExpectStoredState(aggregateType string, stored readdb.AggregateState) error {
	return callWithRecover(func() error {
		rows, _, err := p.expected.loadContributions(p.expected.tables.projection.sources[aggregateType], stored.State)
		p.expectRows(stored.ID, rows)
		return err
	})
}

func (p comparisonPage) ExpectSnapshot(aggregateType string, stored readdb.AggregateState, snapshot writedb.Snapshot) (mismatch *readdb.Difference, err error) {
	s := p.expected.tables.projection.sources[aggregateType]
	err = callWithRecover(func() error {
		state, err := s.restoreState(snapshot)
		if err != nil {
			return err
		}
		rows, err := p.expected.computeContributions(s, state)
		if err != nil {
			return err
		}
		encoded, err := encodeState(state)
		if err == nil && !bytes.Equal(encoded, stored.State) {
			if storedRows, _, err := p.expected.loadContributions(s, stored.State); err != nil || !storedRows.isEqual(rows) {
				mismatch = &readdb.Difference{Write: formatState(encoded), Read: formatState(stored.State)}
			}
		}
		p.expectRows(stored.ID, rows)
		return err
	})
	return mismatch, err
}

func formatState(encoded []byte) string {
	if encoded == nil {
		return "nothing"
	}
	return readdb.SanitizeText(string(encoded))
}

func (p comparisonPage) ReportDifferences(ctx context.Context) error {
	defer p.expected.Close()
	for i, tableComparison := range p.comparison.byTable {
		if err := tableComparison.CheckPage(ctx, p.expected.byTable[i]); err != nil {
			return err
		}
	}
	return nil
}

// CheckIntegrity implements [model.Tables]. It reads the whole generation in one snapshot.
//
// A sum whose contributions cancel out has no row, like one that was deleted by hand. The check then encodes a negative
// amount, after which a missing row in that column raises no suspicion.
func (t *Tables) CheckIntegrity(ctx context.Context, readDB *pgxpool.Pool, suspicion error) error {
	_, err, _ := t.integrityChecks.Do("", func() (any, error) {
		slog.Info("comparing the read tables with the stored states", "generation", t.generation.Schema)
		return nil, postgres.RunWithConnection(ctx, readDB, func(conn *pgxpool.Conn) error { return t.compareWithStoredStates(ctx, conn.Conn()) })
	})
	if err == nil {
		t.markIntegrityProven()
	} else if errors.Is(err, model.ErrDamaged) && errors.Is(suspicion, errNoDigest) {
		return fmt.Errorf("%w; the table was edited, or %w", err, model.ErrCodeChanged)
	}
	return err
}

func (t *Tables) compareWithStoredStates(ctx context.Context, conn *pgx.Conn) error {
	if err := conn.SendBatch(ctx, postgres.BeginBatchAt(pgx.RepeatableRead)).Close(); err != nil {
		return err
	}
	var damage error
	c, err := t.BeginComparison(ctx, conn, func(_ string, d readdb.Difference) {
		if damage == nil { // without the values, since the error is logged and stored
			damage = fmt.Errorf("%w: table %s, key (%s), differs from the stored states", model.ErrDamaged, d.Table, d.Key)
		}
	})
	if err != nil {
		return err
	}
	if err := t.forEachStoredPage(ctx, conn, func(s *Source, states []readdb.AggregateState) error {
		page := c.NewPage()
		for _, a := range states {
			if err := page.ExpectStoredState(s.AggregateType, a); err != nil {
				return fmt.Errorf("%w: the stored state of %s %q: %s", model.ErrDamaged, s.AggregateType, a.ID, err.Error())
			}
		}
		if err := page.ReportDifferences(ctx); err != nil {
			return err
		}
		return damage
	}); err != nil {
		return err
	}
	if err := c.ReportRemainingDifferences(ctx); err != nil {
		return err
	}
	return damage
}
