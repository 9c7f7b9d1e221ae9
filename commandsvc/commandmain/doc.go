// Package commandmain is the main function of a command service: settings, the write database, logs, telemetry,
// probes and shutdown.
//
//	func main() {
//		commandmain.Run(commandmain.Service{Tables: desk.Tables, AggregateTypes: []string{"ticket"}, Handler: newAPI})
//	}
//
// The program listens on FRESHET_LISTEN and writes to FRESHET_WRITE_DB. With the argument migrate it applies the
// migrations instead and prints the aggregate types, which "freshet up" reads.
//
// A service that has its own main function needs only [freshet.test/freshet/commandsvc/outbox].
package commandmain
