package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/backlog"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

// ObjectStatus is the replication state of one aggregate.
type ObjectStatus string

// The values of ObjectStatus, in order of increasing severity.
const (
	Fresh    ObjectStatus = "fresh"
	NotFound ObjectStatus = "not-found" // neither model has it
	Waiting  ObjectStatus = "waiting"
	Parked   ObjectStatus = "parked"
	Drifted  ObjectStatus = "drifted"
	Unknown  ObjectStatus = "unknown" // a database is unreachable
)

var statusesBySeverity = []ObjectStatus{Fresh, NotFound, Waiting, Parked, Drifted, Unknown}

// Explanation locates one aggregate's pending change, in the projection with the most severe status. Unknown values are nil.
type Explanation struct {
	Type         string       `json:"type"`
	ID           string       `json:"id"`
	Verdict      ObjectStatus `json:"verdict" enum:"fresh,not-found,waiting,parked,drifted,unknown"`
	Projection   *string      `json:"projection"`
	WriteVersion *int64       `json:"writeVersion"`
	ReadVersion  *int64       `json:"readVersion"`
	Stage        *Stage       `json:"stage" doc:"Where the change waits."`
	Since        *time.Time   `json:"since"`
	Message      string       `json:"message"`
	Fix          *string      `json:"fix" doc:"A command, where there is one."`
	DeadLetter   *int64       `json:"deadLetter"`
	Deleted      bool         `json:"deleted,omitzero" doc:"The read model has applied the object's deletion."`
	TraceID      *string      `json:"traceId" doc:"Of the command whose change is missing, if that was sampled."`
}

// ErrUnknownType means that no such aggregate type is registered.
var ErrUnknownType = errors.New("no such aggregate type")

func (p *Pipeline) buildExplanation(ctx context.Context, a event.Aggregate, o observation, s Status) (Explanation, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*probeTimeout)
	defer cancel()
	if err := event.ValidateAggregateID(a.ID); err != nil {
		return Explanation{}, err
	}
	if types := o.listAggregateTypes(); o.write.err == nil && !slices.Contains(types, a.Type) {
		return Explanation{}, fmt.Errorf("%w %q; the types are: %s", ErrUnknownType, a.Type, strings.Join(types, ", "))
	}
	x := &explainer{pipeline: p, aggregate: a, status: s, mostSevere: Explanation{Type: a.Type, ID: a.ID}}
	if a.Type == event.RowsType {
		return x.explainTransaction(ctx, o)
	}
	if o.write.err == nil {
		// Read the write database first: an event leaves the outbox only after it was applied.
		latest, err := writedb.ReadLatestStamp(ctx, p.Write, a)
		pending, pendingErr := writedb.ReadPendingStamps(ctx, p.Write, a.Type, []string{a.ID})
		if err := cmp.Or(err, pendingErr); err != nil {
			return Explanation{}, err
		}
		x.written, x.pending, x.mostSevere.WriteVersion = latest, pending[a.ID], &latest.Version
	}

	base := x.mostSevere
	for _, g := range o.read.listServingGenerations() {
		if !slices.Contains(g.AggregateTypes, a.Type) || !g.HasEngineTables {
			continue
		}
		e, err := x.explainInGeneration(ctx, base, g)
		if err != nil {
			return Explanation{}, err
		}
		x.addExplanation(e)
	}
	if x.mostSevere.Verdict == "" && len(x.pending) > 0 {
		x.mostSevere.Since = new(x.pending[0].OccurredAt.UTC())
	}
	if x.mostSevere = x.getResult(); len(x.pending) == 0 || x.mostSevere.Since == nil {
		return x.mostSevere, nil
	}
	traceparent, err := writedb.ReadTraceparent(ctx, p.Write, a, *x.mostSevere.Since)
	x.mostSevere.TraceID = ParseTraceID(traceparent)
	return x.mostSevere, err
}

// ParseTraceID returns nil unless traceparent is valid and sampled.
func ParseTraceID(traceparent string) *string {
	span := trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": traceparent}))
	if !span.IsSampled() {
		return nil
	}
	return new(span.TraceID().String())
}

// explainer is the state of one explanation.
type explainer struct {
	pipeline   *Pipeline
	aggregate  event.Aggregate
	status     Status
	written    event.Stamp
	pending    []event.Stamp
	mostSevere Explanation
}

func (x *explainer) addExplanation(e Explanation) {
	if slices.Index(statusesBySeverity, e.Verdict) > slices.Index(statusesBySeverity, x.mostSevere.Verdict) {
		x.mostSevere = e
	}
}

// getResult returns the most severe of the explanations that were added.
func (x *explainer) getResult() Explanation {
	e := x.mostSevere
	if e.Verdict == "" {
		e = x.attachDelayReason(e, Unknown, "No read model of this type can be queried.")
	}
	if e.Fix != nil {
		e.Fix = new(x.pipeline.directory.AddToCommands(*e.Fix))
	}
	return e
}

