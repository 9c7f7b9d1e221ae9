package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"freshet.test/freshet/cmd/freshet/admin"
	"freshet.test/freshet/cmd/freshet/sqlprojection"
	"freshet.test/freshet/internal/readdb"
)

// runWithManager connects to both databases and calls work. It prints progress to standard error.
func (g *Globals) runWithManager(ctx context.Context, work func(sqlprojection.Manager) error) error {
	servers, err := g.resolveServers()
	if err != nil {
		return err
	}
	writeDB, err := servers.ConnectWriteDB(ctx)
	if err != nil {
		return err
	}
	defer writeDB.Close(ctx)
	return g.runWithOperator(ctx, func(o admin.Operator) error {
		return work(sqlprojection.Manager{Servers: servers, Operator: o, WriteDB: writeDB, Progress: func(line string) {
			fmt.Fprintln(os.Stderr, escapeUnprintable(line))
		}})
	})
}

type projectionFileArg struct {
	File string `arg:"" help:"The projection's SQL file, such as shop.sql for the projection shop."`
}

func (a projectionFileArg) runWithFile(ctx context.Context, g *Globals, work func(sqlprojection.Manager, sqlprojection.File) error) error {
	file, err := sqlprojection.ReadFile(a.File)
	if err != nil {
		return err
	}
	return g.runWithManager(ctx, func(m sqlprojection.Manager) error { return work(m, file) })
}

type projectionPlanCmd struct {
	projectionFileArg
	outputFlags
}

func (c *projectionPlanCmd) Run(ctx context.Context, g *Globals) error {
	return c.runWithFile(ctx, g, func(m sqlprojection.Manager, file sqlprojection.File) error {
		plan, err := m.PlanFile(ctx, file)
		if err != nil {
			return err
		}
		return c.printResult(plan, func() { printPlan(plan) })
	})
}

func printPlan(plan sqlprojection.Plan) {
	if plan.IsStored {
		fmt.Printf("The file equals version %d of %s.\n\n", plan.Version, plan.Projection)
	} else {
		fmt.Printf("The file would be version %d of %s.\n\n", plan.Version, plan.Projection)
	}
	rows := [][]any{{"TABLE", "CAPTURED COLUMNS"}}
	for _, table := range plan.Tables {
		rows = append(rows, []any{table.Name, strings.Join(table.Columns, ", ")})
	}
	printTable(rows...)
	fmt.Println()
	rows = [][]any{{"VIEW", "A CHANGE OF", "RECOMPUTES", "REASON"}}
	for _, view := range plan.Views {
		for _, effect := range view.Effects {
			rows = append(rows, []any{view.Name, effect.Table, effect.Recomputes, effect.Reason})
		}
		if !view.IsMaterialized {
			rows = append(rows, []any{view.Name, "-", "nothing", "it is evaluated when it is read"})
		} else if len(view.Effects) == 0 {
			rows = append(rows, []any{view.Name, "-", "nothing", "it reads no table"})
		}
	}
	printTable(rows...)
}

type projectionApplyCmd struct {
	projectionFileArg
	Print bool `help:"Print the SQL for the write database, and change nothing."`
}

func (c *projectionApplyCmd) Run(ctx context.Context, g *Globals) error {
	return c.runWithFile(ctx, g, func(m sqlprojection.Manager, file sqlprojection.File) error {
		if c.Print {
			script, err := m.FormatScript(ctx, file)
			fmt.Print(script)
			return err
		}
		startedAt := time.Now()
		switch result, err := m.ApplyFile(ctx, file); {
		case err != nil:
			return err
		case !result.WasServing:
			fmt.Printf("Version %d of %s serves, after %.1f s.\n", result.Version, result.Projection, time.Since(startedAt).Seconds())
		case result.IsRepaired:
			fmt.Printf("Version %d of %s serves, and its capture is repaired.\n", result.Version, result.Projection)
		default:
			fmt.Printf("Version %d of %s serves already; nothing changed.\n", result.Version, result.Projection)
		}
		return nil
	})
}

// dropSQLProjection may return [sqlprojection.ErrUnknownProjection]. For a Go projection it uses only the read database.
func (c *projectionDropCmd) dropSQLProjection(ctx context.Context, g *Globals, o admin.Operator) error {
	generations, err := readdb.ListGenerations(ctx, o.ReadDB, "")
	if err != nil {
		return err
	}
	if slices.ContainsFunc(generations, func(g readdb.Generation) bool { return g.Schema == c.Name || g.Projection == c.Name && !g.ReadsRows() }) {
		return sqlprojection.ErrUnknownProjection
	}
	if hasExternalServers() && slices.ContainsFunc(allServerVariables, func(variable string) bool { return os.Getenv(variable) == "" }) {
		if slices.ContainsFunc(generations, func(g readdb.Generation) bool { return g.Projection == c.Name }) {
			return errors.New("to drop a SQL projection, set all of " + strings.Join(allServerVariables, ", "))
		}
		return sqlprojection.ErrUnknownProjection
	}
	return g.runWithManager(ctx, func(m sqlprojection.Manager) error { return m.DropProjection(ctx, c.Name, c.Version) })
}
