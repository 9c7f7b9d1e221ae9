package build

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/txid"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
)

var backfillLimiter = apply.NewLimiter()

// backfillRows copies all sources in one snapshot, which becomes the generation's horizon: the transactions that it includes are then
// duplicates. An interrupted copy starts again.
func (b *builder) backfillRows(ctx context.Context) error {
	g := b.writer.Generation
	b.job.StartStep("copying the source tables, and computing the views", 0, 0)
	return postgres.RunInTransaction(ctx, b.env.ReadDB, func(readTx pgx.Tx) error {
		if isEmpty, err := readdb.LockEmptyHorizon(ctx, readTx, g); err != nil || !isEmpty {
			return err
		}
		return postgres.RunInSnapshot(ctx, b.env.WriteDB, b.env.Rows.ListRelations(), func(writeTx pgx.Tx) error {
			if err := capture.CheckDefinition(ctx, writeTx, g.Projection, g.Version); err != nil {
				return err
			}
			fingerprints, err := capture.ReadFingerprints(ctx, writeTx, g.Projection, g.Version)
			if err != nil {
				return err
			}
			snapshot, err := writedb.ReadSnapshot(ctx, writeTx)
			if err != nil {
				return err
			}
			if b.job.Result.AggregateCount, err = b.env.Rows.LoadTables(ctx, writeTx, readTx, g); err != nil {
				return err
			}
			return readdb.SaveBackfillSnapshot(ctx, readTx, g, snapshot, fingerprints)
		})
	})
}

// checkRowsAreCurrent fails with a [behindError] unless the building generation's views have all that serving's have.
func (b *builder) checkRowsAreCurrent(ctx context.Context, serving readdb.Generation) error {
	building := b.writer.Generation
	state, err := readdb.ReadRowsState(ctx, b.env.ReadDB, building)
	if err != nil {
		return err
	}
	if state.FailedView != "" {
		return fmt.Errorf("view %s: %s", state.FailedView, state.ViewError)
	}
	var ids []txid.ID
	if err := postgres.RunInSnapshot(ctx, b.env.WriteDB, nil, func(tx pgx.Tx) error {
		if fingerprints, err := capture.ReadFingerprints(ctx, tx, building.Projection, building.Version); err != nil {
			return err
		} else if !slices.Equal(fingerprints, state.Fingerprints) {
			if err := capture.CheckDefinition(ctx, tx, building.Projection, building.Version); err != nil {
				return err
			}
			return &behindError{}
		}
		manifest, err := writedb.ReadManifest(ctx, tx, state.Horizon)
		ids = slices.Collect(maps.Keys(manifest))
		return err
	}); err != nil || !serving.ReadsRows() {
		return err
	}

	var inServing, inBuilding []readdb.TransactionState
	err = postgres.RunBatch(ctx, b.env.ReadDB, func(batch *pgx.Batch) {
		inServing, inBuilding = readdb.QueueReadTransactionStates(batch, serving, ids), readdb.QueueReadTransactionStates(batch, building, ids)
	})
	if postgres.IsSchemaMismatch(err) {
		return nil // serving's tables were dropped or altered, which this rebuild repairs
	}
	for i := range ids {
		if err == nil && inServing[i].IsApplied && !inBuilding[i].IsApplied {
			return &behindError{}
		}
	}
	return err
}
