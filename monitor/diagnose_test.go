package monitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/internal/writedb"
)

func TestDiagnosisReportsCauseWithEvidence(t *testing.T) {
	blockers := []postgres.Blocker{{PID: 42, Table: "orders_g1.orders"}}
	diskErr, refusedErr := &pgconn.PgError{Code: "53100", Message: "No space left on device"}, errors.New("connection refused")
	expireProjectorHeartbeat := func(o *observation) { o.read.generations[0].HeartbeatAt = new(o.read.now.Add(-time.Minute)) }
	queryAPI := apiEndpoint{stage: QueryAPI, database: ReadDB, variable: "FRESHET_QUERY_URL"}
	for _, c := range []struct {
		name    string
		fixture pipelineFixture
		modify  func(*observation)
		// expected is the state and each reason. expectedText is a substring of the first reason's message or fix.
		expected, expectedText string
	}{
		{"healthy", healthyFixture, nil, "ok:", ""},
		{"lock wait without a symptom", healthyFixture, func(o *observation) { o.readEvidence.blockers = blockers }, "ok:", ""},
		{"stalled projector without evidence", stalledProjectorFixture, nil, "down: projector-stalled@projector", "cause is unknown"},
		{"stalled projector with a blocker", stalledProjectorFixture, func(o *observation) { o.readEvidence.blockers = blockers },
			"down: session-blocking@read-db", "freshet terminate read-db 42"},
		{"blocker in the other database", stalledProjectorFixture, func(o *observation) { o.writeEvidence.blockers = blockers },
			"down: projector-stalled@projector", ""},
		{"prepared transaction", stalledProjectorFixture, func(o *observation) { o.readEvidence.blockers = []postgres.Blocker{{Table: "freshet.jobs"}} },
			"down: session-blocking@read-db", "ROLLBACK PREPARED"},
		{"blocked audit", healthyFixture, func(o *observation) { o.read.auditState.Findings, o.writeEvidence.blockers = nil, blockers },
			"degraded: session-blocking@write-db", ""},
		{"probe timeout with a blocker", healthyFixture, func(o *observation) {
			o.read, o.readEvidence.blockers = readDBState{err: context.DeadlineExceeded}, blockers
		}, "down: session-blocking@read-db", ""},
		{"probe timeout without a blocker", healthyFixture, func(o *observation) { o.read = readDBState{err: context.DeadlineExceeded} },
			"down: read-db-down@read-db", ""},
		{"too many connections", healthyFixture, func(o *observation) { o.read = readDBState{err: &pgconn.PgError{Code: "53300"}} },
			"down: read-db-down@read-db", "remove the cause"},
		{"shutdown", healthyFixture, func(o *observation) { o.read = readDBState{err: &pgconn.PgError{Code: "57P03"}} },
			"down: read-db-down@read-db", "freshet stack start read-db"},
		{"slot creation waits", stalledConnectorFixture, func(o *observation) {
			o.connect.State, o.writeEvidence.blockers = connect.Unassigned, []postgres.Blocker{{PID: 7}}
		}, "down: session-blocking@write-db", "replication slot waits"},

		{"full disk hides the projector", stalledProjectorFixture, func(o *observation) { expireProjectorHeartbeat(o); o.readEvidence.diskError = diskErr },
			"down: disk-full@read-db", "No space left"},
		{"full disk in the projector's error", stalledProjectorFixture, func(o *observation) {
			o.read.generations[0].Failure, o.read.generations[0].FailedAt = new(diskErr.Error()), &o.read.now
		}, "down: disk-full@read-db", ""},
		{"full disk at login", healthyFixture, func(o *observation) { o.write = writeDBState{err: diskErr} }, "down: disk-full@write-db", ""},
		{"stopped server on a full disk", healthyFixture, func(o *observation) { o.kafka = kafkaState{err: refusedErr, spaceErr: errors.New("0 KiB free")} },
			"down: disk-full@kafka", "freshet stack start kafka"},

		{"missing publication", stalledConnectorFixture, func(o *observation) {
			o.connect.State, o.writeEvidence.publicationDefects = connect.Failed, []writedb.PublicationDefect{{StopsEvents: true}}
		}, "down: publication-broken@write-db", "freshet migrate"},
		{"another publication rejects deletes", replayingFixture, func(o *observation) {
			o.read.auditState.Findings = nil
			o.writeEvidence.publicationDefects = []writedb.PublicationDefect{{RejectsDeletes: true, IsForeign: true, RepairSQL: "alter publication other"}}
		}, "degraded: publication-broken@write-db", "alter publication other"},
		{"slot older than its publication", reconnectingFixture, func(o *observation) { o.write.slot.PredatesPublication = true },
			"down: slot-lost@write-db", "publication is newer"},
		{"altered publication with a live WAL sender", stalledConnectorFixture, func(o *observation) { o.write.slot.PredatesPublication = true },
			"down: connector-stalled@connect", "cause is unknown"},
		{"reconnecting connector", reconnectingFixture, nil, "down: connector-stalled@connect", "cause is unknown"},
		{"large transaction being read", spillingFixture, nil, "degraded: connector-behind@connect", "decode 64 MiB"},
		{"large transaction being replayed", replayingFixture, nil, "degraded: connector-behind@connect", "decode 64 MiB"},
		{"events without heartbeat records", pipelineFixture{watermarkAge: time.Minute, sentCount: 50}, func(o *observation) {
			g, earlier := &o.read.generations[0], &o.baseline.read.generations[0].checkpoints[0]
			g.freshAsOf, earlier.Watermark, earlier.NextOffset = &o.read.now, g.checkpoints[0].Watermark, earlier.NextOffset-50
			o.baseline.read.generations[0].freshAsOf = &o.baseline.read.now
		}, "degraded: connector-behind@connect", "freshet doctor"},
		{"end of a backlog", pipelineFixture{watermarkAge: time.Minute, sentCount: 50}, func(o *observation) {
			g, earlier := &o.read.generations[0], &o.baseline.read.generations[0].checkpoints[0]
			g.freshAsOf, earlier.Watermark, earlier.NextOffset = &o.read.now, g.checkpoints[0].Watermark, earlier.NextOffset-50
		}, "degraded: connector-behind@connect", "catches up"},
		{"late heartbeat records without events", pipelineFixture{watermarkAge: time.Minute, sentCount: 50}, func(o *observation) { o.read.generations[0].freshAsOf = &o.read.now },
			"degraded: connector-behind@connect", "catches up"},
		{"missing heartbeat topic", stalledConnectorFixture, func(o *observation) { o.kafka.heartbeat.PartitionCount = 0 }, "down: topic-missing@kafka", "heartbeat"},
		{"heartbeat topic that may not be described", healthyFixture, func(o *observation) { o.kafka.heartbeat = topic.Offsets{} }, "ok:", ""},

		{"stopped API", healthyFixture, func(o *observation) { o.apis = []apiProbe{{apiEndpoint: queryAPI, err: refusedErr}} },
			"degraded: api-down@queryapi", "freshet stack start queryapi"},
		{"stopped API without a start command", healthyFixture, func(o *observation) {
			o.startCommand, o.apis = "", []apiProbe{{apiEndpoint: queryAPI, err: refusedErr}}
		}, "degraded: api-down@queryapi", "correct FRESHET_QUERY_URL"},
		{"API that is not ready", healthyFixture, func(o *observation) {
			o.apis = []apiProbe{{apiEndpoint: queryAPI, err: errors.New("503 password authentication failed"), isRunning: true}}
		}, "degraded: api-down@queryapi", "password authentication failed"},
		{"API whose database is down", healthyFixture, func(o *observation) {
			o.read, o.apis = readDBState{err: refusedErr}, []apiProbe{{apiEndpoint: queryAPI, err: refusedErr, isRunning: true}}
		}, "down: read-db-down@read-db", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			o := c.fixture.buildObservation()
			if c.modify != nil {
				c.modify(&o)
			}
			status := o.buildStatus(DefaultStaleAfter)
			actual := string(status.State) + ":"
			for _, r := range status.Reasons {
				actual += fmt.Sprintf(" %s@%s", r.Code, r.Stage)
			}
			if actual != c.expected || c.expectedText != "" && !strings.Contains(status.Reasons[0].Message+status.Reasons[0].Fix, c.expectedText) {
				t.Errorf("expected %q with %q, actual %q: %+v", c.expected, c.expectedText, actual, status.Reasons)
			}
		})
	}
}

