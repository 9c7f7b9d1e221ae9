package fold

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/projector/internal/fold/table"
)

// checkConstraints rejects the constraints that valid events can violate, since aggregates advance in any order.
func (t *Tables) checkConstraints(ctx context.Context, db postgres.DB) error {
	var validationErrors []error
	for i, bound := range t.bound {
		constraints, err := bound.ListConstraints(ctx, db)
		if err != nil {
			return err
		}
		for _, c := range constraints {
			if problem := t.findConstraintProblem(i, c); problem != "" {
				validationErrors = append(validationErrors, fmt.Errorf("table %s: the constraint %s %s", t.projection.contributors[i].Table, c.Name, problem))
			}
		}
	}
	return errors.Join(validationErrors...)
}

// findConstraintProblem returns "" for a constraint that may hold within each aggregate's own rows.
func (t *Tables) findConstraintProblem(tableIndex int, c table.Constraint) string {
	const spansAggregates = "spans aggregates, whose events arrive in any order; remove it from the Schema, or use an index that is not unique"
	contributor := t.projection.contributors[tableIndex]
	switch c.Kind {
	case table.Check:
		if slices.ContainsFunc(c.Columns, t.bound[tableIndex].IsSummed) {
			return "checks a summed column, to which the engine sends negative differences; remove it from the Schema"
		}
	case table.Unique:
		// One of several columns may be the aggregate's id.
		if contributor.Kind == table.Sums || contributor.IsSingleRow || len(c.Columns) == 1 {
			return spansAggregates
		}
	case table.ForeignKey:
		parentIndex := slices.IndexFunc(t.bound, func(bound *table.Table) bool { return bound.IsReferencedBy(c) })
		if parentIndex < 0 {
			return "" // the Schema fills that table
		}
		parent := t.projection.contributors[parentIndex]
		if contributor.Kind == table.Sums || parent.Kind == table.Sums || parentIndex == tableIndex && contributor.IsSingleRow ||
			slices.ContainsFunc(slices.Collect(maps.Values(t.projection.sources)), func(s *Source) bool { return s.contributesTo(contributor.Table) && !s.contributesTo(parent.Table) }) {
			return spansAggregates
		}
		if parentIndex > tableIndex && c.IsImmediate {
			return fmt.Sprintf("references %s, which is written later; list that table first in Tables", parent.Table)
		}
	}
	return ""
}

func (s *Source) contributesTo(tableName string) bool {
	return slices.ContainsFunc(s.Contributors, func(c Contributor) bool { return c.Table == tableName })
}
