package commandmain_test

import (
	"context"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/commandsvc/commandmain"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/migrate"
)

func ExampleRun() {
	commandmain.Run(commandmain.Service{
		Tables:         migrate.Tables{Migrations: os.DirFS("migrations"), VersionTable: "desk_migrations", Grants: migrate.Grants("tickets")},
		AggregateTypes: []string{"ticket"},
		Handler: func(context.Context, *pgxpool.Pool) http.Handler {
			return api.New("Help desk commands") // and api.Register for each command
		},
	})
}
