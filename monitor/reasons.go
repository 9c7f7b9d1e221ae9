package monitor

import (
	"fmt"
	"strings"
	"time"
)

// Stage is a component of the pipeline, by its name in "freshet stack".
type Stage string

// The stages, in the order in which an event passes them, and the monitor.
const (
	WriteDB   Stage = "write-db"
	Connect   Stage = "connect"
	Kafka     Stage = "kafka"
	Projector Stage = "projector"
	ReadDB    Stage = "read-db"
	Monitor   Stage = "monitor"
)

// The two APIs. Events flow without them.
const (
	CommandService Stage = "commandsvc"
	QueryAPI       Stage = "queryapi"
)

// Code identifies a kind of fault. The runbook has an entry for each.
type Code string

// Reason is one diagnosed fault.
type Reason struct {
	Code    Code      `json:"code"`
	Stage   Stage     `json:"stage"`
	Since   time.Time `json:"since"`
	Message string    `json:"message"`
	Fix     string    `json:"fix" doc:"A command, where there is one."`

	StopsEvents bool `json:"-"`
	// projection is set if the reason delays no other projection.
	projection string
}

// ReasonKind has the defaults of the reasons with one code.
type ReasonKind struct {
	Code  Code
	Stage Stage
	// Fix may contain %s, which withFixArgument replaces.
	Fix         string
	StopsEvents bool
}

// ReasonKinds lists every kind.
var ReasonKinds []ReasonKind

func registerReasonKind(code Code, stage Stage, isStopping bool, fix string) ReasonKind {
	ReasonKinds = append(ReasonKinds, ReasonKind{code, stage, fix, isStopping})
	return ReasonKinds[len(ReasonKinds)-1]
}

const stopsEvents, eventsFlow = true, false

// startStage is the placeholder for the command that starts a reason's stage, which depends on the deployment.
const startStage = ""

const applyCommand = "freshet projection apply"

