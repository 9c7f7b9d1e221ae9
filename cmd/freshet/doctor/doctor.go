// Package doctor checks the configuration of a deployment's servers, and reports a fix for each failure. It changes nothing.
package doctor

import (
	"context"
	"slices"
	"strings"
	"time"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/monitor"
)

const checkTimeout = 10 * time.Second

type checker struct {
	pipeline *monitor.Pipeline
	servers  provision.Servers
	report   Report

	// Results of earlier checks; nil if those failed.
	connectorConfig connect.Config
	aggregateTypes  []writedb.AggregateType
}

// RunChecks returns an error only if servers has an invalid setting or ctx is canceled.
func RunChecks(ctx context.Context, servers provision.Servers) (Report, error) {
	pipeline, err := monitor.OpenPipeline(ctx, servers)
	if err != nil {
		return Report{}, err
	}
	defer pipeline.Close()
	c := &checker{pipeline: pipeline, servers: servers}
	c.checkConnect(ctx)
	c.checkWriteDB(ctx)
	c.checkSQLProjections(ctx)
	c.checkKafka(ctx)
	c.checkReadDB(ctx)
	c.checkStalls(ctx)

	stageOrder := []monitor.Stage{monitor.WriteDB, monitor.Connect, monitor.Kafka, monitor.ReadDB}
	slices.SortStableFunc(c.report.Checks, func(a, b Check) int { return slices.Index(stageOrder, a.Stage) - slices.Index(stageOrder, b.Stage) })
	return c.report, ctx.Err()
}

// checkStalls reports the status reasons that no setting causes.
func (c *checker) checkStalls(ctx context.Context) {
	// ReadStatus would wait for the unreachable server again, or repeat the finding about the slot.
	if slices.ContainsFunc(c.report.Checks, func(check Check) bool {
		return check.Result == Fail && (check.Name == "server" || check.Name == "slot")
	}) {
		return
	}
	for _, reason := range c.pipeline.ReadStatus(ctx).Reasons {
		if slices.Contains([]monitor.Code{"slot-lost", "session-blocking", "disk-full"}, reason.Code) {
			c.runCheck(ctx, reason.Stage, string(reason.Code), func(context.Context) finding { return newFailure(reason.Fix, "%s", reason.Message) })
		}
	}
}

// runCheck adds the finding of check to the report, and returns false if its result is Fail.
func (c *checker) runCheck(ctx context.Context, stage monitor.Stage, name string, check func(context.Context) finding) bool {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	f := check(ctx)
	oneLine := strings.Join(strings.Fields(f.message), " ")
	c.report.Checks = append(c.report.Checks, Check{stage, name, f.result, oneLine, f.fix})
	if f.result == Fail {
		c.report.Failures++
	}
	return f.result != Fail
}

func (c *checker) newUnreachableFailure(stage monitor.Stage, err error) finding {
	return newFailure(c.servers.StartCommand.FormatForComponent(string(stage)), "%v", err)
}

func joinNames(names []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ")
}
