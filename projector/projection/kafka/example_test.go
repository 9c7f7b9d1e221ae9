package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/projector/projection/kafka"
)

var (
	readDB, writeDB *pgxpool.Pool         // your program's pools
	tickets         projection.Projection // your projection
	settings        = map[string]string{"bootstrap.servers": "127.0.0.1:9092"}
)

func ExampleProjector_Run() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	projector, err := kafka.New(kafka.Config{ReadDB: readDB, WriteDB: writeDB, Settings: settings}, tickets)
	if err == nil {
		err = projector.Run(ctx)
	}
	if err != nil {
		log.Print(err)
	}
}

// New reports all errors at once.
func ExampleNew() {
	_, err := kafka.New(kafka.Config{}, projection.Projection{Name: "tickets"})
	fmt.Println(errors.Is(err, projection.ErrDefinition))
	fmt.Println(err)
	// Output:
	// true
	// FRESHET_KAFKA_BOOTSTRAP_SERVERS is not set
	// both ReadDB and WriteDB are required
	// projection tickets: the projection cannot run as it is defined: its Version must be 1 or more
	// it has no Aggregates
}
