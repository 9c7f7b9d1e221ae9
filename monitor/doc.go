// Package monitor polls every stage of a pipeline, diagnoses faults, and remediates those that it can.
//
// The files follow the data:
//
//   - poll*.go query the servers, and return an observation (observation*.go). No other step of the status does I/O.
//   - diagnose*.go choose an observation's reasons from the kinds in reasons.go. status.go adds the measurements.
//   - remediate.go restarts the connector, drops its slot, and creates or grows topics.
//   - watcher.go runs these steps in loops, and serves the result through http_api.go, metrics.go and overview.go.
//   - explain*.go locate the pending change of one aggregate, captured transaction or source row.
//
// Package audit measures freshness, prunes the outbox and resends lost events. Package console is the web UI.
package monitor
