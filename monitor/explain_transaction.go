package monitor

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/txid"
)

var errInvalidTransactionID = errors.New("the id of " + event.RowsType + " must be a transaction id, as pg_current_xact_id() returns it")

// explainTransaction locates the captured rows of one transaction. The monitor's role suffices for it.
func (x *explainer) explainTransaction(ctx context.Context, o observation) (Explanation, error) {
	number, err := strconv.ParseUint(x.aggregate.ID, 10, 64)
	if err != nil || number == 0 {
		return Explanation{}, fmt.Errorf("%w, not %q", errInvalidTransactionID, x.aggregate.ID)
	}
	if o.write.err != nil {
		return x.attachDelayReason(x.mostSevere, Unknown, "The write model cannot be queried."), nil //nolint:nilerr // the reason names the error
	}
	// Read the write database first: a transaction leaves it only after it was applied.
	changes, hasEnded, err := capture.FindTransaction(ctx, x.pipeline.Write, number)
	if err != nil {
		return Explanation{}, err
	}
	base := x.mostSevere
	for _, g := range o.read.listServingGenerations() {
		if !g.ReadsRows() || !g.HasEngineTables {
			continue
		}
		e := base
		e.Projection = &g.Projection
		if e.Since, err = x.findOldestUnapplied(ctx, g, changes); err != nil {
			return Explanation{}, err
		}
		switch {
		case e.Since != nil:
			e = x.explainInFlight(e, g, event.RowsType, g.Projection+" lacks the transaction's row changes.")
		case len(changes) == 0 && !hasEnded:
			e.Verdict, e.Message = NotFound, "No transaction with this id has committed. It is still open, or the id is wrong."
		case !g.isComplete || g.rows.ViewError != "" && !g.rows.Horizon.HasEnded(number):
			e = x.attachDelayReason(e, Waiting, "The views of %s may lack the transaction's row changes.", g.Projection)
		case len(changes) == 0:
			e.Verdict, e.Message = Fresh, "The transaction has ended, and none of its row changes is pending."
		default:
			e.Verdict, e.Message = Fresh, "The transaction's row changes have been applied."
		}
		x.addExplanation(e)
	}
	return x.getResult(), nil
}

// findOldestUnapplied returns when the oldest of the changes that g lacks occurred, or nil.
func (x *explainer) findOldestUnapplied(ctx context.Context, g observedGeneration, changes []capture.Change) (oldest *time.Time, _ error) {
	ids := make([]txid.ID, len(changes))
	for i, change := range changes {
		ids[i] = change.Transaction
	}
	var states []readdb.TransactionState
	err := postgres.RunBatch(ctx, x.pipeline.Read, func(batch *pgx.Batch) { states = readdb.QueueReadTransactionStates(batch, g.Generation, ids) })
	for i, state := range states {
		if !state.IsApplied && (oldest == nil || changes[i].OccurredAt.Before(*oldest)) {
			oldest = new(changes[i].OccurredAt.UTC())
		}
	}
	return oldest, err
}
