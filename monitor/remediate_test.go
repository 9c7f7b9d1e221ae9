package monitor

import (
	"context"
	"testing"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/postgres"
)

func TestRemediationSkipsConnectorThatMakesProgress(t *testing.T) {
	pauseConnector := func(o *observation) { o.connect.State = connect.Paused }
	for _, c := range []struct {
		name                          string
		fixture                       pipelineFixture
		modify                        func(*observation)
		expectsRestart, expectsToDrop bool
	}{
		{"healthy", healthyFixture, nil, false, false},
		{"large transaction being read", spillingFixture, nil, false, false},
		{"large transaction being replayed", replayingFixture, nil, false, false},
		{"stalled", stalledConnectorFixture, nil, true, true},
		{"reconnecting", reconnectingFixture, nil, true, true},
		{"no aggregate type", stalledConnectorFixture, func(o *observation) { o.write.types = nil }, false, true},
		{"paused", spillingFixture, pauseConnector, false, true},
		{"blocked by a session", stalledConnectorFixture, func(o *observation) { o.writeEvidence.blockers = make([]postgres.Blocker, 1) }, false, true},
		{"only the monitor cannot reach Connect and Kafka", healthyFixture, func(o *observation) {
			o.connect, o.kafka = connectState{err: context.DeadlineExceeded}, kafkaState{err: context.DeadlineExceeded}
		}, false, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			o := c.fixture.buildObservation()
			if c.modify != nil {
				c.modify(&o)
			}
			progress, lagBytes := o.measureProgress(), o.write.slot.UnconfirmedBytes
			if restarts, drops := o.needsRestart(progress), o.isSlotLagging(progress, lagBytes-1); restarts != c.expectsRestart || drops != c.expectsToDrop {
				t.Errorf("restart: %t, drop the slot: %t; progress: %+v", restarts, drops, progress)
			}
			if o.isSlotLagging(progress, lagBytes) {
				t.Error("a slot within the limit is dropped")
			}
		})
	}
}
