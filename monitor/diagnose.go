package monitor

import (
	"slices"
	"time"
)

const (
	// heartbeatTimeout is the watermark age from which a delay is diagnosed. Heartbeat records are written every second.
	heartbeatTimeout = 4 * time.Second
	// maxHealthyLag exceeds the records in flight in a projector that keeps up.
	maxHealthyLag    = 50_000
	walRetainedLimit = 1 << 30
	// recentFailureAge is the age up to which a projector's stored failure is current. A projector reports twice a second.
	recentFailureAge = 4 * time.Second
	// projectorStallTimeout exceeds the duration of the largest batch, and of a consumer group's rebalance.
	projectorStallTimeout = 15 * time.Second
)

// diagnosis collects reasons, causes first. It omits a reason that is only a symptom of an earlier one.
type diagnosis struct {
	observed observation
	status   Status
	window   time.Duration
	reasons  []Reason
	causes   []cause
	// lastDeliveryAt is when an event was last known to pass every stage, or the current time if that is unknown.
	lastDeliveryAt time.Time
}

func diagnosePipeline(o observation, s Status, window time.Duration) []Reason {
	d := &diagnosis{observed: o, status: s, window: window, reasons: []Reason{}, lastDeliveryAt: time.Now()}
	if watermark, isKnown := d.observed.getWatermark(); isKnown && watermark.Unix() > 0 {
		d.lastDeliveryAt = watermark
	}
	d.diagnoseRowSecurity()
	d.diagnoseDisks()
	d.diagnosePublications()
	d.diagnoseBlockers()
	d.diagnoseServers()
	d.diagnoseConnector()
	if o.read.err == nil && d.diagnoseSources() {
		d.diagnoseProjectors()
		d.diagnoseDelay()
		d.diagnoseSQLGenerations()
		d.diagnoseUnbuiltDefinitions()
		d.diagnoseReadModels()
		d.diagnoseAudit()
	}
	d.diagnoseAPIs()
	return d.reasons
}

func (d *diagnosis) addReason(r Reason) {
	if r = d.replaceSymptom(r); r.Fix == startStage {
		r.Fix = d.observed.startCommand.FormatForComponent(string(r.Stage))
	}
	r.Fix, r.Message = d.observed.directory.AddToCommands(r.Fix), d.observed.directory.AddToCommands(r.Message)
	// Several symptoms may have the same cause.
	if !slices.ContainsFunc(d.reasons, func(other Reason) bool { return other.Code == r.Code && other.Message == r.Message }) {
		d.reasons = append(d.reasons, r)
	}
}

// hasStoppingReason reports whether a reason keeps a serving generation from reading records.
func (d *diagnosis) hasStoppingReason() bool {
	return slices.ContainsFunc(d.reasons, func(r Reason) bool { return r.StopsEvents && (r.projection == "" || r.Code == definitionMissing.Code) })
}
