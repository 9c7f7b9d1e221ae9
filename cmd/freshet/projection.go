package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"freshet.test/freshet/cmd/freshet/admin"
	"freshet.test/freshet/cmd/freshet/sqlprojection"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/monitor"
)

type projectionCmd struct {
	Plan     projectionPlanCmd  `cmd:"" help:"Print what a SQL projection would capture, and what each change would recompute. Changes nothing."`
	Apply    projectionApplyCmd `cmd:"" help:"Create or update a SQL projection from its file, and wait until it serves. Safe to repeat."`
	List     projectionListCmd  `cmd:"" help:"List each projection's generations."`
	Drop     projectionDropCmd  `cmd:"" help:"Delete a SQL projection, a Go projection that no projector runs, or a generation that is being built."`
	Reverted revertedCmd        `cmd:"" help:"Export or delete the states that were reverted because the write database lost their commits."`
}

type projectionListCmd struct{ outputFlags }

func (c *projectionListCmd) Run(ctx context.Context, g *Globals) error {
	return g.runWithOperator(ctx, func(o admin.Operator) error {
		projections, err := monitor.ListProjections(ctx, o.ReadDB)
		if err != nil {
			return err
		}
		return c.printResult(projections, func() {
			rows := [][]any{{"PROJECTION", "VERSION", "GENERATION", "STATE", "BEHIND", "DRIFT", "READS"}}
			for _, p := range projections {
				state := string(p.State) + formatOptional("", ": %s", p.Progress)
				reads := strings.Join(p.AggregateTypes, ", ")
				if reads == event.RowsType {
					reads = "tables (SQL)"
				}
				rows = append(rows, []any{p.Name, p.Version, p.Generation, state, formatOptional("-", "%.1f s", p.FreshnessSeconds), formatOptional("-", "%d", p.Drift),
					reads})
			}
			printTable(rows...)
		})
	})
}

type projectionDropCmd struct {
	Name    string `arg:"" help:"A projection such as orders, or a generation such as orders_g7."`
	Version int32  `placeholder:"N" help:"Abandon only this Version of the projection, which must not be serving, and clear the alert for its failed build."`
}

func (c *projectionDropCmd) Run(ctx context.Context, g *Globals) error {
	return g.runWithOperator(ctx, func(o admin.Operator) error {
		switch err := c.dropSQLProjection(ctx, g, o); {
		case errors.Is(err, sqlprojection.ErrUnknownProjection):
		case err != nil:
			return err
		case c.Version != 0:
			fmt.Printf("Version %d of %s is dropped.\n", c.Version, c.Name)
			return nil
		default:
			fmt.Printf("%s is dropped.\n", c.Name)
			return nil
		}
		if c.Version != 0 {
			if err := o.DropVersion(ctx, c.Name, c.Version); err != nil {
				return err
			}
			fmt.Printf("Version %d of %s is dropped. A projector of that version would build it again.\n", c.Version, c.Name)
			return nil
		}
		if err := o.DropByName(ctx, c.Name); err != nil {
			return err
		}
		fmt.Printf("%s is dropped.\n", c.Name)
		return nil
	})
}
