// Package sqlview is the model for SQL projections. It passes captured rows to a compiled [sqlprogram.Program], which keeps a mirror
// of each source table, and the views over those.
package sqlview

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/projector/internal/model"
)

// Projection implements [model.RowProjection].
type Projection struct{ stored capture.Definition }

// NewProjection returns the model of a stored definition.
func NewProjection(stored capture.Definition) *Projection { return &Projection{stored} }

// GetDefinition implements [model.Projection].
func (p *Projection) GetDefinition() model.Definition {
	d := model.Definition{Name: p.stored.Name, Version: p.stored.Version, Fingerprint: p.stored.Program.Fingerprint, AggregateTypes: []string{event.RowsType}}
	for _, view := range p.stored.Program.Views {
		d.TableNames = append(d.TableNames, view.Name)
	}
	d.TableNames = slices.Clip(d.TableNames)
	return d
}

// CheckWriteModel implements [model.Projection].
func (p *Projection) CheckWriteModel(ctx context.Context, writeDB *pgxpool.Pool) error {
	return capture.CheckDefinition(ctx, writeDB, p.stored.Name, p.stored.Version)
}

// ListRelations implements [model.RowProjection].
func (p *Projection) ListRelations() []string { return p.stored.ListRelations() }

// FindSource implements [model.RowProjection].
func (p *Projection) FindSource(header *capture.Header) int {
	return slices.IndexFunc(p.stored.Program.Sources, func(s sqlprogram.Source) bool {
		return s.Table == header.Table && s.Schema == header.Schema && s.IncludesDescendants == header.IncludesDescendants
	})
}

func (p *Projection) bindProgram(g readdb.Generation) sqlprogram.Generation {
	return sqlprogram.Generation{Program: p.stored.Program, Schema: g.Schema}
}

// CreateTables implements [model.RowProjection].
func (p *Projection) CreateTables(ctx context.Context, tx pgx.Tx, g readdb.Generation) error {
	return p.bindProgram(g).Install(ctx, tx)
}

// CheckTables implements [model.RowProjection].
func (p *Projection) CheckTables(ctx context.Context, db postgres.DB, g readdb.Generation) error {
	var tables []string
	for _, step := range p.stored.Program.LoadSteps {
		tables = append(tables, g.QuoteTable(step.Table))
	}
	if _, err := db.Exec(ctx, `select unnest($1::text[])::regclass`, tables); err != nil {
		return err
	}
	_, err := readdb.ReadRowsState(ctx, db, g)
	return err
}

// LoadTables implements [model.RowProjection].
func (p *Projection) LoadTables(ctx context.Context, writeTx, readTx pgx.Tx, g readdb.Generation) (rowCount int64, _ error) {
	result, err := p.bindProgram(g).Load(ctx, writeTx, readTx, p.ListRelations())
	if err != nil {
		return 0, err
	}
	if result.Failure != nil {
		return 0, result.Failure
	}
	for _, source := range p.stored.Program.Sources {
		var count int64
		if err := readTx.QueryRow(ctx, `select count(*) from `+g.QuoteTable(source.Mirror)).Scan(&count); err != nil {
			return 0, fmt.Errorf("counting the mirror of %s: %w", source.Table, err)
		}
		rowCount += count
	}
	return rowCount, nil
}
