package main

import (
	"context"
	"fmt"
	"time"

	"freshet.test/freshet/cmd/freshet/admin"
	"freshet.test/freshet/monitor"
)

type rebuildCmd struct {
	Projection string `arg:"" help:"Its name, such as orders."`
	From       string `default:"state" enum:"state,kafka" help:"Read the write model's state, or replay Kafka."`
	Version    int32  `placeholder:"N" help:"The projection's Version to build, such as one whose build failed. By default that of its latest generation."`
	outputFlags
}

func (c *rebuildCmd) Run(ctx context.Context, g *Globals) error {
	return g.runWithOperator(ctx, func(o admin.Operator) error {
		startedAt := time.Now()
		result, err := o.RebuildProjection(ctx, c.Projection, c.Version, c.From == "kafka")
		if err != nil {
			return err
		}
		return c.printResult(result, func() {
			for _, record := range result.BadRecords {
				fmt.Println("bad record:", escapeUnprintable(record))
			}
			if result.Reloaded > 0 {
				fmt.Printf("Reloaded %s from the write model that the events did not provide.\n", monitor.FormatCount(result.Reloaded, "object"))
			}
			printRevertedCount(result.Reverted)
			fmt.Printf("%s serves, with %s, after %.1f s.\n", result.Generation, formatObjectCount(result.AggregateCount, result.ReadsRows), time.Since(startedAt).Seconds())
		})
	})
}
