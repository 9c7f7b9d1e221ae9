package monitor

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/monitor/audit"
)

// State is the overall health of a pipeline.
type State string

// The states of a pipeline.
const (
	OK       State = "ok"
	Degraded State = "degraded" // events flow, but something needs attention
	Down     State = "down"     // events do not reach a read model
)

// Status reports a pipeline's freshness and consistency. A value that cannot be measured is nil.
type Status struct {
	State State `json:"state" enum:"ok,degraded,down"`
	// Reasons has causes before their effects.
	Reasons               []Reason       `json:"reasons" nullable:"false"`
	FreshnessSeconds      *float64       `json:"freshnessSeconds" doc:"How far the least fresh read model is behind."`
	StaleObjects          *int64         `json:"staleObjects" doc:"Objects with a change that has been missing for longer than the window."`
	StaleObjectsAsOf      *time.Time     `json:"staleObjectsAsOf" doc:"The time as of which staleObjects holds."`
	StaleObjectsEstimated bool           `json:"staleObjectsEstimated,omitzero" doc:"staleObjects comes from a sample, since a large backlog has changed since its last exact count."`
	StaleAfterSeconds     float64        `json:"staleAfterSeconds" doc:"The freshness window."`
	OutboxAgeSeconds      *float64       `json:"outboxAgeSeconds" doc:"The age of the oldest event or captured row that has not been pruned; 0 if there is none."`
	PendingEvents         *int64         `json:"pendingEvents" doc:"Events and captured transactions that a read model lacks."`
	ConsumerLag           *int64         `json:"consumerLag" doc:"Records in Kafka that a read model has yet to read."`
	DeadLetters           *int64         `json:"deadLetters"`
	Gaps                  *int64         `json:"gaps" doc:"Objects that wait for an event that is not a dead letter."`
	Drift                 *int64         `json:"drift" doc:"Differences that the last verification found."`
	SlotRetainedBytes     *int64         `json:"slotRetainedBytes"`
	Connector             *connect.State `json:"connector" doc:"As Kafka Connect reports it."`
	Projections           []Projection   `json:"projections" nullable:"false"`

	// Oldest lists the oldest stale objects.
	Oldest []audit.StaleObject `json:"-"`
}

// ProjectionKind is the language in which a projection is written.
type ProjectionKind string

// The kinds of projection.
const (
	GoKind  ProjectionKind = "go"
	SQLKind ProjectionKind = "sql"
)

// Projection is one generation of a projection.
type Projection struct {
	Name             string                 `json:"name"`
	Kind             ProjectionKind         `json:"kind" enum:"go,sql"`
	Version          int32                  `json:"version"`
	Generation       string                 `json:"generation"`
	State            readdb.GenerationState `json:"state"`
	AggregateTypes   []string               `json:"aggregateTypes" nullable:"false"`
	FreshnessSeconds *float64               `json:"freshnessSeconds"`
	// FailingView is the view whose error keeps all views of a SQL projection at their last good state.
	FailingView string `json:"failingView,omitzero"`
	// VerifiedAt and Drift are nil until a verification has run. A rebuild is not one.
	VerifiedAt *time.Time `json:"verifiedAt"`
	Drift      *int64     `json:"drift"`
	// NotCompared counts the aggregates that were in flight or parked until the last verification ended.
	NotCompared int64 `json:"notCompared,omitzero"`
	// RebuildQueued is true if a rebuild was requested and has no generation yet.
	RebuildQueued bool `json:"rebuildQueued,omitzero"`
	// Progress is the progress of the generation's rebuild.
	Progress *readdb.Progress `json:"progress,omitempty"`
	// Verifying is the progress of a running verification.
	Verifying *readdb.Progress `json:"verifying,omitempty"`
	// Incomplete is true if the generation serves, but was restored or emptied.
	Incomplete bool `json:"-"`
}

// ReadStatus polls every stage. The stale count comes from the auditor's findings, as does the freshness window if there are
// any.
func (p *Pipeline) ReadStatus(ctx context.Context) Status {
	return p.pollWithBaseline(ctx).buildStatus(DefaultStaleAfter)
}

// ListProjections lists the generations, from the read database alone.
func ListProjections(ctx context.Context, readDB *pgxpool.Pool) ([]Projection, error) {
	result := (&Pipeline{Read: readDB}).pollReadDB(ctx, 0)
	return result.listProjections(), result.err
}

