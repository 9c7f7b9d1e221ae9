package monitor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/sqlprogram"
)

const (
	// maxRowComparisons bounds the attempts on a row that changes between any two of them.
	maxRowComparisons = 4
	keyPageSize       = 10_000
)

// sourceRow is one row of the write database, in one snapshot.
type sourceRow struct {
	// image is "" if the row does not exist.
	image string
	// changes have an image of the row, and have not been pruned.
	changes []capture.Change
	// fingerprint is that of the row's source.
	fingerprint string
}

// isUnchangedSince also detects a change that a later one has reverted.
func (r sourceRow) isUnchangedSince(earlier sourceRow) bool {
	return r.image == earlier.image && r.fingerprint == earlier.fingerprint && !slices.ContainsFunc(r.changes, func(change capture.Change) bool {
		return !slices.ContainsFunc(earlier.changes, func(other capture.Change) bool { return other.Transaction == change.Transaction })
	})
}

// explainRow compares one row with its mirror, and names the cause of an error that the operator can correct.
func (x *explainer) explainRow(ctx context.Context, e Explanation, m mirroredSource, key []string) (Explanation, error) {
	e.Projection = &m.generation.Projection
	lookup := sqlprogram.RowLookup{Program: m.definition.Program, Schema: m.generation.Schema, Source: m.getSource(), Key: key}
	switch result, err := x.compareRow(ctx, e, m, lookup); {
	case postgres.IsPermissionDenied(err):
		return e, fmt.Errorf("explaining a row needs roles that may read %s and its mirror in %s, such as the projector's: %w", m.formatName(), m.generation.Schema, err)
	case err != nil && x.findCaptureReason(m) != nil:
		return x.attachDelayReason(e, Unknown, "The row cannot be compared with its mirror."), nil
	case postgres.IsDataError(err):
		return e, fmt.Errorf("%q is not a value of the key (%s) of %s: %w", e.ID, strings.Join(lookup.Source.PrimaryKey, ", "), m.formatName(), err)
	default:
		return result, err
	}
}

// compareRow reads the mirror between two reads of the source. A difference is drift only if all earlier changes of the row had
// been applied, and there was no other in between.
func (x *explainer) compareRow(ctx context.Context, e Explanation, m mirroredSource, lookup sqlprogram.RowLookup) (Explanation, error) {
	g := m.generation
	var previous sourceRow
	var state readdb.RowsState
	for attempt := range maxRowComparisons {
		row, err := x.readSourceRow(ctx, m, lookup)
		if err != nil {
			return e, err
		}
		if attempt > 0 && row.isUnchangedSince(previous) {
			return x.explainDifference(e, m, m.index < len(state.Fingerprints) && row.fingerprint == state.Fingerprints[m.index]), nil
		}
		if e.Since, err = x.findOldestUnapplied(ctx, g, row.changes); err != nil {
			return e, err
		} else if e.Since != nil {
			return x.explainInFlight(e, g, event.RowsType, g.Projection+" lacks a change of the row."), nil
		}
		var isEqual bool
		if err := postgres.RunInTransaction(ctx, x.pipeline.Read, func(tx pgx.Tx) (err error) {
			if state, err = readdb.ReadRowsState(ctx, tx, g.Generation); err == nil {
				isEqual, err = lookup.IsInMirror(ctx, tx, row.image)
			}
			return err
		}); err != nil {
			return e, err
		}
		switch previous = row; {
		case !isEqual:
			continue
		case state.ViewError != "":
			e.Since = new(state.FailedAt.UTC())
			e = x.attachDelayReason(e, Waiting, "The mirror in %s is up to date, but the views may not be.", g.Projection)
		case row.image == "":
			e.Verdict, e.Message = NotFound, "Neither the table nor its mirror has a row with this key."
		default:
			e.Verdict, e.Message = Fresh, "Its captured columns equal those in the mirror."
		}
		return e, nil
	}
	e.Verdict, e.Stage = Waiting, new(Connect)
	e.Message = "The row changed during each comparison with its mirror. To wait for one change, send its token with the query."
	return e, nil
}

// explainDifference explains a difference that no captured change accounts for. isReconciled is true if the source has had no
// change that triggers cannot capture since it was last compared with the mirror.
func (x *explainer) explainDifference(e Explanation, m mirroredSource, isReconciled bool) Explanation {
	summary := "The row differs from its mirror in " + m.generation.Projection + "."
	switch reason := x.findCaptureReason(m); {
	case reason != nil:
		e.Verdict, e.Stage, e.Fix, e.Message = Drifted, &reason.Stage, &reason.Fix, summary+" "+reason.Message
	case !m.generation.isComplete:
		e = x.attachDelayReason(e, Waiting, "%s", summary)
	case !isReconciled:
		e.Stage = new(Projector)
		e = x.attachDelayReason(e, Waiting, "%s The table was changed in a way that triggers cannot capture, so a projector compares it.", summary)
	default:
		e.Verdict, e.Stage, e.Fix = Drifted, new(ReadDB), new(drift.Fix+" "+m.generation.Projection)
		e.Message = summary + " No change that is on its way will bring them together."
	}
	return e
}

func (x *explainer) findCaptureReason(m mirroredSource) *Reason {
	if i := slices.IndexFunc(x.status.Reasons, func(r Reason) bool { return r.Code == captureBroken.Code && r.projection == m.generation.Projection }); i >= 0 {
		return &x.status.Reasons[i]
	}
	return nil
}

func (x *explainer) readSourceRow(ctx context.Context, m mirroredSource, lookup sqlprogram.RowLookup) (row sourceRow, _ error) {
	var changes []capture.Change
	var keys [][]string
	matchKeys := func() error {
		return postgres.RunInTransaction(ctx, x.pipeline.Read, func(tx pgx.Tx) error {
			indexes, err := lookup.FindEqualKeys(ctx, tx, keys)
			for _, i := range indexes {
				row.changes = append(row.changes, changes[i])
			}
			changes, keys = nil, nil
			return err
		})
	}
	// A policy that would hide the row is an error.
	options := pgx.TxOptions{BeginQuery: "begin isolation level repeatable read, read only; set local row_security = off"}
	err := pgx.BeginTxFunc(ctx, x.pipeline.Write, options, func(tx pgx.Tx) (err error) {
		if row.image, err = lookup.ReadSourceRow(ctx, tx, m.definition.ListRelations()[m.index]); err != nil {
			return err
		}
		fingerprints, err := capture.ReadFingerprints(ctx, tx, m.definition.Name, m.definition.Version)
		if err != nil {
			return err
		} else if m.index < len(fingerprints) {
			row.fingerprint = fingerprints[m.index]
		}
		return capture.ForEachImageKey(ctx, tx, lookup.Source, func(change capture.Change, key []string) error {
			if changes, keys = append(changes, change), append(keys, key); len(keys) < keyPageSize {
				return nil
			}
			return matchKeys()
		})
	})
	if err == nil && len(keys) > 0 {
		err = matchKeys()
	}
	return row, err
}
