package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"freshet.test/freshet/cmd/freshet/admin"
	"freshet.test/freshet/monitor"
)

type verifyCmd struct {
	Projection string `arg:"" optional:"" help:"Its name; by default every projection."`
	Repair     bool   `help:"Reload the objects that differ, and rebuild if the read tables themselves were changed."`
	outputFlags
}

func (c *verifyCmd) Run(ctx context.Context, g *Globals) error {
	return g.runWithOperator(ctx, func(o admin.Operator) error {
		verifications, err := o.VerifyProjections(ctx, c.Projection, c.Repair)
		if len(verifications) > 0 {
			err = errors.Join(err, c.printResult(verifications, func() {
				for _, v := range verifications {
					c.printVerification(v)
					printRevertedCount(v.Reverted)
				}
			}))
		}
		for _, v := range verifications {
			err = cmp.Or(err, c.checkVerification(v))
		}
		return err
	})
}

func (c *verifyCmd) checkVerification(v admin.Verification) error {
	switch {
	case v.Remaining > 0 && c.Repair && v.ReadsRows:
		return fmt.Errorf("%s still differs; `freshet doctor` checks its capture", v.Projection)
	case v.Remaining > 0 && c.Repair:
		return fmt.Errorf("%s still differs: its Snapshot and its handlers disagree, or its rows depend on more than its state", v.Projection)
	case v.Remaining > 0:
		return errors.New("the models differ; `freshet verify --repair` repairs the read model")
	case v.BlockingDeadLetters > 0:
		return fmt.Errorf("dead letters (%d) keep objects of %s behind the write model; see `freshet dlq list`", v.BlockingDeadLetters, v.Projection)
	case v.NotCompared > 0 && v.ReadsRows:
		return fmt.Errorf("the views of %s were not compared, because one of them fails; `freshet status` names it", v.Projection)
	case v.NotCompared > 0:
		return fmt.Errorf("%s of %s not compared, because events did not arrive; `freshet status` names the cause", formatObjectCount(v.NotCompared, v.ReadsRows), v.Projection)
	default:
		return nil
	}
}

func (c *verifyCmd) printVerification(v admin.Verification) {
	for _, d := range v.Differences {
		subject := d.Object
		if d.Table != "" && subject != "" {
			subject += ", in "
		}
		if subject += d.Table; d.Table != "" && (d.Key != "" || !v.ReadsRows) {
			subject += " (" + d.Key + ")"
		}
		fmt.Printf("%s\n  write model: %s\n  read model:  %s\n", escapeUnprintable(subject), escapeUnprintable(d.Write), escapeUnprintable(d.Read))
	}
	if unlisted := v.Drift - int64(len(v.Differences)); unlisted > 0 {
		fmt.Printf("and %s more\n", monitor.FormatNumber(unlisted))
	}
	fmt.Printf("%s: %s compared, %s", v.Projection, formatObjectCount(v.AggregateCount, v.ReadsRows), monitor.FormatCount(v.Drift, "difference"))
	if v.NotCompared > 0 && !v.ReadsRows {
		fmt.Printf("; %s not compared", formatObjectCount(v.NotCompared, v.ReadsRows))
	}
	if c.Repair && v.Drift+v.Reloaded > 0 {
		fmt.Printf("; %s reloaded%s; %s left",
			formatObjectCount(v.Reloaded, v.ReadsRows), map[bool]string{true: ", tables rebuilt"}[v.Rebuilt], monitor.FormatCount(v.Remaining, "difference"))
	}
	fmt.Println(".")
}
