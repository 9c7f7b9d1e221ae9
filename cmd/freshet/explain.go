package main

import (
	"context"
	"fmt"
)

type explainCmd struct {
	Type string `arg:"" help:"An aggregate type, such as order; or a table that a SQL projection reads, with or without its schema."`
	ID   string `arg:"" help:"The object's id, or the row's primary key. Separate the values of a composite key with commas, as in CSV."`
	outputFlags
}

func (c *explainCmd) Run(ctx context.Context, g *Globals) error {
	p, err := g.openPipeline(ctx)
	if err != nil {
		return err
	}
	defer p.Close()
	e, err := p.ExplainObject(ctx, c.Type, c.ID)
	if err != nil {
		return err
	}
	return c.printResult(e, func() {
		fmt.Printf("%s %s: %s\n  %s\n", escapeUnprintable(e.Type), escapeUnprintable(e.ID), e.Verdict, escapeUnprintable(e.Message))
		if e.Stage != nil && e.Since != nil {
			fmt.Printf("  It has been waiting at %s since %s.\n", *e.Stage, formatTimeWithAge(*e.Since))
		}
		fmt.Print(formatOptional("", "  fix: %s\n", e.Fix))
	})
}
