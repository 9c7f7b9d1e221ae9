package monitor

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/internal/writedb"
)

const (
	remediationTimeout = 15 * time.Second
	// minRemediationInterval limits the repetition of a remediation that has no effect.
	minRemediationInterval = 10 * time.Second
	// topicGracePeriod gives an operator who deletes a topic time to create it again.
	topicGracePeriod = 5 * time.Second
	// stallGracePeriod is how long a connector may be RUNNING without progress, as after its topic or database was replaced.
	stallGracePeriod = 20 * time.Second
	// maxGraceDoublings bounds the backoff of ineffective restarts, which lets work without visible progress finish.
	maxGraceDoublings = 6
	// crashLoopPollCount exceeds the number of polls during one restart of the connector.
	crashLoopPollCount = 8
)

// remediation is a kind of automatic repair, and a value of the metric attribute freshet.healing.
type remediation string

const (
	resend                  remediation = "resend"
	dropSlot                remediation = "drop-slot"
	dropLaggingSlot         remediation = "drop-lagging-slot"
	createTopic             remediation = "create-topic"
	growTopic               remediation = "grow-topic"
	registerNewPartitions   remediation = "mark-new-partitions"
	restartConnector        remediation = "restart-connector"
	restartStalledConnector remediation = "restart-stalled-connector"
)

var allRemediations = []remediation{resend, dropSlot, dropLaggingSlot, createTopic, growTopic, registerNewPartitions, restartConnector, restartStalledConnector}

// remediator repairs the connector, its slot and the topics. The auditor and the projectors repair the data.
type remediator struct {
	pipeline        *Pipeline
	meters          *meters
	maxSlotLagBytes int64

	// dueTimes has the earliest time of the next attempt, by remediation and subject. Each poll copies the faults that persist
	// to nextDueTimes, so a fault that clears starts a new grace period.
	dueTimes, nextDueTimes map[string]time.Time
	// stalledRestartCount counts the restarts since the connector last sent a record.
	stalledRestartCount int
	// undecodablePollCount counts the polls, since the slot last advanced, at which it seemed undecodable. They need not be
	// consecutive: a WAL sender may read for a while before it fails.
	undecodablePollCount int
}

func (r *remediator) remediateIfLeader(ctx context.Context, o observation, isLeader bool) {
	r.nextDueTimes = map[string]time.Time{}
	if isLeader {
		r.remediateFaults(ctx, o)
	}
	r.dueTimes = r.nextDueTimes
}

func (r *remediator) remediateFaults(ctx context.Context, o observation) {
	if o.write.err != nil {
		return
	}
	progress := o.measureProgress()
	r.remediateSlot(ctx, o, progress)
	if o.kafka.err != nil {
		return
	}
	if o.kafka.lacksHeartbeatTopic() {
		r.applyWhenDue(ctx, createTopic, "heartbeat", topicGracePeriod, func(ctx context.Context) error { return r.createTopics(ctx, o) })
	}
	for _, registered := range o.write.types {
		i := slices.IndexFunc(o.kafka.topics, func(e topic.Offsets) bool { return e.AggregateType == registered.Name })
		if i < 0 {
			continue
		}
		switch actual := (writedb.AggregateType{Name: registered.Name, Partitions: o.kafka.topics[i].PartitionCount}); {
		case actual.Partitions == 0:
			r.applyWhenDue(ctx, createTopic, registered.Name, topicGracePeriod, func(ctx context.Context) error { return r.createTopics(ctx, o) })
		case actual.Partitions < registered.Partitions: // a heartbeat record for a missing partition would block the connector indefinitely
			r.applyWhenDue(ctx, growTopic, registered.Name, time.Second, func(ctx context.Context) error { return r.pipeline.Kafka.AddPartitions(ctx, registered) })
		case actual.Partitions > registered.Partitions:
			r.applyWhenDue(ctx, registerNewPartitions, registered.Name, 0, func(ctx context.Context) error { return writedb.SetPartitionCount(ctx, r.pipeline.Write, actual) })
		}
	}

	if progress.isSending {
		r.stalledRestartCount = 0
	}
	if o.connect.State == connect.Failed {
		r.applyWhenDue(ctx, restartConnector, "", 0, r.pipeline.Connector.Restart)
	} else if o.needsRestart(progress) {
		r.applyWhenDue(ctx, restartStalledConnector, "", stallGracePeriod<<min(r.stalledRestartCount, maxGraceDoublings), func(ctx context.Context) error {
			r.stalledRestartCount++
			return r.pipeline.Connector.Restart(ctx)
		})
	}
}