func TestFixIsStableWhileBacklogDrains(t *testing.T) {
	var codes []Code
	var fixes []string
	// The lag fluctuates with each batch. The connector finishes first.
	for _, f := range []pipelineFixture{
		{unreadCount: 20_000, sentCount: 20_000, checkpointAge: time.Minute},
		{unreadCount: 90_000, sentCount: 100_000, checkpointAge: 3 * time.Second},
		{unreadCount: 26_000, sentCount: 100_000},
		{unreadCount: 110_000, sentCount: 60_000, checkpointAge: 5 * time.Second},
		{unreadCount: 0, sentCount: 80_000},
		{unreadCount: 100_000, sentCount: 3, checkpointAge: 3 * time.Second},
		{unreadCount: 36_000, sentCount: 3},
	} {
		f.watermarkAge = time.Minute
		reason := f.buildObservation().buildStatus(DefaultStaleAfter).Reasons[0]
		codes, fixes = append(codes, reason.Code), append(fixes, reason.Fix)
	}
	if codes, fixes = slices.Compact(codes), slices.Compact(fixes); !slices.Equal(codes, []Code{connectorBehind.Code, projectorBehind.Code}) || len(fixes) != 1 {
		t.Errorf("expected one change of code and none of fix, actual %q and %q", codes, fixes)
	}
}
