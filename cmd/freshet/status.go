package main

import (
	"context"
	"fmt"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/monitor/audit"
)

type statusCmd struct {
	Stale bool `help:"List the stale objects instead, oldest first. With --json, one a line. Exits 1 if there are any."`
	outputFlags
}

func (c *statusCmd) Run(ctx context.Context, g *Globals) error {
	p, err := g.openPipeline(ctx)
	if err != nil {
		return err
	}
	defer p.Close()
	s := p.ReadStatus(ctx)
	if c.Stale {
		return c.printStaleObjects(ctx, p, time.Duration(s.StaleAfterSeconds*float64(time.Second)))
	}
	if err := c.printResult(s, func() { printPipelineStatus(s) }); err != nil || s.State == monitor.OK {
		return err
	}
	return fmt.Errorf("the pipeline is %s", s.State)
}

func printPipelineStatus(s monitor.Status) {
	fmt.Printf("%s: %s\n", s.State, s.FormatHeadline())
	for _, r := range s.Reasons {
		fmt.Printf("\n  %s, at %s, since %s\n  %s\n  fix: %s\n", r.Code, r.Stage, formatTimeWithAge(r.Since), escapeUnprintable(r.Message), r.Fix)
	}
	fmt.Println()
	const unknown = "unknown"
	formatMetric := func(n *int64, unit string) string {
		if n == nil {
			return unknown
		}
		return monitor.FormatNumber(*n) + unit
	}
	var staleCountTime string
	if s.StaleObjectsAsOf != nil {
		staleCountTime = ", as of " + formatTimeWithAge(*s.StaleObjectsAsOf)
	}
	if s.StaleObjectsEstimated {
		staleCountTime = " (estimated)" + staleCountTime
	}
	printTable(
		[]any{"  stale objects", formatMetric(s.StaleObjects, staleCountTime)},
		[]any{"  oldest outbox row", formatOptional(unknown, "%.1f s", s.OutboxAgeSeconds)},
		[]any{"  connector", formatOptional(unknown, "%s", s.Connector)},
		[]any{"  WAL retained", formatMetric(s.SlotRetainedBytes, " bytes")},
		[]any{"  consumer lag", formatMetric(s.ConsumerLag, "")},
		[]any{"  dead letters", formatMetric(s.DeadLetters, "")},
		[]any{"  gaps", formatMetric(s.Gaps, "")},
		[]any{"  drift", formatMetric(s.Drift, "")},
	)
}

func (c *statusCmd) printStaleObjects(ctx context.Context, p *monitor.Pipeline, staleAfter time.Duration) error {
	var staleCount int64
	if err := p.ForEachStaleObject(ctx, staleAfter, func(o audit.StaleObject) error {
		staleCount++
		return c.printResult(o, func() {
			missing := fmt.Sprint("lacks version ", o.Version)
			if o.Type == event.RowsType {
				missing = "is a transaction that is missing"
			}
			fmt.Printf("%s %s  %s since %s%s\n", o.Type, escapeUnprintable(o.ID), missing, formatTimeWithAge(o.Since), map[bool]string{true: ", parked"}[o.Parked])
		})
	}); err != nil {
		return err
	}
	if staleCount > 0 {
		return fmt.Errorf("%s; `freshet explain TYPE ID` reports the cause", monitor.FormatCount(staleCount, "stale object"))
	}
	if !c.JSON {
		fmt.Printf("No object is more than %v behind.\n", staleAfter)
	}
	return nil
}
