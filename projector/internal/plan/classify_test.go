package plan_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/topic"
	"freshet.test/freshet/projector/internal/plan"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newStamp(version int64) event.Stamp {
	return event.Stamp{Version: version, OccurredAt: epoch.Add(time.Duration(version) * time.Second)}
}

// newEvent returns an event whose id is its version.
func newEvent(version int64, edits ...func(*plan.Delivery)) *plan.Delivery {
	d := &plan.Delivery{Envelope: event.Envelope{EventID: event.ID{byte(version)}, Version: version, OccurredAt: newStamp(version).OccurredAt}}
	for _, edit := range edits {
		edit(d)
	}
	return d
}

func TestClassifyEvents(t *testing.T) {
	invalidate := func(d *plan.Delivery) { d.Err = errors.New("no handler") }
	reuseID := func(d *plan.Delivery) { d.Envelope.EventID = event.ID{3} }
	reissue := func(d *plan.Delivery) { d.Envelope.EventID[1], d.Envelope.OccurredAt = 1, epoch.Add(time.Hour) }
	type events = []*plan.Delivery
	type outcomes = []plan.Outcome
	for name, c := range map[string]struct {
		stored          plan.Stored // at version 2
		events          events
		isFirstRejected bool
		expected        outcomes
		expectedVersion int64
	}{
		"consecutive versions":      {events: events{newEvent(3), newEvent(4)}, expected: outcomes{plan.Applied, plan.Applied}, expectedVersion: 4},
		"old version":               {events: events{newEvent(1), newEvent(3)}, expected: outcomes{plan.Duplicate, plan.Applied}, expectedVersion: 3},
		"duplicate in the batch":    {events: events{newEvent(3), newEvent(3)}, expected: outcomes{plan.Applied, plan.Duplicate}, expectedVersion: 3},
		"same id, other version":    {events: events{newEvent(3), newEvent(4, reuseID)}, expected: outcomes{plan.Applied, plan.Duplicate}, expectedVersion: 3},
		"id in the inbox":           {stored: plan.Stored{Inbox: map[event.ID]bool{{3}: true}}, events: events{newEvent(3)}, expected: outcomes{plan.Duplicate}, expectedVersion: 2},
		"missing version":           {events: events{newEvent(3), newEvent(5)}, expected: outcomes{plan.Applied, plan.Gap}, expectedVersion: 3},
		"version reused by restore": {events: events{newEvent(2, reissue), newEvent(3)}, expected: outcomes{plan.Conflict, plan.Gap}, expectedVersion: 2},
		"parked conflict":           {stored: plan.Stored{HasConflict: true}, events: events{newEvent(3)}, expected: outcomes{plan.Gap}, expectedVersion: 2},
		"invalid event":             {events: events{newEvent(3, invalidate), newEvent(4)}, expected: outcomes{plan.Failed, plan.Gap}, expectedVersion: 2},
		"invalid duplicate":         {events: events{newEvent(2, invalidate)}, expected: outcomes{plan.Duplicate}, expectedVersion: 2},
		"rejected, then valid copy": {isFirstRejected: true, events: events{newEvent(3), newEvent(3)}, expected: outcomes{plan.Failed, plan.Applied}, expectedVersion: 3},
	} {
		t.Run(name, func(t *testing.T) {
			c.stored.Stamp = newStamp(2)
			rejections := map[*event.Envelope]error{}
			if c.isFirstRejected {
				rejections[&c.events[0].Envelope] = errors.New("the fold failed")
			}
			planned := plan.ClassifyEvents(c.events, c.stored, rejections)
			var actual outcomes
			for _, d := range planned.Decisions {
				actual = append(actual, d.Outcome)
			}
			require.Equal(t, c.expected, actual)
			require.Equal(t, newStamp(c.expectedVersion), planned.Stamp)
			require.Len(t, planned.Applied, int(c.expectedVersion-2))
			require.Equal(t, planned, plan.ClassifyEvents(c.events, c.stored, rejections), "the arguments were modified")
		})
	}
}

func TestGroupBatchSortsIntoLockOrder(t *testing.T) {
	locate := func(aggregateID string, partition int32, offset int64) func(*plan.Delivery) {
		return func(d *plan.Delivery) {
			d.Envelope.AggregateID, d.Record.AggregateType, d.Record.Partition, d.Record.Offset = aggregateID, "order", partition, offset
		}
	}
	b2, b1 := newEvent(2, locate("b", 1, 10)), newEvent(1, locate("b", 1, 12))
	a1 := newEvent(1, locate("a", 0, 5))
	heartbeat := newEvent(7, locate("", 1, 11), func(d *plan.Delivery) { d.Outcome = plan.Heartbeat })
	unparked := newEvent(2, locate("a", 0, 1), func(d *plan.Delivery) { d.Origin = plan.FromParkedGaps })

	require.Equal(t, plan.Batch{
		Checkpoints: []plan.CheckpointMove{
			{Partition: topic.Partition{AggregateType: "order"}, NextOffset: 6},
			{Partition: topic.Partition{AggregateType: "order", Number: 1}, NextOffset: 13, Watermark: &heartbeat.Envelope.OccurredAt},
		},
		Aggregates: []plan.AggregateEvents{
			{Aggregate: event.Aggregate{Type: "order", ID: "a"}, Events: []*plan.Delivery{a1, unparked}},
			{Aggregate: event.Aggregate{Type: "order", ID: "b"}, Events: []*plan.Delivery{b1, b2}},
		},
		NonEvents: []plan.Decision{{Delivery: heartbeat, Outcome: plan.Heartbeat}},
	}, plan.GroupBatch([]*plan.Delivery{b2, heartbeat, b1, a1, unparked}))
}