func (x *explainer) explainInGeneration(ctx context.Context, e Explanation, g observedGeneration) (Explanation, error) {
	var stamps map[string]event.Stamp
	if err := postgres.RunBatch(ctx, x.pipeline.Read, func(batch *pgx.Batch) {
		stamps = readdb.QueueReadStamps(batch, g.Generation, e.Type, []string{e.ID})
	}); err != nil {
		return e, err
	}
	read, isKnown := stamps[e.ID]
	e.Projection, e.ReadVersion = &g.Projection, &read.Version
	if e.WriteVersion == nil {
		return x.attachDelayReason(e, Unknown, "The read model has version %d, and the write model cannot be queried.", read.Version), nil
	}
	letters, err := readdb.ListDeadLetters(ctx, x.pipeline.Read, readdb.DeadLetterFilter{Generation: g.ID, Aggregate: x.aggregate, Limit: 1})
	if err != nil {
		return e, err
	}
	flags, err := readdb.ReadAggregateFlags(ctx, x.pipeline.Read, g.Generation, x.aggregate)
	if err != nil {
		return e, err
	}
	latest, err := writedb.ReadLatestStamp(ctx, x.pipeline.Write, x.aggregate)
	if err != nil {
		return e, err
	}
	pending := backlog.CompareStamps(read, x.pending)
	missing := pending.Unapplied
	if len(missing) > 0 {
		e.Since = new(missing[0].OccurredAt.UTC())
	}
	versions := fmt.Sprintf("The write model has version %d and the read model version %d.", x.written.Version, read.Version)

	switch isUpToDate := read.Includes(x.written) && latest.Includes(read); {
	case len(letters) > 0:
		letter := letters[0]
		e.Verdict, e.Stage, e.DeadLetter, e.Since = Parked, new(Projector), &letter.ID, cmp.Or(e.Since, new(letter.ParkedAt.UTC()))
		e.Message = fmt.Sprintf("%s The projector could not apply one of its events, and holds back %s behind it: %s.",
			versions, FormatCount(letter.Waiting, "event"), letter.Error)
		if e.Fix = &ListDeadLetterFixes(letter)[0].Command; letter.Reason == readdb.Failed {
			e.Message += " Remove the cause and retry, or discard it to reload the object."
		}
	case flags.IsDrifted:
		e.Verdict, e.Stage, e.Fix = Drifted, new(ReadDB), new(drift.Fix)
		e.Message = versions + " The last verification found that it differs from the write model."
	case isUpToDate && flags.HasGap && latest.Version == read.Version:
		e.Verdict, e.Stage, e.Fix = Parked, new(Projector), new(gaps.Fix)
		e.Message = versions + " A later event is parked, and waits for an earlier one."
	case isUpToDate && !isKnown:
		e.Verdict, e.Message = NotFound, "No event has been written for it, and the read model does not have it. Check the id."
	case isUpToDate && flags.IsDeleted:
		e.Verdict, e.Deleted, e.Message = Fresh, true, fmt.Sprintf("It was deleted at version %d, and the read model has applied that.", read.Version)
	case isUpToDate:
		e.Verdict, e.Message = Fresh, fmt.Sprintf("It is up to date, at version %d.", read.Version)
	case !g.isComplete:
		e = x.attachDelayReason(e, Waiting, "%s", versions)
	case pending.HasConflict || !pending.HasNext:
		e.Verdict, e.Stage, e.Fix = Drifted, new(ReadDB), new("freshet verify --repair")
		e.Message = versions + " No event that is on its way will bring them together."
	default:
		e = x.explainInFlight(e, g, e.Type, versions)
	}
	return e, nil
}

// explainInFlight locates a change of aggregateType that occurred at e.Since. summary starts the message.
func (x *explainer) explainInFlight(e Explanation, g observedGeneration, aggregateType, summary string) Explanation {
	if x.findDelayReason(e) != nil {
		return x.attachDelayReason(e, Waiting, "%s", summary)
	}
	e.Verdict, e.Stage = Waiting, new(Connect)
	e.Message = summary + " The change is on its way. To wait for it, send its token with the query."
	if readdb.ComputeWatermarks(g.checkpoints)[aggregateType].After(*e.Since) {
		e.Stage, e.Message = new(Kafka), summary+" Later events have arrived without it. If it was lost, the monitor sends it again within seconds."
		if slices.ContainsFunc(x.status.Reasons, func(r Reason) bool { return r.Code == monitorDown.Code }) && x.status.StaleObjects == nil {
			e.Stage, e.Fix = new(Monitor), new(x.pipeline.startCommand.FormatForComponent(string(Monitor)))
		}
	}
	return e
}

// findDelayReason returns the first reason that delays the projection of e, or nil.
func (x *explainer) findDelayReason(e Explanation) *Reason {
	projection := *cmp.Or(e.Projection, new(""))
	if i := slices.IndexFunc(x.status.Reasons, func(r Reason) bool { return r.delaysProjection(projection) }); i >= 0 {
		return &x.status.Reasons[i]
	}
	return nil
}

// attachDelayReason sets e's status and message, and adds the first reason that delays events, if any.
func (x *explainer) attachDelayReason(e Explanation, status ObjectStatus, format string, args ...any) Explanation {
	e.Verdict, e.Message = status, fmt.Sprintf(format, args...)
	if r := x.findDelayReason(e); r != nil {
		e.Stage, e.Fix, e.Message = &r.Stage, &r.Fix, e.Message+" "+r.Message
	}
	return e
}
