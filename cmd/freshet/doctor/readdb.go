package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"freshet.test/freshet/internal/grants"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/sql"
)

func (c *checker) checkReadDB(ctx context.Context) {
	const stage = monitor.ReadDB
	if c.checkDatabase(ctx, stage, c.pipeline.Read) &&
		c.runCheck(ctx, stage, "migrations", func(ctx context.Context) finding { return checkMigrations(ctx, c.pipeline.Read, sql.Engine) }) {
		c.runCheck(ctx, stage, "grants", func(ctx context.Context) finding { return c.checkServiceGrants(ctx, c.pipeline.Read, grants.Engine) })
		c.runCheck(ctx, stage, "projection-grants", c.checkProjectionGrants)
		c.runCheck(ctx, stage, "source", c.checkSource)
		c.runCheck(ctx, stage, "owner-access", c.checkOwnerAccess)
		c.runCheck(ctx, monitor.WriteDB, "snapshots", c.checkSnapshots)
	}
}

// checkSource compares the read models' source id with the write database's.
func (c *checker) checkSource(ctx context.Context) finding {
	server, err := writedb.DescribeServer(ctx, c.pipeline.Write)
	if err != nil {
		return newSkippedCheck("the write database's source id cannot be read")
	}
	generations, err := readdb.ListGenerations(ctx, c.pipeline.Read, "")
	if err != nil {
		return classifyError(err)
	}
	if err := readdb.CheckSource(generations, server.SourceID); err != nil {
		return newFailure("correct FRESHET_WRITE_DB or FRESHET_READ_DB", "%v", err)
	}
	return newSuccess("it belongs to the write database, source %s", server.SourceID)
}

// checkSnapshots reports what the projectors have stored, since only they have the Snapshot queries.
func (c *checker) checkSnapshots(ctx context.Context) finding {
	failures, err := readdb.ListSnapshotFailures(ctx, c.pipeline.Read)
	if err != nil {
		return classifyError(err)
	}
	generations, err := readdb.ListGenerations(ctx, c.pipeline.Read, "")
	if err != nil {
		return classifyError(err)
	}
	// checkDefinition covers SQL projections.
	failures = slices.DeleteFunc(failures, func(failure readdb.SnapshotFailure) bool {
		return slices.ContainsFunc(generations, func(g readdb.Generation) bool { return g.Projection == failure.Projection && g.ReadsRows() })
	})
	if len(failures) == 0 {
		return newSuccess("no projector reports a failing Snapshot query")
	}
	messages := make([]string, len(failures))
	for i, failure := range failures {
		messages[i] = fmt.Sprintf("%s, version %d, cannot be rebuilt, verified or repaired: %s", failure.Projection, failure.Version, failure.Error)
	}
	return newFailure("restore what the query reads in the write database, or deploy a projector with a corrected Snapshot", "%s", strings.Join(messages, "; "))
}
