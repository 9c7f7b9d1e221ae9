// Package topic describes Kafka topics without a Kafka client, which needs cgo.
package topic

// Metadata describes the topic of an aggregate type. A topic that does not exist has no partitions.
type Metadata struct {
	AggregateType string
	// ID distinguishes a topic from an earlier one of the same name.
	ID             string
	PartitionCount int
}

// Offsets has the offset range of each partition of a topic: First is inclusive, and End exclusive.
type Offsets struct {
	Metadata
	First, End []int64
}

// Partition identifies one partition of an aggregate type's topic.
type Partition struct {
	AggregateType string
	Number        int32
}