// The reason kinds, by default stage. The diagnose*.go files choose among them.
var (
	writeDBDown       = registerReasonKind("write-db-down", WriteDB, stopsEvents, startStage)
	slotLost          = registerReasonKind("slot-lost", WriteDB, stopsEvents, "freshet connector reset")
	notMigrated       = registerReasonKind("not-migrated", WriteDB, stopsEvents, "freshet migrate")
	snapshotFailing   = registerReasonKind("snapshot-failing", WriteDB, eventsFlow, "freshet verify %s")
	restartUnverified = registerReasonKind("restart-unverified", WriteDB, eventsFlow, "freshet verify --repair %s")
	// The shell opens the file, so it is on the operator's machine even if the command runs in a container.
	statesReverted    = registerReasonKind("states-reverted", WriteDB, eventsFlow, "freshet projection reverted export --delete >> reverted-states.ndjson")
	diskFull          = registerReasonKind("disk-full", WriteDB, stopsEvents, "free space on that disk, or enlarge it")
	publicationBroken = registerReasonKind("publication-broken", WriteDB, stopsEvents, "freshet migrate")
	walRetained       = registerReasonKind("wal-retained", WriteDB, eventsFlow, "freshet connector status")
	rowSecurity       = registerReasonKind("row-security", WriteDB, stopsEvents, "freshet row-security disable")
	outboxRowsRemoved = registerReasonKind("outbox-rows-removed", WriteDB, stopsEvents, "freshet rebuild %s")
	captureBroken     = registerReasonKind("capture-broken", WriteDB, stopsEvents, applyCommand)
	definitionMissing = registerReasonKind("definition-missing", WriteDB, stopsEvents, applyCommand)

	connectDown      = registerReasonKind("connect-down", Connect, stopsEvents, startStage)
	connectorMissing = registerReasonKind("connector-missing", Connect, stopsEvents, "freshet connector apply")
	connectorPaused  = registerReasonKind("connector-paused", Connect, stopsEvents, "freshet connector resume")
	connectorFailed  = registerReasonKind("connector-failed", Connect, stopsEvents, "freshet connector restart")
	connectorStalled = registerReasonKind("connector-stalled", Connect, stopsEvents, "freshet connector restart")
	connectorBehind  = registerReasonKind("connector-behind", Connect, eventsFlow, "freshet status --stale")

	kafkaDown      = registerReasonKind("kafka-down", Kafka, stopsEvents, startStage)
	topicMissing   = registerReasonKind("topic-missing", Kafka, stopsEvents, "freshet migrate")
	eventsLost     = registerReasonKind("events-lost", Kafka, eventsFlow, "freshet status --stale")
	foreignRecords = registerReasonKind("foreign-records", Kafka, eventsFlow, "stop the other deployment's connector and projectors, and give it a FRESHET_NAME of its own")

	projectorBehind   = registerReasonKind("projector-behind", Projector, eventsFlow, "freshet status --stale")
	projectorStalled  = registerReasonKind("projector-stalled", Projector, stopsEvents, "freshet status --stale")
	projectorDown     = registerReasonKind("projector-down", Projector, stopsEvents, startStage)
	projectorFailing  = registerReasonKind("projector-failing", Projector, stopsEvents, "freshet rebuild %s")
	rebuildStuck      = registerReasonKind("rebuild-stuck", Projector, eventsFlow, "freshet projection drop %s")
	noProjection      = registerReasonKind("no-projection", Projector, stopsEvents, startStage)
	projectionUnbuilt = registerReasonKind("projection-unbuilt", Projector, stopsEvents, startStage)
	viewFailing       = registerReasonKind("view-failing", Projector, stopsEvents, applyCommand)
	sourcesComparing  = registerReasonKind("sources-comparing", Projector, eventsFlow, "freshet rebuild %s")
	rebuildFailed     = registerReasonKind("rebuild-failed", Projector, eventsFlow, "freshet rebuild %s")
	rebuildAbandoned  = registerReasonKind("rebuild-abandoned", Projector, eventsFlow, "freshet projection drop %s")
	verifyFailed      = registerReasonKind("verify-failed", Projector, eventsFlow, "freshet verify %s")
	deadLetters       = registerReasonKind("dead-letters", Projector, eventsFlow, "freshet dlq list")
	gaps              = registerReasonKind("gaps", Projector, eventsFlow, "freshet verify --repair")
	typeUnread        = registerReasonKind("type-unread", Projector, eventsFlow, "freshet projection list")
	windowBroken      = registerReasonKind("window-broken", Projector, eventsFlow, "freshet status --stale")

	readDBDown        = registerReasonKind("read-db-down", ReadDB, stopsEvents, startStage)
	readModelRestored = registerReasonKind("read-model-restored", ReadDB, stopsEvents, "freshet rebuild %s")
	drift             = registerReasonKind("drift", ReadDB, eventsFlow, "freshet verify --repair")
	sessionBlocking   = registerReasonKind("session-blocking", ReadDB, stopsEvents, "freshet terminate %s")
	sourceMismatch    = registerReasonKind("source-mismatch", ReadDB, stopsEvents, "correct FRESHET_WRITE_DB or FRESHET_READ_DB")

	monitorDown  = registerReasonKind("monitor-down", Monitor, eventsFlow, startStage)
	auditFailing = registerReasonKind("audit-failing", Monitor, eventsFlow, "freshet doctor")

	apiDown = registerReasonKind("api-down", CommandService, eventsFlow, startStage)
)

func (kind ReasonKind) newReason(since time.Time, format string, args ...any) Reason {
	message := strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ") // errors may span lines
	return Reason{Code: kind.Code, Stage: kind.Stage, Since: since.UTC().Truncate(time.Millisecond), Message: message, Fix: kind.Fix, StopsEvents: kind.StopsEvents}
}

func (kind ReasonKind) withFixArgument(argument string) ReasonKind {
	kind.Fix = fmt.Sprintf(kind.Fix, argument)
	return kind
}

func (kind ReasonKind) withStage(stage Stage) ReasonKind {
	kind.Stage = stage
	return kind
}

func (r Reason) delaysEvents() bool {
	return r.StopsEvents || r.Code == projectorBehind.Code || r.Code == connectorBehind.Code || r.Code == sourcesComparing.Code
}

// delaysProjection takes "" for any projection.
func (r Reason) delaysProjection(name string) bool {
	return r.delaysEvents() && (r.projection == "" || name == "" || r.projection == name)
}
