package migrate_test

import (
	"context"
	"fmt"
	"log"
	"testing/fstest"

	"freshet.test/freshet/service/migrate"
	"freshet.test/freshet/test/testdb"
)

func ExampleApply() {
	ctx := context.Background()
	db, err := testdb.CreatePool(ctx)
	if err != nil {
		log.Fatal(err)
	}

	tables := migrate.Tables{
		Migrations:   fstest.MapFS{"0001_tickets.sql": {Data: []byte("-- +goose Up\ncreate table tickets (id text primary key);")}}, // or an embed.FS
		VersionTable: "desk_migrations",
		Grants:       migrate.Grants("tickets"),
	}
	if err := migrate.Apply(ctx, db.Config().ConnString(), tables); err != nil {
		log.Fatal(err)
	}

	var reads, writes bool
	err = db.QueryRow(ctx, `select has_table_privilege('freshet_projector', 'tickets', 'select'),
		has_table_privilege('freshet_projector', 'tickets', 'insert')`).Scan(&reads, &writes)
	fmt.Println("the projector reads:", reads, "writes:", writes, err)
	db.Close()
	// Output: the projector reads: true writes: false <nil>
}
