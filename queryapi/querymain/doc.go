// Package querymain is the main function of a query API: settings, the read database, a running [fresh.Guard], logs,
// telemetry, probes and shutdown.
//
//	func main() { querymain.Run(querymain.Service{Projection: "tickets", Handler: newAPI}) }
//
// The program listens on FRESHET_LISTEN and reads FRESHET_READ_DB. It is ready once the projection has been built.
//
// It also serves the views of every SQL projection under /v1/views. [Serve] does the same inside another program.
//
// A service that has its own main function needs only [freshet.test/freshet/queryapi/fresh].
package querymain
