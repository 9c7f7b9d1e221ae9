package doctor

import (
	"context"
	"errors"
	"slices"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/monitor"
)

// checkSQLProjections adds no check to a deployment that has nothing of SQL projections.
func (c *checker) checkSQLProjections(ctx context.Context) {
	if c.aggregateTypes == nil {
		return
	}
	listCtx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	versions, err := capture.ListVersions(listCtx, c.pipeline.Write)
	isRegistered := slices.ContainsFunc(c.aggregateTypes, provision.IsRowsType)
	if isRegistered || len(versions) > 0 {
		c.runCheck(ctx, monitor.WriteDB, "sql-projections", func(context.Context) finding {
			if err != nil {
				return classifyError(err)
			} else if !isRegistered {
				return newFailure("freshet migrate", "the aggregate type %s is not registered, so no SQL projection advances", event.RowsType)
			}
			return newSuccess("%s stored", monitor.FormatCount(int64(len(versions)), "definition"))
		})
	}
	for _, v := range versions {
		c.runCheck(ctx, monitor.WriteDB, "capture "+v.Name, func(ctx context.Context) finding { return c.checkDefinition(ctx, v) })
	}
	if c.connectorConfig != nil && (isRegistered || c.connectorConfig.HasCapture()) {
		c.runCheck(ctx, monitor.Connect, "capture", func(context.Context) finding { return c.checkCaptureSettings(isRegistered) })
	}
}

func (c *checker) checkDefinition(ctx context.Context, v capture.Version) finding {
	err := capture.CheckDefinition(ctx, c.pipeline.Write, v.Name, v.Number)
	if _, isDefect := errors.AsType[*capture.DefectError](err); isDefect {
		return newFailure("freshet projection apply "+provision.QuoteShellArgument(v.FilePath), "version %d: %v", v.Number, err)
	} else if err != nil {
		return classifyError(err)
	}
	return newSuccess("the triggers and source tables of version %d are as installed", v.Number)
}

func (c *checker) checkCaptureSettings(isRegistered bool) finding {
	if !isRegistered {
		return newWarning("freshet migrate", "the connector sends transaction markers that no SQL projection needs")
	}
	if !c.connectorConfig.HasCapture() {
		return newFailure("freshet connector apply", "the connector does not send captured rows")
	}
	names, err := c.servers.ListCaptureMismatches(c.connectorConfig)
	if err != nil {
		return classifyError(err)
	}
	if len(names) > 0 {
		return newFailure("freshet connector apply", "these differ from what SQL projections need: %s", joinNames(names))
	}
	return newSuccess("the connector sends captured rows and transaction markers")
}
