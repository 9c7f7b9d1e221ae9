package sqlview

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/projector/internal/model"
)

type comparison struct {
	imageBuffer
	writeTx, readTx pgx.Tx
	program         sqlprogram.Generation
	comparer        *sqlprogram.Comparer
}

// BeginComparison implements [model.RowProjection].
func (p *Projection) BeginComparison(ctx context.Context, writeTx, readTx pgx.Tx, g readdb.Generation) (model.RowComparison, error) {
	program := p.bindProgram(g)
	comparer, err := program.BeginComparison(ctx, readTx)
	if err != nil {
		return nil, err
	}
	return &comparison{imageBuffer{projection: p, send: comparer.AddImages}, writeTx, readTx, program, comparer}, nil
}

func (c *comparison) CompareSource(ctx context.Context, index int, visit func(model.SourceDifferences) error) (int64, error) {
	if err := c.send(ctx, c.takeImages()); err != nil {
		return 0, err
	}
	source := c.program.Program.Sources[index]
	header := capture.Header{Schema: source.Schema, Table: source.Table, IncludesDescendants: source.IncludesDescendants}
	for _, column := range source.Columns {
		header.Columns = append(header.Columns, column.Name)
	}
	return c.comparer.CompareSource(ctx, c.writeTx, index, c.projection.ListRelations()[index], func(images sqlprogram.Images) error {
		return visit(model.SourceDifferences{Header: header, Surplus: images.Old, Missing: images.New})
	})
}

func (c *comparison) CompareViews(ctx context.Context, report func(readdb.Difference, int64)) error {
	verifications, err := c.program.Verify(ctx, c.readTx)
	for _, v := range verifications {
		if v.Status == sqlprogram.StatusDifferent {
			example := readdb.Difference{Table: "view " + v.View, Write: cmp.Or(v.MissingSample, "nothing"), Read: cmp.Or(v.UnexpectedSample, "nothing")}
			report(example, max(v.MissingCount, v.UnexpectedCount))
		}
	}
	return err
}
