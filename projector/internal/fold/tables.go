package fold

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/singleflight"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/fold/table"
	"freshet.test/freshet/projector/internal/model"
)

// Tables is a generation's read tables, bound to the projection's row types.
type Tables struct {
	projection *Projection
	generation readdb.Generation
	bound      []*table.Table // by index of projection.contributors

	integrityChecks singleflight.Group
	// integrityProven is closed once a check has found no difference.
	integrityProven     chan struct{}
	markIntegrityProven func()
}

// BindTables implements [model.EventProjection].
func (p *Projection) BindTables(ctx context.Context, db postgres.DB, g readdb.Generation) (model.Tables, error) {
	t := &Tables{projection: p, generation: g, integrityProven: make(chan struct{})}
	t.markIntegrityProven = sync.OnceFunc(func() { close(t.integrityProven) })
	var validationErrors []error
	for _, c := range p.contributors {
		bound, err := table.BindTable(ctx, db, g.QuoteTable(c.Table), c.Kind, c.RowType)
		if err != nil {
			validationErrors = append(validationErrors, fmt.Errorf("table %s: %w", c.Table, err))
		}
		t.bound = append(t.bound, bound)
	}
	if validationErrors != nil {
		return nil, errors.Join(validationErrors...)
	}
	return t, t.checkConstraints(ctx, db)
}

// PrepareWrites implements [model.Tables].
func (t *Tables) PrepareWrites(ctx context.Context, readDB, writeDB *pgxpool.Pool) error {
	if err := t.loadIDTypes(ctx, readDB, writeDB); err != nil {
		return err
	}
	return t.checkDigestSample(ctx, readDB)
}

// DumpRows describes every row that the projection has contributed, by table and key.
func (t *Tables) DumpRows(ctx context.Context, db postgres.DB) (lines []string, _ error) {
	for i, bound := range t.bound {
		rows, _ := db.Query(ctx, bound.FormatDumpSQL())
		var row string
		if _, err := pgx.ForEachRow(rows, []any{&row}, func() error {
			lines = append(lines, t.projection.contributors[i].Table+" "+row)
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return lines, nil
}
