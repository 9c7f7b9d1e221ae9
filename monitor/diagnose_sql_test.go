package monitor

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

// addSQLProjection adds the healthy projection shop to o, and returns its generation.
func addSQLProjection(o *observation) *observedGeneration {
	g := o.read.generations[0]
	g.ID, g.Projection, g.Version, g.Schema, g.AggregateTypes, g.checkpoints = 2, "shop", 1, "shop_g2", []string{event.RowsType}, nil
	g.rows.Fingerprints = []string{"a"}
	o.read.generations = append(o.read.generations, g)
	o.write.types = append(o.write.types, writedb.AggregateType{Name: event.RowsType, Partitions: 1})
	addDefinition(o, 1)
	return &o.read.generations[1]
}

func addDefinition(o *observation, version int32) {
	o.write.definitions = append(o.write.definitions, observedDefinition{capture.Version{Name: "shop", Number: version, FilePath: "/my app/shop.sql"}, []string{"a"}})
}

func TestDiagnosisOfSQLProjection(t *testing.T) {
	const applyFix = "freshet projection apply '/my app/shop.sql'"
	minuteAgo := new(time.Now().Add(-time.Minute))
	failView := func(_ *observation, g *observedGeneration) {
		g.freshAsOf, g.rows.FailedView, g.rows.ViewError, g.rows.FailedAt = minuteAgo, "ratios", "division by zero", minuteAgo
	}
	changeSource := func(o *observation, g *observedGeneration) {
		g.freshAsOf, o.write.definitions[0].sourceFingerprints = minuteAgo, []string{"b"}
	}
	for _, c := range []struct {
		name   string
		modify func(*observation, *observedGeneration)
		// expected is the state and each reason's code. The other fields are for the first reason.
		expected, expectedFix, expectedMessagePattern string
	}{
		{"healthy", func(*observation, *observedGeneration) {}, "ok []", "", ""},
		{"failing view", failView, "down [view-failing]", applyFix, "^The view ratios of shop fails[^:]*: division by zero$"},
		{"broken capture", func(o *observation, g *observedGeneration) {
			changeSource(o, g)
			o.read.jobSummary.SnapshotFailures = []readdb.SnapshotFailure{{Projection: "shop", Version: 1, Error: "a trigger of public.items is disabled"}}
		}, "down [capture-broken]", applyFix, "public.items is disabled"},
		{"comparison within the window", func(o *observation, g *observedGeneration) { changeSource(o, g); g.freshAsOf = &o.read.now }, "ok []", "", ""},
		{"long comparison", changeSource, "degraded [sources-comparing]", "freshet rebuild shop", "mirror"},
		{"blocked comparison", func(o *observation, g *observedGeneration) {
			changeSource(o, g)
			o.writeEvidence.blockers = []postgres.Blocker{{PID: 42, Table: "public.items"}}
		}, "down [session-blocking]", "freshet terminate write-db 42", ""},
		{"comparison without a projector", func(o *observation, g *observedGeneration) { changeSource(o, g); g.HeartbeatAt = minuteAgo },
			"down [projector-down]", "freshet stack start projector", ""},
		{"restored write database", func(o *observation, g *observedGeneration) {
			o.write.definitions, g.HeartbeatAt, g.freshAsOf, g.isComplete = nil, minuteAgo, minuteAgo, false
		}, "down [definition-missing]", "freshet projection apply shop.sql", "freshet projection drop shop"},
		{"write database restored to an earlier version", func(_ *observation, g *observedGeneration) { g.Version, g.freshAsOf = 2, minuteAgo },
			"down [definition-missing]", applyFix, "version 2"},
		{"cutover between the two polls", func(o *observation, _ *observedGeneration) { o.write.definitions = nil }, "ok []", "", ""},
		{"unreachable write database", func(o *observation, _ *observedGeneration) { o.write = writeDBState{err: context.DeadlineExceeded} },
			"down [write-db-down]", "freshet stack start write-db", ""},
		{"first build", func(_ *observation, g *observedGeneration) { g.State = readdb.Building },
			"degraded [projection-unbuilt]", "freshet projection list", "shop_g2"},
		{"unbuilt first version", func(o *observation, _ *observedGeneration) {
			o.read.generations, o.read.auditState.Findings.UnreadTypes = o.read.generations[:1], []string{event.RowsType}
		}, "down [projection-unbuilt]", "freshet stack start projector", "shop, version 1"},
		{"unbuilt only projection", func(o *observation, _ *observedGeneration) {
			o.read.generations, o.write.types = nil, o.write.types[1:]
		},
			"down [projection-unbuilt]", "freshet stack start projector", ""},
		{"unbuilt next version", func(o *observation, _ *observedGeneration) { addDefinition(o, 2) },
			"degraded [projection-unbuilt]", "freshet stack start projector", "version 2"},
		{"build that has just been requested", func(o *observation, _ *observedGeneration) {
			addDefinition(o, 2)
			o.read.jobs = []readdb.Job{{Projection: "shop", Version: 2, Kind: readdb.Rebuild, RenewedAt: o.read.now}}
		}, "ok []", "", ""},
		{"failed first build", func(o *observation, _ *observedGeneration) {
			o.read.generations, o.write.types = nil, o.write.types[1:]
			o.read.jobSummary.Failures = []readdb.JobFailure{{Projection: "shop", Version: 1, Kind: readdb.Rebuild, Count: 1, LastError: "no such extension"}}
		}, "degraded [rebuild-failed]", applyFix, "^[^:]*: no such extension"},
		{"empty stack", func(o *observation, _ *observedGeneration) {
			o.read.generations, o.write.types, o.write.definitions = nil, nil, nil
		},
			"degraded [no-projection]", "freshet projection apply FILE", "SQL file"},
	} {
		t.Run(c.name, func(t *testing.T) {
			o := healthyFixture.buildObservation()
			c.modify(&o, addSQLProjection(&o))
			status := o.buildStatus(DefaultStaleAfter)
			var codes []Code
			for _, r := range status.Reasons {
				codes = append(codes, r.Code)
			}
			require.Equal(t, c.expected, fmt.Sprint(status.State, " ", codes), "%+v", status.Reasons)
			if len(codes) > 0 {
				require.Equal(t, c.expectedFix, status.Reasons[0].Fix)
				require.Regexp(t, c.expectedMessagePattern, status.Reasons[0].Message)
			}
		})
	}

	t.Run("failing view hides no fault of another projection", func(t *testing.T) {
		o := stalledProjectorFixture.buildObservation()
		failView(&o, addSQLProjection(&o))
		status := o.buildStatus(DefaultStaleAfter)
		require.Equal(t, projectorStalled.Code, status.Reasons[0].Code)
		require.Equal(t, viewFailing.Code, status.Reasons[1].Code)
		require.False(t, slices.ContainsFunc(status.Reasons[1:], func(r Reason) bool { return r.delaysProjection("orders") }))
		require.Equal(t, []any{GoKind, SQLKind, "ratios"}, []any{status.Projections[0].Kind, status.Projections[1].Kind, status.Projections[1].FailingView})
	})
}

func TestOutboxAgeCoversCapturedRows(t *testing.T) {
	o := healthyFixture.buildObservation()
	addSQLProjection(&o)
	require.Equal(t, new(0.0), o.measureOutboxAge())
	o.write.OldestRowAt, o.read.auditState.Findings.OldestTransactionAt = new(o.write.Now.Add(-time.Second)), new(o.write.Now.Add(-time.Minute))
	require.Equal(t, new(60.0), o.measureOutboxAge())
	o.write.OldestRowAt, o.read.auditState.Findings = nil, nil
	require.Nil(t, o.measureOutboxAge())
}
