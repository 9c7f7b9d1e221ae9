package main

import (
	"bufio"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"

	"freshet.test/freshet/cmd/freshet/admin"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/monitor"
)

type revertedCmd struct {
	Export revertedExportCmd `cmd:"" help:"Print the reverted states as JSON, one a line."`
	Delete revertedDeleteCmd `cmd:"" help:"Delete reverted states. They may be the only copy of the lost commits."`
}

type revertedExportCmd struct {
	Delete bool `help:"Delete the exported states once they are written."`
}

func (c *revertedExportCmd) Run(ctx context.Context, g *Globals) error {
	return g.runWithOperator(ctx, func(o admin.Operator) error {
		output := bufio.NewWriter(os.Stdout)
		// A stored state or envelope may have duplicate names or invalid UTF-8, which must not block the export.
		encoder := jsontext.NewEncoder(output, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		var exportedIDs []int64
		err := readdb.ReadRevertedStates(ctx, o.ReadDB, func(state readdb.RevertedState) error {
			exportedIDs = append(exportedIDs, state.ID)
			return json.MarshalEncode(encoder, state)
		})
		if err := errors.Join(err, output.Flush()); err != nil || !c.Delete || len(exportedIDs) == 0 {
			return err
		}
		if info, err := os.Stdout.Stat(); err == nil && info.Mode().IsRegular() {
			if err := os.Stdout.Sync(); err != nil {
				return err
			}
		}
		return deleteRevertedStates(ctx, o, exportedIDs)
	})
}

type revertedDeleteCmd struct {
	IDs []int64 `arg:"" optional:"" name:"id" help:"Ids from the export."`
	All bool    `help:"Every reverted state."`
}

func (c *revertedDeleteCmd) Validate() error {
	return validateSelection(c.IDs, c.All)
}

func (c *revertedDeleteCmd) Run(ctx context.Context, g *Globals) error {
	return g.runWithOperator(ctx, func(o admin.Operator) error { return deleteRevertedStates(ctx, o, c.IDs) })
}

// deleteRevertedStates reports on standard error, since standard output may be the export.
func deleteRevertedStates(ctx context.Context, o admin.Operator, ids []int64) error {
	deletedCount, err := readdb.DeleteRevertedStates(ctx, o.ReadDB, ids)
	if err == nil {
		fmt.Fprintf(os.Stderr, "Deleted %s.\n", monitor.FormatCount(deletedCount, "reverted state"))
	}
	return err
}

func printRevertedCount(count int64) {
	if count > 0 {
		fmt.Printf("Saved %s with commits that the write database has lost; freshet status has the command that exports them.\n", monitor.FormatCount(count, "state"))
	}
}
