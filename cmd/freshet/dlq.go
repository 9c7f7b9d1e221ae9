package main

import (
	"context"
	"errors"
	"fmt"

	"freshet.test/freshet/cmd/freshet/admin"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/monitor"
)

type dlqCmd struct {
	List    dlqListCmd    `cmd:"" help:"List the dead letters."`
	Show    dlqShowCmd    `cmd:"" help:"Show dead letters with their raw bytes."`
	Retry   dlqRetryCmd   `cmd:"" help:"Have the projector apply dead letters again. Exits 1 if one still fails."`
	Discard dlqDiscardCmd `cmd:"" help:"Delete dead letters, and reload their objects from the write model."`
}

type dlqListCmd struct{ outputFlags }

func (c *dlqListCmd) Run(ctx context.Context, g *Globals) error {
	return g.runWithOperator(ctx, func(o admin.Operator) error {
		letters, err := o.ListDeadLetters(ctx, nil)
		if err != nil {
			return err
		}
		return c.printResult(letters, func() { printDeadLetters(letters) })
	})
}

func printDeadLetters(letters []readdb.DeadLetter) {
	if len(letters) == 0 {
		fmt.Println("There are no dead letters.")
		return
	}
	rows := [][]any{{"ID", "PROJECTION", "OBJECT", "VERSION", "REASON", "WAITING", "ERROR"}}
	for _, l := range letters {
		object := l.AggregateType + " " + formatOptional("?", "%s", l.AggregateID)
		rows = append(rows, []any{l.ID, l.Projection, object, formatOptional("?", "%d", l.Version), l.Reason, l.Waiting, fmt.Sprintf("%.120s", l.Error)})
	}
	printTable(rows...)
}

type deadLetterSelection struct {
	IDs []int64 `arg:"" optional:"" name:"id" help:"Ids from freshet dlq list."`
	All bool    `help:"Every dead letter."`
	outputFlags
}

func (c deadLetterSelection) Validate() error {
	return validateSelection(c.IDs, c.All)
}

type dlqShowCmd struct{ deadLetterSelection }

// deadLetterDetails is the JSON output of `dlq show`. Key and Value are encoded in base64.
type deadLetterDetails struct {
	readdb.DeadLetter
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

func (c *dlqShowCmd) Run(ctx context.Context, g *Globals) error {
	return g.runWithOperator(ctx, func(o admin.Operator) error {
		letters, err := o.ListDeadLetters(ctx, c.IDs)
		if err != nil {
			return err
		}
		if len(letters) == 0 && !c.JSON {
			printDeadLetters(nil)
		}
		for _, l := range letters {
			records, err := readdb.ReadParkedRecords(ctx, o.ReadDB, []int64{l.ID})
			if err != nil {
				return err
			}
			for _, r := range records { // empty if it was resolved concurrently
				if err := c.printResult(deadLetterDetails{l, r.Key, r.Value}, func() { printDeadLetter(l, r) }); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func printDeadLetter(l readdb.DeadLetter, r readdb.Record) {
	printTable(
		[]any{"dead letter", l.ID},
		[]any{"projection", l.Projection},
		[]any{"object", l.AggregateType + " " + formatOptional("?", "%s", l.AggregateID) + formatOptional("", ", version %d", l.Version)},
		[]any{"source", fmt.Sprintf("partition %d, offset %d", l.Partition, l.Offset)},
		[]any{"parked", formatTimeWithAge(l.ParkedAt)},
		[]any{"reason", l.Reason},
		[]any{"error", l.Error},
		[]any{"waiting behind it", l.Waiting},
		[]any{"key", string(r.Key)},
		[]any{"value", string(r.Value)},
	)
	fmt.Println()
}

type dlqRetryCmd struct{ deadLetterSelection }

func (c *dlqRetryCmd) Run(ctx context.Context, g *Globals) error {
	return c.resolveDeadLetters(ctx, g, readdb.Retry)
}

type dlqDiscardCmd struct{ deadLetterSelection }

func (c *dlqDiscardCmd) Run(ctx context.Context, g *Globals) error {
	return c.resolveDeadLetters(ctx, g, readdb.Discard)
}

func (c deadLetterSelection) resolveDeadLetters(ctx context.Context, g *Globals, kind readdb.JobKind) error {
	return g.runWithOperator(ctx, func(o admin.Operator) error {
		r, err := o.ResolveDeadLetters(ctx, kind, c.IDs)
		if err != nil {
			return err
		}
		if err := c.printResult(r, func() {
			if len(r.Remaining) > 0 {
				printDeadLetters(r.Remaining)
			}
			fmt.Printf("%d resolved, %d still dead, %s reloaded.\n", r.Resolved, len(r.Remaining), monitor.FormatCount(r.Reloaded, "object"))
		}); err != nil || len(r.Remaining) == 0 {
			return err
		}
		return errors.New("remove the cause and retry, or `freshet dlq discard` to reload the objects from the write model")
	})
}
