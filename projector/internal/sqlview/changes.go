package sqlview

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/projector/internal/model"
)

type changes struct {
	imageBuffer
	tx      postgres.DB
	program sqlprogram.Generation
}

// BeginChanges implements [model.RowProjection].
func (p *Projection) BeginChanges(tx postgres.DB, g readdb.Generation) model.RowChanges {
	c := &changes{tx: tx, program: p.bindProgram(g)}
	c.imageBuffer = imageBuffer{projection: p, send: func(ctx context.Context, images []sqlprogram.Images) error {
		return c.sendStatement(ctx, func(batch *pgx.Batch) error { return c.program.QueueImages(batch, images) })
	}}
	return c
}

func (c *changes) ApplyRecords(ctx context.Context) (failure readdb.ViewFailure, _ error) {
	var result sqlprogram.Result
	err := c.sendStatement(ctx, func(batch *pgx.Batch) error { return c.program.QueueMaintenance(batch, c.takeImages(), &result) })
	if result.Failure != nil {
		failure = readdb.ViewFailure{View: result.Failure.View, Message: fmt.Sprintf("%s (SQLSTATE %s)", result.Failure.Message, result.Failure.SQLState)}
	}
	if result.Fallback != "" {
		slog.Warn("views were recomputed in full after an error", "generation", c.program.Schema, "error", result.Fallback)
	}
	return failure, err
}

// sendStatement counts an image that lacks a column, or is no value of its type, as a mismatch: the source's schema has changed.
func (c *changes) sendStatement(ctx context.Context, queue func(*pgx.Batch) error) error {
	batch := &pgx.Batch{}
	err := queue(batch)
	if err == nil {
		if err = c.tx.SendBatch(ctx, batch).Close(); !errors.Is(err, sqlprogram.ErrImageMismatch) && !postgres.IsDataError(err) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", model.ErrRowMismatch, err)
}
