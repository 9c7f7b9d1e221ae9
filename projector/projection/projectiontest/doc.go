// Package projectiontest tests a projection on a real PostgreSQL, with the real engine and no broker: given events,
// expect rows.
//
//	func TestMain(m *testing.M) { projectiontest.Main(m) }
//
//	func TestClosing(t *testing.T) {
//		m := projectiontest.EventsOnly(t, Tickets)
//		m.Given("ticket", "T-1", "TicketOpened", TicketOpened{Title: "Printer"})
//		m.Given("ticket", "T-1", "TicketClosed", nil)
//		m.Expect(`select id, title, open from tickets.tickets`, "T-1 | Printer | false")
//	}
//
// The first test starts a server in a temporary directory, as "freshet up" would: the machine's PostgreSQL 15 or later,
// or else one that micromamba installs. Each [Model] has databases of its own, so tests may run in parallel.
//
// # Checks that come with every Expect
//
// The events go to several copies of the projection, whose tables must all agree:
//
//   - one at a time, in order. Queries read this copy;
//   - all in one batch, and then again;
//   - last first and each twice, as aggregates may overtake each other in Kafka. A foreign key or a unique index
//     between aggregates of one type, which the engine cannot always refuse at its start, fails here.
//
// After each event the state must also come back from storage as it went in.
//
// # Snapshot against replay
//
// A model from [New] has a write side too. Create its tables with [Model.Migrate] or [Model.Exec], and run your own
// commands on [Model.WriteDB]. Each Expect then also builds a copy from the projection's Snapshot, which must have the
// same rows as the events gave, both at once and after the next events. That finds a command that changes a row and
// appends no event, and a Snapshot that forgets part of the state.
//
// Rows that are older than their first event need a [Model.Backfill], as they do in production.
package projectiontest
