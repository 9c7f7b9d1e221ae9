package connect_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"freshet.test/freshet/connect"
)

func ExampleNewConfig() {
	config, err := connect.NewConfig("desk", "postgres://owner@db.example:6432/support?sslmode=require")
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range []string{"name", "slot.name", "database.hostname", "database.sslmode", "database.user"} {
		fmt.Println(name, "=", config[name])
	}
	// Output:
	// name = desk-freshet-outbox
	// slot.name = desk_freshet_outbox
	// database.hostname = db.example
	// database.sslmode = require
	// database.user = freshet_debezium
}

func ExampleClient_Apply() {
	config, err := connect.NewConfig("desk", os.Getenv("FRESHET_WRITE_DB"))
	if err != nil {
		log.Fatal(err)
	}
	config["database.hostname"] = "primary.internal" // as the worker reaches it
	client, err := connect.NewClient(os.Getenv("FRESHET_CONNECT_URL"), "desk")
	if err != nil {
		log.Fatal(err)
	}
	if err := client.Apply(context.Background(), config); err != nil {
		log.Fatal(err)
	}
}
