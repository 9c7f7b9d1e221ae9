package sqlprojection

import (
	"context"
	"fmt"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/sqlprogram"
)

// Plan describes what [Manager.ApplyFile] would do.
type Plan struct {
	Projection string `json:"projection"`
	Version    int32  `json:"version"`
	// IsStored is true if Version exists already, with the same program.
	IsStored bool           `json:"stored"`
	Tables   []PlannedTable `json:"tables"`
	Views    []PlannedView  `json:"views"`
}

// PlannedTable is a source table with the columns to capture.
type PlannedTable struct {
	Name    string   `json:"name"`
	Columns []string `json:"columns"`
}

// PlannedView is a view of the file. Only a materialized one has effects.
type PlannedView struct {
	Name           string          `json:"name"`
	IsMaterialized bool            `json:"materialized"`
	Effects        []PlannedEffect `json:"effects"`
}

// PlannedEffect is what one changed row of Table recomputes in a view.
type PlannedEffect struct {
	Table      string           `json:"table"`
	Recomputes sqlprogram.Scope `json:"recomputes"`
	Reason     string           `json:"reason"`
}

// PlanFile changes nothing.
func (m Manager) PlanFile(ctx context.Context, f File) (Plan, error) {
	d, s, err := m.compileFile(ctx, f)
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{Projection: d.Name, Version: d.Version}
	if current := s.findCurrentVersion(d.Program.Fingerprint); current != 0 {
		plan.Version, plan.IsStored = current, true
	}
	for _, source := range d.Program.Sources {
		table := PlannedTable{Name: source.Schema + "." + source.Table}
		for _, column := range source.Columns {
			table.Columns = append(table.Columns, column.Name)
		}
		plan.Tables = append(plan.Tables, table)
	}
	for _, view := range d.Program.Views {
		planned := PlannedView{Name: view.Name, IsMaterialized: view.Table != ""}
		for _, effect := range view.Effects {
			planned.Effects = append(planned.Effects, PlannedEffect{plan.Tables[effect.Source].Name, effect.Scope, effect.Reason})
		}
		plan.Views = append(plan.Views, planned)
	}
	return plan, nil
}

// FormatScript returns the SQL that [Manager.ApplyFile] would run on the write database. It changes nothing.
func (m Manager) FormatScript(ctx context.Context, f File) (string, error) {
	d, s, err := m.compileFile(ctx, f)
	if err != nil {
		return "", err
	}
	if current := s.findCurrentVersion(d.Program.Fingerprint); current != 0 {
		if defect, err := m.findDefect(ctx, d.Name, current); err != nil {
			return "", err
		} else if defect == nil {
			return fmt.Sprintf("-- Version %d of %s is installed already.\n", current, d.Name), nil
		}
	}
	return capture.FormatInstallScript(ctx, m.WriteDB, d)
}