func (o observation) buildStatus(staleAfter time.Duration) Status {
	s := Status{Projections: o.read.listProjections()}
	if o.kafka.err == nil && len(o.kafka.topics) > 0 && len(o.read.listServingGenerations()) > 0 {
		s.ConsumerLag = new(o.computeLag())
	}
	if o.connect.err == nil {
		s.Connector = &o.connect.State
	}
	if o.write.err == nil {
		s.OutboxAgeSeconds = o.measureOutboxAge()
		if o.write.slot != nil {
			s.SlotRetainedBytes = o.write.slot.RetainedBytes
		}
	}
	if o.read.err == nil {
		s.DeadLetters, s.Gaps = &o.read.parked.DeadLetters, &o.read.parked.Gaps
		s.summarizeProjections()
	}
	if f := o.read.auditState.Findings; f != nil {
		if staleAfter = f.StaleAfter; o.read.hasLiveAuditor() && o.write.err == nil {
			s.StaleObjects, s.PendingEvents, s.Oldest = f.StaleObjects, &f.Pending, f.Oldest
			if f.StaleObjects != nil {
				s.StaleObjectsAsOf = new(f.MeasuredAt.UTC())
				s.applyStaleEstimate(o.staleEstimate)
			}
		}
	}
	s.StaleAfterSeconds = staleAfter.Seconds()

	s.State, s.Reasons = OK, diagnosePipeline(o, s, staleAfter)
	if slices.ContainsFunc(s.Reasons, func(r Reason) bool { return r.StopsEvents }) {
		s.State = Down
	} else if len(s.Reasons) > 0 {
		s.State = Degraded
	}
	return s
}

// measureOutboxAge covers both outboxes. freshet.captured_rows has no index, so only the audit knows its oldest row.
func (o observation) measureOutboxAge() *float64 {
	oldest, findings := o.write.OldestRowAt, o.read.auditState.Findings
	if findings != nil && findings.OldestTransactionAt != nil && (oldest == nil || findings.OldestTransactionAt.Before(*oldest)) {
		oldest = findings.OldestTransactionAt
	}
	switch {
	case oldest != nil:
		return convertToSeconds(o.write.Now.Sub(*oldest))
	case len(o.write.definitions) > 0 && (findings == nil || !o.read.hasLiveAuditor()):
		return nil
	default:
		return new(0.0)
	}
}

func (s *Status) summarizeProjections() {
	serving := slices.DeleteFunc(slices.Clone(s.Projections), func(p Projection) bool { return p.State != readdb.Serving })
	if len(serving) == 0 {
		return
	}
	s.FreshnessSeconds = new(0.0)
	driftCount, allVerified := int64(0), true
	for _, p := range serving {
		if p.FreshnessSeconds == nil || s.FreshnessSeconds == nil {
			s.FreshnessSeconds = nil
		} else {
			*s.FreshnessSeconds = max(*s.FreshnessSeconds, *p.FreshnessSeconds)
		}
		if p.Drift == nil {
			allVerified = false
		} else {
			driftCount += *p.Drift
		}
	}
	// An unverified projection must not hide the drift of another.
	if allVerified || driftCount > 0 {
		s.Drift = &driftCount
	}
}

func (s readDBState) listProjections() []Projection {
	projections := []Projection{}
	for _, g := range s.generations {
		p := Projection{Name: g.Projection, Version: g.Version, Generation: g.Schema, State: g.State, AggregateTypes: g.AggregateTypes, Drift: g.Drift}
		p.Incomplete, p.NotCompared = g.State == readdb.Serving && !g.isComplete, s.jobSummary.NotCompared[g.ID]
		if p.Kind = GoKind; g.ReadsRows() {
			p.Kind, p.FailingView = SQLKind, g.rows.FailedView
		}
		if g.VerifiedAt != nil {
			p.VerifiedAt = new(g.VerifiedAt.UTC())
		}
		if g.State == readdb.Serving && g.freshAsOf != nil {
			p.FreshnessSeconds = convertToSeconds(s.now.Sub(*g.freshAsOf))
		}
		for _, job := range s.jobs {
			switch {
			case g.State == readdb.Building && job.ID == g.Job:
				p.Progress = &job.Progress
			case g.State != readdb.Serving || job.Projection != g.Projection || job.State.HasEnded():
			case job.Kind == readdb.Verify && job.State == readdb.JobRunning:
				p.Verifying = &job.Progress
			case job.Kind == readdb.Rebuild && !slices.ContainsFunc(s.generations, func(other observedGeneration) bool { return other.Job == job.ID }):
				p.RebuildQueued = true
			}
		}
		projections = append(projections, p)
	}
	return projections
}

func convertToSeconds(d time.Duration) *float64 {
	return new(max(0, d).Round(time.Millisecond).Seconds())
}
