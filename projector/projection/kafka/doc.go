// Package kafka runs projections on the topics that Debezium writes.
//
//	projector, err := kafka.New(kafka.Config{ReadDB: readDB, WriteDB: writeDB, Settings: settings}, Tickets)
//	...
//	err = projector.Run(ctx)
//
// Any number of processes may run the same projections; they share the partitions as one consumer group for each
// generation. The read database's checkpoints decide where reading starts. Offsets are committed to Kafka afterwards,
// only so that the usual tools show the lag.
//
// A projector also builds a projection that is new or has a new version, and does the jobs that the freshet command
// asks for through the read database. While no monitor runs, one projector audits in its place: it advances freshness,
// prunes the outbox and resends lost events.
//
// Package [freshet.test/freshet/projector/projectormain] wraps all this in a main function.
package kafka
