// Command freshet runs, sets up and inspects a Freshet pipeline.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"

	"github.com/alecthomas/kong"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/service"
)

// CLI is the command line. A command's Run may take a context.Context and *Globals.
type CLI struct {
	Globals

	Init        initCmd        `cmd:"" help:"Create a small working project for your own domain."`
	Up          upCmd          `cmd:"" help:"Start the whole pipeline on this machine."`
	Down        downCmd        `cmd:"" help:"Stop the native stack, and keep its data."`
	Stack       stackCmd       `cmd:"" help:"Stop, start or kill one component of the native stack."`
	Load        loadCmd        `cmd:"" help:"Send orders from a file, or generated ones. Safe to repeat. FRESHET_BEARER_TOKEN holds the token for APIs that ask for one."`
	Migrate     migrateCmd     `cmd:"" help:"Set up Freshet's tables, topics and connector. Safe to repeat."`
	Doctor      doctorCmd      `cmd:"" help:"Check how the servers are set up, and name each fix. Exits 1 on a failure."`
	Connector   connectorCmd   `cmd:"" help:"Manage the Debezium connector through Kafka Connect."`
	RowSecurity rowSecurityCmd `cmd:"" help:"Manage row-level security on Freshet's own tables."`

	Serve      serveCmd      `cmd:"" set:"listen=127.0.0.1:8081" help:"Run the projector, the query API and the monitor in one process, for SQL projections."`
	Monitor    monitorCmd    `cmd:"" help:"Audit the pipeline, repair it, and serve its console, status and metrics."`
	Status     statusCmd     `cmd:"" help:"Report the read model's freshness and consistency. Exits 1 unless the state is ok."`
	Explain    explainCmd    `cmd:"" help:"Report where one object's change is waiting, since when, and what to do."`
	Terminate  terminateCmd  `cmd:"" help:"Terminate a database session that blocks the pipeline, which rolls back its transaction."`
	DLQ        dlqCmd        `cmd:"" name:"dlq" help:"List, show, retry or discard dead letters."`
	Rebuild    rebuildCmd    `cmd:"" help:"Build a new generation of a projection beside the serving one, and cut over to it."`
	Verify     verifyCmd     `cmd:"" help:"Compare the read model with the write model. Exits 1 while they differ."`
	Projection projectionCmd `cmd:"" help:"Plan, apply, list or drop projections."`

	Proxy   proxyCmd   `cmd:"" hidden:"" help:"Forward HTTP requests, and reject those of web pages on other sites. The stacks run it in front of Jaeger and Prometheus."`
	Version versionCmd `cmd:"" help:"Print the version."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	if args := os.Args[1:]; len(args) == 0 || args[0] == "help" {
		os.Args = slices.Concat(os.Args[:1], args[min(1, len(args)):], []string{"--help"})
	}
	var cli CLI
	command := service.Parse(&cli,
		kong.Name("freshet"),
		kong.Description("Keeps a PostgreSQL read model synchronized with a PostgreSQL write model.\n\n"+
			"Commands use the servers named by FRESHET_WRITE_DB, FRESHET_READ_DB, FRESHET_KAFKA_* and FRESHET_CONNECT_URL. "+
			"With none of those set, they use the native stack in --dir."),
		kong.Vars{"partitions": strconv.Itoa(provision.DefaultPartitions), "staleAfter": monitor.DefaultStaleAfter.String(), "dir": stack.GetDefaultDirectory(), "listen": "127.0.0.1:8082"},
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
	)
	cli.requiredVariables, _ = cli.listRequiredVariables(command)
	err := command.Run(&cli.Globals)
	if err != nil && ctx.Err() != nil && !errors.Is(err, stack.ErrSlotNotDropped) {
		err = errors.New("interrupted")
	} else if err != nil && !hasExternalServers() {
		err = errors.New(stack.GetDirectoryFlag(cli.Dir).AddToCommands(err.Error()))
	}
	command.FatalIfErrorf(err)
}
