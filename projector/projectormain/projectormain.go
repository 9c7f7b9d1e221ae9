package projectormain

import (
	"context"
	"os"

	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/projector/projection/kafka"
	"freshet.test/freshet/service"
)

// Garbage is the [service.Info].Garbage of a process that runs a projector.
const Garbage = 64 << 20

// Run projects until SIGINT or SIGTERM. It exits with status 1 on an error in the settings or the projections.
func Run(projections ...projection.Projection) {
	service.Main(service.Info{
		Name: "projector", Listen: "127.0.0.1:8084", Garbage: Garbage,
		Description: "Projects events into the read database. FRESHET_KAFKA_* holds librdkafka's settings, such as FRESHET_KAFKA_BOOTSTRAP_SERVERS.",
	}, &serveCmd{projections: projections})
}

// Config names a projector's databases and deployment. Kafka's settings come from FRESHET_KAFKA_*.
type Config struct {
	ReadDB  service.Database `env:"FRESHET_READ_DB" required:"" help:"URL of the read database."`
	WriteDB service.Database `env:"FRESHET_WRITE_DB" required:"" help:"URL of the write database, for rebuilds, verification and, while no monitor runs, the audit."`
	Name    event.Deployment `env:"FRESHET_NAME" help:"Prefix of the topics and consumer groups."`
}

type serveCmd struct {
	service.Settings
	Config

	projections []projection.Projection
}

func (*serveCmd) Validate() error { return kafka.CheckSettings(service.KafkaSettings(os.Environ())) }

func (c *serveCmd) Run(ctx context.Context) error {
	return Serve(ctx, c.Settings, c.Config, c.projections...)
}

// Serve is [Run] for a process that has its own main function. It returns once ctx is canceled.
func Serve(ctx context.Context, settings service.Settings, c Config, projections ...projection.Projection) error {
	readDB, err := c.ReadDB.OpenWithFixedSettings(ctx)
	if err != nil {
		return err
	}
	defer readDB.Close()
	writeDB, err := c.WriteDB.OpenWithFixedSettings(ctx)
	if err != nil {
		return err
	}
	defer writeDB.Close()
	config := kafka.Config{ReadDB: readDB, WriteDB: writeDB, Settings: service.KafkaSettings(os.Environ()), Deployment: c.Name}
	projector, err := kafka.New(config, projections...)
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return projector.Run(ctx) })
	group.Go(func() error { return settings.Serve(ctx, nil, projector.Ready) })
	return group.Wait()
}
