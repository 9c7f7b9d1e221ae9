package monitor

import (
	"maps"
	"slices"
	"time"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/monitor/audit"
)

// observation has the latest poll result of each stage. If a result's err is set, its other fields are zero, except for
// spaceErr, which reports that the server's disk is full.
type observation struct {
	write                       writeDBState
	connect                     connectState
	kafka                       kafkaState
	read                        readDBState
	apis                        []apiProbe
	writeEvidence, readEvidence evidence
	staleEstimate               staleEstimate
	// baseline is an observation from about progressInterval earlier, or nil.
	baseline     *observation
	startCommand provision.StartCommand
	directory    provision.StackDirectory
}

type writeDBState struct {
	err, spaceErr error
	writedb.Server
	writedb.Outbox
	polledAt    time.Time
	slot        *writedb.Slot
	types       []writedb.AggregateType
	definitions []observedDefinition
	// capturedCount is as InsertedCount, for freshet.captured_rows.
	capturedCount int64
}

type connectState struct {
	err error
	connect.Status
}

type kafkaState struct {
	err, spaceErr error
	polledAt      time.Time
	topics        []topic.Offsets
	heartbeat     topic.Offsets
}

type readDBState struct {
	err, spaceErr error
	now, polledAt time.Time
	generations   []observedGeneration
	parked        readdb.ParkedSummary
	jobs          []readdb.Job
	jobSummary    readdb.JobSummary
	auditState    audit.State
}

type observedGeneration struct {
	readdb.Generation
	checkpoints []readdb.Checkpoint
	// isComplete is false if the generation lacks events that were pruned from the outbox.
	isComplete bool
	freshAsOf  *time.Time
	// rows is the zero value for a Go projection.
	rows readdb.RowsState
}

// listAggregateTypes returns the sorted names of the aggregate types in either database.
func (o observation) listAggregateTypes() []string {
	types := map[string]bool{}
	for _, t := range o.write.types {
		types[t.Name] = true
	}
	for _, g := range o.read.generations {
		for _, name := range g.AggregateTypes {
			types[name] = true
		}
	}
	return slices.Sorted(maps.Keys(types))
}

// lacksHeartbeatTopic is false before the first migration, which creates the topic.
func (s kafkaState) lacksHeartbeatTopic() bool {
	return len(s.topics) > 0 && s.heartbeat.AggregateType == kafkaadmin.HeartbeatType && s.heartbeat.PartitionCount == 0
}

func (s readDBState) listServingGenerations() []observedGeneration {
	return slices.DeleteFunc(slices.Clone(s.generations), func(g observedGeneration) bool { return g.State != readdb.Serving })
}

// hasLiveAuditor reports whether an auditor holds the lease.
func (s readDBState) hasLiveAuditor() bool {
	return s.auditState.RenewedAt != nil && s.now.Sub(*s.auditState.RenewedAt) < readdb.AuditLeaseDuration+time.Second
}

// getWatermark returns the earliest watermark of the serving generations.
func (o observation) getWatermark() (earliest time.Time, isKnown bool) {
	for _, g := range o.read.listServingGenerations() {
		for _, watermark := range readdb.ComputeWatermarks(g.checkpoints) {
			if watermark.Unix() == 0 {
				watermark = g.CreatedAt // no heartbeat record has reached the new generation yet
			}
			if !isKnown || watermark.Before(earliest) {
				earliest, isKnown = watermark, true
			}
		}
	}
	return earliest, isKnown
}

// getWatermarkAge returns the watermark's age when the checkpoints were read, or 0 if it is unknown.
func (o observation) getWatermarkAge() time.Duration {
	watermark, isKnown := o.getWatermark()
	if !isKnown || o.write.err != nil {
		return 0
	}
	return o.write.Now.Sub(watermark) - o.write.polledAt.Sub(o.read.polledAt)
}

// computeLag counts the records that the serving generations have not read.
func (o observation) computeLag() (recordCount int64) {
	for _, g := range o.read.listServingGenerations() {
		recordCount += g.ComputeLag(g.checkpoints, o.kafka.topics)
	}
	return recordCount
}
