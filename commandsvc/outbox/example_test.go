package outbox_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/test/testdb"
)

func ExampleAppend() {
	ctx := context.Background()
	db, err := testdb.CreatePool(ctx, "ticket")
	if err != nil {
		log.Fatal(err)
	}

	type renamed struct {
		Title string `json:"title"`
	}
	for _, title := range []string{"Printer", "Printer on fire"} {
		err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			// Change the ticket's own rows here, in the same transaction.
			tokens, err := outbox.Append(ctx, tx, outbox.Event{
				Aggregate: event.Aggregate{Type: "ticket", ID: "T-1"}, Type: "TicketRenamed", Data: renamed{title},
			})
			if err == nil {
				fmt.Println(tokens[0].ID, "is at version", tokens[0].Version)
			}
			return err
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	db.Close()
	// Output:
	// T-1 is at version 1
	// T-1 is at version 2
}
