package monitor

import (
	"math"
	"slices"
	"time"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
)

// progressInterval is the age of an observation's baseline. It spans several heartbeats, and PostgreSQL's delay in
// publishing statistics.
const progressInterval = 3 * time.Second

// connectorProgress is what has changed since the baseline.
type connectorProgress struct {
	// isSending is true if records have reached an event topic, as heartbeat records do every second.
	isSending bool
	// isConfirming is true if the slot's confirmed LSN has advanced.
	isConfirming bool
	// isDecoding is true if the connector is waiting for PostgreSQL to decode the WAL, as during a large transaction. A restart
	// would repeat the decoding.
	isDecoding bool
	// isReconnecting is true if the slot has not advanced and its WAL sender has exited.
	isReconnecting bool
}

// measureProgress returns the zero value without a baseline.
func (o observation) measureProgress() (p connectorProgress) {
	if o.baseline == nil {
		return p
	}
	for _, offsets := range o.kafka.topics {
		for partition := range offsets.PartitionCount {
			p.isSending = p.isSending || o.baseline.kafka.countAppendedRecords(offsets, partition) > 0
		}
	}
	slot, baselineSlot := o.write.slot, o.baseline.write.slot
	if slot == nil || baselineSlot == nil {
		return p
	}
	p.isConfirming = slot.ConfirmedLSN != baselineSlot.ConfirmedLSN
	hasSameSender := slot.Active && slot.SenderPID == baselineSlot.SenderPID
	p.isReconnecting = !hasSameSender && !p.isConfirming
	// The WAL sender's state needs pg_read_all_stats, and no counter changes while it replays a committed transaction. But the
	// connector still writes to its heartbeat topic then, and its heartbeat query still inserts outbox rows.
	isWaitingForSender := o.kafka.heartbeat.PartitionCount > 0 && o.baseline.kafka.countAppendedRecords(o.kafka.heartbeat, 0) > 0 &&
		o.write.InsertedCount > o.baseline.write.InsertedCount && !p.isConfirming
	canDeliver := o.connect.State == connect.Running && o.kafka.err == nil
	p.isDecoding = canDeliver && hasSameSender && !p.isSending && (slot.SpilledBytes > baselineSlot.SpilledBytes || isWaitingForSender)
	return p
}

// isSlotUndecodable reports whether the WAL sender fails as it does on WAL that was written without the publication.
// Debezium retries that indefinitely, and reports no error.
func (o observation) isSlotUndecodable(p connectorProgress) bool {
	return o.connect.State == connect.Running && o.kafka.err == nil && p.isReconnecting && !p.isSending && o.write.slot.PredatesPublication
}

// isReadingWithoutHeartbeats reports whether the projectors have read records since the baseline, but no heartbeat record.
func (o observation) isReadingWithoutHeartbeats() (hasRead bool) {
	if o.baseline == nil {
		return false
	}
	for _, g := range o.read.listServingGenerations() {
		for _, baselineGeneration := range o.baseline.read.listServingGenerations() {
			if baselineGeneration.ID != g.ID {
				continue
			}
			for _, checkpoint := range g.checkpoints {
				earlier := readdb.FindCheckpoint(baselineGeneration.checkpoints, checkpoint.AggregateType, checkpoint.Partition)
				if !checkpoint.Watermark.Equal(earlier.Watermark) {
					return false
				}
				hasRead = hasRead || checkpoint.NextOffset > earlier.NextOffset
			}
		}
	}
	return hasRead
}

// hasStayedFresh reports whether every serving generation was fresh within window both now and at the baseline. At the
// end of a backlog, it becomes fresh a moment before the heartbeat records that waited behind the backlog arrive.
func (o observation) hasStayedFresh(window time.Duration) bool {
	return !slices.ContainsFunc([]readDBState{o.baseline.read, o.read}, func(s readDBState) bool {
		return slices.ContainsFunc(s.listServingGenerations(), func(g observedGeneration) bool { return g.freshAsOf == nil || s.now.Sub(*g.freshAsOf) >= window })
	})
}

// countAppendedRecords returns how many records a partition of later has gained since s, or 0 if s does not have it.
func (s kafkaState) countAppendedRecords(later topic.Offsets, partition int) int64 {
	for _, offsets := range slices.Concat(s.topics, []topic.Offsets{s.heartbeat}) {
		if offsets.ID == later.ID && partition < offsets.PartitionCount {
			return later.End[partition] - offsets.End[partition]
		}
	}
	return 0
}

// estimateKafkaWait returns for how long the oldest unread record has been in Kafka: the unread records of its
// partition, divided by the rate at which they arrive. stallDuration is the longest time for which a partition has
// had unread records without being read.
func (o observation) estimateKafkaWait() (wait, stallDuration time.Duration) {
	for _, g := range o.read.listServingGenerations() {
		for _, offsets := range o.kafka.topics {
			if !slices.Contains(g.AggregateTypes, offsets.AggregateType) {
				continue
			}
			for partition := range offsets.PartitionCount {
				checkpoint := readdb.FindCheckpoint(g.checkpoints, offsets.AggregateType, int32(partition))
				unreadCount := checkpoint.CountUnread(offsets.ID, offsets.First[partition], offsets.End[partition])
				if unreadCount == 0 {
					continue
				}
				partitionWait := time.Duration(math.MaxInt64)
				if o.baseline != nil {
					if appendedCount := o.baseline.kafka.countAppendedRecords(offsets, partition); appendedCount > 0 {
						nanoseconds := float64(o.kafka.polledAt.Sub(o.baseline.kafka.polledAt)) * float64(unreadCount) / float64(appendedCount)
						partitionWait = time.Duration(min(nanoseconds, math.MaxInt64/2))
					}
				}
				if wait = max(wait, partitionWait); checkpoint.TopicID != "" {
					stallDuration = max(stallDuration, min(partitionWait, o.read.now.Sub(checkpoint.MovedAt)))
				}
			}
		}
	}
	return wait, stallDuration
}
