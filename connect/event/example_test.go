package event_test

import (
	"encoding/json"
	"fmt"
	"log"
	"time"

	"freshet.test/freshet/connect/event"
)

// A custom consumer skips heartbeat records and duplicates.
func ExampleEnvelope() {
	const closed = `{"eventId": "01990000-0000-7000-8000-000000000001", "aggregateId": "T-1", "version": 2,
		"occurredAt": "2030-01-31T12:00:00Z", "type": "TicketClosed", "schemaVersion": 1, "data": {"reason":"solved"}}`
	applied := map[string]event.Stamp{}
	for _, value := range []string{closed, `{"type": "freshet.Mark"}`, closed} {
		var e event.Envelope
		if err := json.Unmarshal([]byte(value), &e); err != nil {
			log.Fatal(err)
		}
		if !e.IsMark() && !applied[e.AggregateID].Includes(e.Stamp()) {
			fmt.Println(e.AggregateID, e.Type, string(e.Data))
			applied[e.AggregateID] = e.Stamp()
		}
	}
	// Output: T-1 TicketClosed {"reason":"solved"}
}

func ExampleParseToken() {
	text := event.Token{
		Type: "ticket", ID: "T-1",
		Version: 2, OccurredAt: time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC),
	}.String()
	token, err := event.ParseToken(text)
	fmt.Println(token.Type, token.ID, token.Version, err)
	// Output: ticket T-1 2 <nil>
}

func ExampleDeployment_Topic() {
	fmt.Println(event.Deployment("").Topic("ticket"))
	fmt.Println(event.Deployment("staging").Topic("ticket"))
	// Output:
	// outbox.event.ticket
	// staging.outbox.event.ticket
}