// needsRestart reports whether a running connector is stalled without a known cause. That may hold with no slot here:
// after a failover the connector may still be reading the old server. Without an aggregate type it has nothing to send.
func (o observation) needsRestart(progress connectorProgress) bool {
	return o.connect.State == connect.Running && len(o.write.types) > 0 && !progress.isSending && !progress.isDecoding && !o.writeEvidence.hasCause()
}

// isSlotLagging reports whether the slot has more than maxLagBytes of WAL that the connector is not working on.
func (o observation) isSlotLagging(progress connectorProgress, maxLagBytes int64) bool {
	return o.write.slot.UnconfirmedBytes > maxLagBytes && !progress.isSending && !progress.isConfirming && !progress.isDecoding
}

// remediateSlot drops a slot that is unusable or would fill the disk. No event is lost: the connector creates a new slot and
// resends the outbox.
func (r *remediator) remediateSlot(ctx context.Context, o observation, progress connectorProgress) {
	slot := o.write.slot
	if slot == nil || progress.isConfirming || progress.isSending {
		r.undecodablePollCount = 0
	} else if o.isSlotUndecodable(progress) {
		r.undecodablePollCount++
	}
	if slot == nil {
		return
	}
	dropAndRestart := func(drop func(context.Context, postgres.DB, string) error) func(context.Context) error {
		return func(ctx context.Context) error {
			if o.connect.State == connect.Paused && slot.Active {
				_ = r.pipeline.Connector.Restart(ctx) // a paused task holds the slot until then; if this fails, the drop reports it
			}
			err := drop(ctx, r.pipeline.Write, r.pipeline.Name.Slot())
			if r.undecodablePollCount = 0; err == nil && o.connect.State == connect.Running {
				_ = r.pipeline.Connector.Restart(ctx) // it may not detect the drop; if this fails, it is restarted as stalled
			}
			return err
		}
	}
	switch {
	case slot.Lost:
		r.applyWhenDue(ctx, dropSlot, "", 0, dropAndRestart(writedb.DropLostSlot))
	case r.undecodablePollCount >= crashLoopPollCount && !o.writeEvidence.hasCause():
		r.applyWhenDue(ctx, dropSlot, "", 0, dropAndRestart(writedb.DropConnectorSlot))
	case o.isSlotLagging(progress, r.maxSlotLagBytes):
		r.applyWhenDue(ctx, dropLaggingSlot, "", stallGracePeriod, dropAndRestart(writedb.DropConnectorSlot))
	}
}

func (r *remediator) createTopics(ctx context.Context, o observation) error {
	_, err := r.pipeline.Kafka.CreateTopics(ctx, o.write.types)
	return err
}

// applyWhenDue calls action once a fault has lasted for gracePeriod.
func (r *remediator) applyWhenDue(ctx context.Context, kind remediation, subject string, gracePeriod time.Duration, action func(context.Context) error) {
	key := string(kind) + " " + subject
	due, isKnown := r.dueTimes[key]
	if !isKnown {
		due = time.Now().Add(gracePeriod)
	}
	if r.nextDueTimes[key] = due; time.Now().Before(due) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, remediationTimeout)
	defer cancel()
	if err := action(ctx); err != nil {
		slog.Error("remediation failed", "healing", kind, "subject", subject, "error", err)
	} else {
		slog.Warn("remediation succeeded", "healing", kind, "subject", subject)
		r.meters.countRemediations(ctx, kind, 1)
	}
	r.nextDueTimes[key] = time.Now().Add(max(minRemediationInterval, 3*gracePeriod))
}
