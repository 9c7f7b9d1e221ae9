package commandmain

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/service"
	"freshet.test/freshet/service/migrate"
)

// Service describes a domain's command service.
type Service struct {
	// Description is the first paragraph of the help text.
	Description string
	// Tables holds the write model's migrations and grants.
	Tables migrate.Tables
	// AggregateTypes lists the aggregate types whose events the service appends.
	AggregateTypes []string
	// Handler returns the API. ctx is canceled only after the requests in flight at shutdown have completed, so workers
	// that serve them can run on it.
	Handler func(ctx context.Context, writeDB *pgxpool.Pool) http.Handler
}

// Run serves the API or applies the migrations, depending on the command line. It exits with status 1 on an error.
func Run(s Service) {
	service.Main(service.Info{Name: "commandsvc", Description: s.Description, Listen: "127.0.0.1:8080"}, &struct {
		Serve   serveCommand   `cmd:"" default:"withargs" help:"Serve the command API (the default)."`
		Migrate migrateCommand `cmd:"" help:"Create or update the write model's tables, and print the aggregate types."`
	}{serveCommand{domain: s}, migrateCommand{domain: s}})
}

type serveCommand struct {
	service.Settings
	WriteDB service.Database `env:"FRESHET_WRITE_DB" required:"" help:"URL of the write database."`
	domain  Service
}

func (c *serveCommand) Run(ctx context.Context) error {
	pool, err := c.WriteDB.Open(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	handlerCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	return c.Serve(ctx, c.domain.Handler(handlerCtx, pool), func(ctx context.Context) error { return postgres.CheckWritable(ctx, pool) })
}

type migrateCommand struct {
	WriteDB service.Database `env:"FRESHET_WRITE_DB" required:"" help:"URL of the write database, as its owner."`
	Name    event.Deployment `env:"FRESHET_NAME" help:"Prefix of the roles that are granted rights."`
	domain  Service
}

func (c *migrateCommand) Run(ctx context.Context) error {
	if err := migrate.Apply(ctx, string(c.WriteDB), c.domain.Tables.ForDeployment(string(c.Name))); err != nil {
		return err
	}
	fmt.Println(strings.Join(c.domain.AggregateTypes, "\n"))
	return nil
}
