// Package projectormain is the main function of a projector: settings, both databases, Kafka, logs, telemetry, probes
// and shutdown.
//
//	func main() { projectormain.Run(Tickets) }
//
// The program reads FRESHET_READ_DB, FRESHET_WRITE_DB, FRESHET_KAFKA_* and FRESHET_NAME; its --help lists the rest.
// It is ready once every projection serves. To run projections inside a program of your own, use
// [freshet.test/freshet/projector/projection/kafka].
package projectormain
