package querymain

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"github.com/alecthomas/kong"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/internal/views"
	"freshet.test/freshet/service"
)

// Service describes a query API that reads one projection. Every query API also serves the SQL projections under /v1/views, and
// the zero Service serves only those.
type Service struct {
	// Description is the first paragraph of the help text.
	Description string
	// Projection is the name of the projection that it reads.
	Projection string
	// Handler returns the API, with its queries behind guard's middleware.
	Handler func(readDB *pgxpool.Pool, guard *fresh.Guard) http.Handler
	// Settings is optional. [Run] fills it before it calls Handler.
	Settings ExtraSettings
}

// ExtraSettings is a pointer to a struct whose tags declare settings, as those of [service.Settings] do.
type ExtraSettings interface {
	// CheckSettings returns an error that starts with the name of a setting that is invalid, or does not go with common.
	CheckSettings(common service.Settings) error
}

// Run serves until SIGINT or SIGTERM. It exits with status 1 on an error.
func Run(s Service) {
	command := &serveCommand{domain: s}
	if s.Settings != nil {
		command.Plugins = kong.Plugins{s.Settings}
	}
	service.Main(service.Info{Name: "queryapi", Description: s.Description, Listen: "127.0.0.1:8081"}, command)
}

type serveCommand struct {
	service.Settings
	kong.Plugins
	ReadDB service.Database `env:"FRESHET_READ_DB" required:"" help:"URL of the read database."`
	domain Service
}

func (c *serveCommand) Validate() error {
	if c.domain.Settings == nil {
		return c.Settings.Validate()
	}
	return errors.Join(c.Settings.Validate(), c.domain.Settings.CheckSettings(c.Settings))
}

func (c *serveCommand) Run(ctx context.Context) error {
	return Serve(ctx, c.Settings, c.ReadDB, c.domain)
}

// Serve is [Run] for a process that has its own main function. It returns once ctx is canceled. Policies must apply to readDB's
// role, so it must not be the projector's.
func Serve(ctx context.Context, settings service.Settings, readDB service.Database, s Service) error {
	template, err := readDB.Open(ctx)
	if err != nil {
		return err
	}
	template.Close() // only its configuration is used
	guard, pool, err := fresh.OpenWithPool(ctx, template.Config(), s.Projection)
	if err != nil {
		return err
	}
	defer pool.Close()

	// The guards stop with ctx, which ends the waits and streams that would otherwise block the shutdown.
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	checkReadiness := pool.Ping
	if s.Projection != "" || s.Handler != nil {
		running.Go(func() { guard.Run(ctx) })
		checkReadiness = guard.Ready
	}
	var ownHandler http.Handler
	if s.Handler != nil {
		ownHandler = s.Handler(pool, guard)
	}
	handler := views.NewHandler(ctx, pool, guard, ownHandler)
	running.Go(handler.TrackProjections)
	settings.IsScopeDeferred = views.IsViewRequest
	return settings.Serve(ctx, handler, checkReadiness)
}
