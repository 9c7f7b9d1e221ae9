package sqlprogram

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

// Status is the outcome of comparing a view with its query.
type Status string

const (
	// StatusEqual means that every row has the same text.
	StatusEqual Status = "equal"
	// StatusEquivalent means that the differences are float rounding, element order, or the choice among equal values.
	StatusEquivalent Status = "equivalent"
	// StatusInconclusive means that the differences are all in what SQL leaves open, such as the choice among ties.
	StatusInconclusive Status = "inconclusive"
	// StatusDifferent means that no valid evaluation yields the view, or that one of its rows was edited.
	StatusDifferent Status = "different"
)

// Verification describes one materialized view. The counts and samples are of the exact comparison.
type Verification struct {
	View                          string
	Status                        Status
	MissingCount, UnexpectedCount int64
	// MissingSample and UnexpectedSample are the start of a row's text, or empty.
	MissingSample, UnexpectedSample string
}

// Verify compares each materialized view with its query over the mirrors and earlier views. It only reads. Beside
// maintenance, tx must be at REPEATABLE READ. While a view fails, it returns that [*ViewError].
func (g Generation) Verify(ctx context.Context, tx pgx.Tx) (verifications []Verification, err error) {
	if failure, err := g.ReadFailure(ctx, tx); err != nil {
		return nil, err
	} else if failure != nil {
		return nil, failure
	}
	err = runWithSettings(ctx, tx, g.GetSettings(), func() error {
		for _, view := range g.Program.Views {
			if view.Table == "" {
				continue
			}
			verification, err := verifyView(ctx, tx, view)
			if err != nil {
				return fmt.Errorf("verify view %s: %w", view.Name, err)
			}
			verifications = append(verifications, verification)
		}
		return nil
	})
	return verifications, err
}

func verifyView(ctx context.Context, tx pgx.Tx, view View) (Verification, error) {
	result, err := compareRows(ctx, tx, view, "row("+sqltext.FormatColumns("", listNames(view.Columns))+")")
	if err != nil || result.Status == StatusEqual {
		return result, err
	}
	if view.Comparison.IsEdited != "" {
		var isEdited bool
		err := tx.QueryRow(ctx, "select exists (select from "+sqltext.QuoteName(view.Table)+" where "+view.Comparison.IsEdited+")", pgx.QueryExecModeExec).Scan(&isEdited)
		if err != nil || isEdited {
			return result, err
		}
	}
	if view.Comparison.Invariant != "" {
		if invariant, err := compareRows(ctx, tx, view, view.Comparison.Invariant); err != nil || invariant.Status != StatusEqual {
			return result, err
		}
	}
	canonical, err := compareRows(ctx, tx, view, view.Comparison.Canonical)
	result.Status = StatusInconclusive
	if canonical.Status == StatusEqual {
		result.Status = StatusEquivalent
	}
	return result, err
}

// compareRows compares the text of expression over the view's query and over its stored rows.
func compareRows(ctx context.Context, tx pgx.Tx, view View, expression string) (Verification, error) {
	result := Verification{View: view.Name, Status: StatusDifferent}
	err := tx.QueryRow(ctx, fmt.Sprintf(`
		select coalesce(sum(weight) filter (where weight > 0), 0)::bigint, coalesce(-sum(weight) filter (where weight < 0), 0)::bigint,
			coalesce(min(left(image, 500)) filter (where weight > 0), ''), coalesce(min(left(image, 500)) filter (where weight < 0), '')
		from (
			select image, sum(weight) from (
				select %s::text collate "C", 1 from (%s) %s union all select %[1]s::text collate "C", -1 from %[4]s
			) signed (image, weight) group by image
		) net (image, weight)`, expression, view.Query, sqltext.FormatAlias("$row", listNames(view.Columns)), sqltext.QuoteName(view.Name)),
		pgx.QueryExecModeExec).Scan(&result.MissingCount, &result.UnexpectedCount, &result.MissingSample, &result.UnexpectedSample)
	if result.MissingCount+result.UnexpectedCount == 0 {
		result.Status = StatusEqual
	}
	return result, err
}
