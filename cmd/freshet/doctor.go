package main

import (
	"context"
	"fmt"

	"freshet.test/freshet/cmd/freshet/doctor"
)

type doctorCmd struct{ outputFlags }

func (c *doctorCmd) Run(ctx context.Context, g *Globals) error {
	servers, err := g.resolveServers()
	if err != nil {
		return err
	}
	report, err := doctor.RunChecks(ctx, servers)
	if err != nil {
		return err
	}
	for i, check := range report.Checks {
		report.Checks[i].Fix = servers.Directory.AddToCommands(check.Fix)
	}
	if err := c.printResult(report, func() { printChecks(report.Checks) }); err != nil || report.Failures == 0 {
		return err
	}
	return fmt.Errorf("%d of %d checks failed", report.Failures, len(report.Checks))
}

func printChecks(checks []doctor.Check) {
	var rows [][]any
	for _, c := range checks {
		if rows = append(rows, []any{c.Result, c.Stage, c.Name + ": " + c.Message}); c.Fix != "" {
			rows = append(rows, []any{"", "", "fix: " + c.Fix})
		}
	}
	printTable(rows...)
}
