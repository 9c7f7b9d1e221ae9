package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/topic"
)

// Batch is the part of a plan that does not depend on stored state. Checkpoints and Aggregates are in lock order.
type Batch struct {
	Checkpoints []CheckpointMove
	Aggregates  []AggregateEvents
	// NonEvents has the heartbeat, foreign and unreadable records.
	NonEvents []Decision
}

// CheckpointMove is where a batch leaves one partition.
type CheckpointMove struct {
	Partition  topic.Partition
	NextOffset int64
	// Watermark is the time of the partition's last heartbeat record in the batch, or nil.
	Watermark *time.Time
}

// AggregateEvents is a batch's events of one aggregate, in version order.
type AggregateEvents struct {
	Aggregate event.Aggregate
	Events    []*Delivery
}

// GroupBatch groups deliveries, which are in offset order within each partition.
func GroupBatch(deliveries []*Delivery) (b Batch) {
	b.Checkpoints = listCheckpointMoves(deliveries)
	indexes := map[event.Aggregate]int{}
	for _, d := range deliveries {
		if d.Outcome != "" {
			b.NonEvents = append(b.NonEvents, Decision{d, d.Outcome, d.Err})
			continue
		}
		aggregate := event.Aggregate{Type: d.Record.AggregateType, ID: d.Envelope.AggregateID}
		i, isKnown := indexes[aggregate]
		if !isKnown {
			i, indexes[aggregate] = len(b.Aggregates), len(b.Aggregates)
			b.Aggregates = append(b.Aggregates, AggregateEvents{Aggregate: aggregate})
		}
		b.Aggregates[i].Events = append(b.Aggregates[i].Events, d)
	}
	slices.SortFunc(b.Aggregates, func(x, y AggregateEvents) int {
		return cmp.Or(strings.Compare(x.Aggregate.Type, y.Aggregate.Type), strings.Compare(x.Aggregate.ID, y.Aggregate.ID))
	})
	for _, a := range b.Aggregates {
		slices.SortStableFunc(a.Events, func(x, y *Delivery) int { return cmp.Compare(x.Envelope.Version, y.Envelope.Version) })
	}
	return b
}

func listCheckpointMoves(deliveries []*Delivery) []CheckpointMove {
	moves := map[topic.Partition]CheckpointMove{}
	for _, d := range deliveries {
		if d.Origin == FromKafka {
			partition := d.Record.GetPartition()
			move := CheckpointMove{partition, d.Record.Offset + 1, moves[partition].Watermark}
			if d.Outcome == Heartbeat {
				move.Watermark = &d.Envelope.OccurredAt
			}
			moves[partition] = move
		}
	}
	return slices.SortedFunc(maps.Values(moves), func(x, y CheckpointMove) int {
		return cmp.Or(strings.Compare(x.Partition.AggregateType, y.Partition.AggregateType), cmp.Compare(x.Partition.Number, y.Partition.Number))
	})
}
