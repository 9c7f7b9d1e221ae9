package monitor

import (
	"time"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/monitor/audit"
)

// pipelineFixture describes a pipeline with one partition. Its zero value is healthy, apart from sentCount.
type pipelineFixture struct {
	watermarkAge, checkpointAge time.Duration
	unreadCount                 int64
	// These are the changes since the baseline.
	sentCount, heartbeatCount, insertedCount, spilledBytes int64
	hasNewSender, isConfirming                             bool
}

func (f pipelineFixture) buildObservation() observation {
	const checkpointOffset = 1_000_000
	buildAt := func(now time.Time, changes pipelineFixture) observation {
		slot := &writedb.Slot{Active: true, SenderPID: 100, ConfirmedLSN: "0/1", SpilledBytes: changes.spilledBytes, UnconfirmedBytes: 64 << 20}
		if changes.hasNewSender {
			slot.SenderPID++
		}
		if changes.isConfirming {
			slot.ConfirmedLSN = "0/2"
		}
		buildOffsets := func(aggregateType string, end int64) topic.Offsets {
			return topic.Offsets{AggregateType: aggregateType, ID: aggregateType, PartitionCount: 1, First: []int64{0}, End: []int64{end}}
		}
		return observation{
			startCommand: "freshet stack start",
			write:        writeDBState{polledAt: now, Server: writedb.Server{Now: now}, Outbox: writedb.Outbox{InsertedCount: changes.insertedCount}, slot: slot, types: []writedb.AggregateType{{Name: "order", Partitions: 1}}},
			connect:      connectState{Status: connect.Status{State: connect.Running}},
			kafka: kafkaState{
				polledAt: now, heartbeat: buildOffsets(kafkaadmin.HeartbeatType, changes.heartbeatCount),
				topics: []topic.Offsets{buildOffsets("order", checkpointOffset+f.unreadCount-f.sentCount+changes.sentCount)},
			},
			read: readDBState{
				now: now, polledAt: now, auditState: audit.State{RenewedAt: &now, Findings: &audit.Findings{MeasuredAt: now, StaleAfter: time.Hour}},
				generations: []observedGeneration{{
					Projection: "orders", Schema: "orders_g1", State: readdb.Serving, AggregateTypes: []string{"order"}, HeartbeatAt: &now, HasEngineTables: true,
					isComplete: true, freshAsOf: new(now.Add(-f.watermarkAge)),
					checkpoints: []readdb.Checkpoint{{
						AggregateType: "order", TopicID: "order", NextOffset: checkpointOffset, MovedAt: now.Add(-f.checkpointAge), Watermark: now.Add(-f.watermarkAge),
					}},
				}},
			},
		}
	}
	now := time.Now()
	o := buildAt(now, f)
	o.read.auditState.Findings.StaleAfter, o.baseline = DefaultStaleAfter, new(buildAt(now.Add(-progressInterval), pipelineFixture{}))
	return o
}

var (
	healthyFixture          = pipelineFixture{sentCount: 3, heartbeatCount: 3, insertedCount: 3, isConfirming: true}
	stalledConnectorFixture = pipelineFixture{watermarkAge: 30 * time.Second, checkpointAge: 30 * time.Second}
	stalledProjectorFixture = pipelineFixture{watermarkAge: 30 * time.Second, checkpointAge: 30 * time.Second, unreadCount: 30, sentCount: 3, isConfirming: true}
	replayingFixture        = pipelineFixture{watermarkAge: 30 * time.Second, checkpointAge: 30 * time.Second, heartbeatCount: 3, insertedCount: 3}
	spillingFixture         = pipelineFixture{watermarkAge: 30 * time.Second, checkpointAge: 30 * time.Second, spilledBytes: 64 << 20}
	reconnectingFixture     = pipelineFixture{
		watermarkAge: 30 * time.Second, checkpointAge: 30 * time.Second, heartbeatCount: 3, insertedCount: 3, spilledBytes: 64 << 20, hasNewSender: true,
	}
)
