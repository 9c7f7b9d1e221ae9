// Package capture is the write database's side of SQL projections. It stores their definitions, installs the triggers that
// write row images to freshet.captured_rows, detects the changes that no trigger sees, and parses the records.
//
// The logic is in the functions of sql/outbox/0003_capture.sql, so that psql can run an installation too.
package capture
