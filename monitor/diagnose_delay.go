package monitor

import (
	"slices"
	"time"
)

// diagnoseDelay finds the stage that delays heartbeat records while no component reports a fault.
func (d *diagnosis) diagnoseDelay() {
	watermarkAge := d.observed.getWatermarkAge()
	if d.hasStoppingReason() || watermarkAge < heartbeatTimeout {
		return
	}
	progress, unread := d.observed.measureProgress(), FormatCount(d.observed.computeLag(), "record")
	// The lag fluctuates with every batch, so the stage is chosen by its share of the delay, which changes slowly.
	switch kafkaWait, stallDuration := d.observed.estimateKafkaWait(); {
	case stallDuration > projectorStallTimeout:
		d.addReason(projectorStalled.newReason(d.lastDeliveryAt, "A projector is running, but a partition has not been read for %s, and Kafka has %s unread. "+
			"The cause is unknown: no session blocks the projector, and it has stored no error. See its log and its /readyz.", FormatDuration(stallDuration.Seconds()), unread))
	case kafkaWait > watermarkAge/2:
		advice := "Add projectors if the lag does not fall."
		if !slices.ContainsFunc(d.observed.read.listServingGenerations(), func(g observedGeneration) bool { return !g.ReadsRows() }) {
			advice = "If the lag does not fall, `freshet projection plan FILE` shows which view is expensive to maintain."
		}
		d.addReason(projectorBehind.newReason(d.lastDeliveryAt, "Kafka has %s that the projectors have yet to read. %s", unread, advice))
	case d.observed.isSlotUndecodable(progress):
		d.addReason(slotLost.newReason(d.lastDeliveryAt, "The slot's WAL sender keeps exiting, and the publication is newer than the slot's position: PostgreSQL cannot "+
			"decode what was written without it. The monitor drops the slot, and the outbox is sent again."))
	case !progress.isSending && !progress.isDecoding && d.observed.read.now.Sub(d.getLastReadTime()) > heartbeatTimeout:
		d.addReason(connectorStalled.newReason(d.lastDeliveryAt, "The connector says that it is running, but nothing arrives from it. The cause is unknown. "+
			"If it has only just started, wait; otherwise see `freshet doctor` and the worker's log."))
	case watermarkAge <= d.window:
	case progress.isDecoding:
		d.addReason(connectorBehind.newReason(d.lastDeliveryAt, "The connector is waiting for PostgreSQL (process %d) to decode %d MiB of WAL, as it does for a large transaction. "+
			"Wait: a restart makes the decoding start again.", d.observed.write.slot.SenderPID, d.observed.write.slot.UnconfirmedBytes>>20))
	case d.observed.isReadingWithoutHeartbeats() && d.observed.hasStayedFresh(min(d.window, watermarkAge/2)):
		r := connectorBehind.newReason(d.lastDeliveryAt, "Events arrive in time, but the heartbeat records that the connector's heartbeat query writes do not.")
		r.Fix = "freshet doctor"
		d.addReason(r)
	default:
		d.addReason(connectorBehind.newReason(d.lastDeliveryAt, "Events arrive, but late. After a burst or an outage the pipeline catches up by itself."))
	}
}

// getLastReadTime returns when a serving generation last read a record.
func (d *diagnosis) getLastReadTime() (latest time.Time) {
	for _, g := range d.observed.read.listServingGenerations() {
		for _, c := range g.checkpoints {
			if c.MovedAt.After(latest) {
				latest = c.MovedAt
			}
		}
	}
	return latest
}

// findDelayCause returns the first reason that can keep a change from a read model.
func (d *diagnosis) findDelayCause() (reason Reason, found bool) {
	index := slices.IndexFunc(d.reasons, func(r Reason) bool {
		return r.delaysEvents() || slices.Contains([]Code{deadLetters.Code, gaps.Code, eventsLost.Code}, r.Code)
	})
	if index < 0 {
		return Reason{}, false
	}
	return d.reasons[index], true
}

// findDelayStage returns the stage of the first delay cause. Without one, events are being lost before or in Kafka.
func (d *diagnosis) findDelayStage() Stage {
	if reason, found := d.findDelayCause(); found {
		return reason.Stage
	}
	if d.observed.computeLag() > maxHealthyLag {
		return Projector
	}
	return Connect
}
