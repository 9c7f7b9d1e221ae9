// Package projection keeps PostgreSQL tables in step with a stream of events, exactly once in effect.
//
// A [Projection] says four things about each type of [Aggregate], and nothing about Kafka, offsets or retries:
// what state to keep, how each event changes that state ([On]), how to read today's state from the write model
// ([FromSQL]), and which rows and sums a state contributes to the read tables ([Row], [Rows], [Sum], [Sums]).
//
//	var Tickets = projection.Projection{
//		Name: "tickets", Version: 1, Schema: ticketsDDL,
//		Aggregates: []projection.Source{projection.Aggregate[Ticket]{
//			Type:     "ticket",
//			Snapshot: projection.FromSQL(`select id, team, title, open from tickets`, (*Ticket).restored),
//			Fold:     projection.Handlers(projection.On("TicketOpened", (*Ticket).opened), projection.On("TicketClosed", (*Ticket).closed)),
//			Tables:   projection.Tables(projection.Row("tickets", (*Ticket).row), projection.Sum("open_by_team", (*Ticket).open)),
//		}},
//	}
//
// Where an event, a snapshot's row or a table's row simply is the state, [Replace], [StateFromSQL] and [StateRow] need
// no function. [Delete] takes an aggregate out of every table.
//
// A projection may hold several aggregate types. Give each its own tables and join them in the query, without foreign
// keys: events of different aggregates arrive in any order.
//
// The engine folds a batch of events in memory, compares what each aggregate contributed before and after, and
// writes the difference. The same transaction holds the inbox, the aggregates' versions and the checkpoint.
// Duplicates are skipped, an event that comes early waits for the one before it, and one that cannot be applied
// becomes a dead letter that holds back its own aggregate only. The same functions rebuild, verify and repair the
// tables, so these cannot disagree with live events.
//
// Queries read views in the schema that has the projection's name, such as tickets.open_by_team.
//
// Package [freshet.test/freshet/projector/projection/projectiontest] tests projections, and
// [freshet.test/freshet/projector/projectormain] runs them.
package projection
