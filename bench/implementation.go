package main

import (
	"context"
	"os"
	"os/exec"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/provision"
)

type implementationName string

const (
	freshetName implementationName = "freshet"
	tunedName   implementationName = "tuned"
	// eagerName is the tuned rival with Freshet's max.batch.size=1, which trades throughput for latency.
	eagerName     implementationName = "eager"
	textbookName  implementationName = "textbook"
	watermillName implementationName = "watermill"
)

// implementation is a pipeline under test. It serves the environment's command and query URLs, and keeps its read model
// in the schema orders.
type implementation interface {
	// startPipeline sets the implementation up in a reset environment, and starts it.
	startPipeline(ctx context.Context) error
	// stopPipeline stops the processes that the environment does not manage.
	stopPipeline()
	stopProjector() error
	startProjector(ctx context.Context) error
	listProcesses() map[stack.Component]int
}

// freshet runs the real services with their default settings.
type freshet struct{ env *environment }

func (f freshet) startPipeline(ctx context.Context) error {
	migrate := exec.CommandContext(ctx, f.env.getProgramPath(string(stack.Commandsvc)), "migrate")
	migrate.Env = append(os.Environ(), "FRESHET_WRITE_DB="+f.env.WriteDB)
	if err := runCommand(migrate); err != nil {
		return err
	}
	plan := provision.Plan{Aggregates: []string{orderevent.AggregateType}, Partitions: provision.DefaultPartitions}
	if _, err := provision.MigrateDeployment(ctx, f.env.GetServers(), plan); err != nil {
		return err
	}
	return f.env.startServices(ctx)
}

func (freshet) stopPipeline() {}

func (f freshet) stopProjector() error { return f.env.StopComponent(stack.Projector) }

func (f freshet) startProjector(ctx context.Context) error {
	return f.env.StartComponent(ctx, stack.Projector)
}

func (f freshet) listProcesses() map[stack.Component]int { return f.env.getPIDs(f.env.services) }
