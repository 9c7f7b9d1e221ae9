// Package event defines Freshet's wire formats and resource names: the [Envelope] that is the value of every Kafka
// record, the [Stamp] that orders an event in its aggregate's history, the consistency [Token] that identifies an event
// to a reader, and the names of a [Deployment].
//
// It depends only on the standard library, so any consumer of Freshet's topics can import it.
package event
