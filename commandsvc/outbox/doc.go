// Package outbox appends events to Freshet's outbox, inside the transaction that changes the write model. If that
// transaction commits, Debezium publishes the events to Kafka; if it rolls back, they are discarded.
//
//	tokens, err := outbox.Append(ctx, tx, outbox.Event{
//		Aggregate: event.Aggregate{Type: "ticket", ID: id},
//		Type:      "TicketClosed",
//		Data:      TicketClosed{Reason: reason},
//	})
//
// [Append] numbers each aggregate's events 1, 2, 3 from its own table, so the caller's tables need no version column.
// Call it after changing the aggregate's rows: their locks then determine the order of the events.
//
// [AppendSQL] takes a transaction of database/sql. Other languages call the SQL function freshet.append_event.
//
// Register each aggregate type once, with "freshet migrate --aggregate TYPE". That creates its topic.
package outbox
