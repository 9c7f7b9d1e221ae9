package service

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

// Info describes a service to [Main].
type Info struct {
	// Name is the service's name in logs, traces and help.
	Name string
	// Description is the first paragraph of the help text.
	Description string
	// Listen is the default of FRESHET_LISTEN.
	Listen string
	// Garbage is the number of bytes that may be allocated between garbage collections. The default is 16 MiB.
	Garbage uint64
}

// Main reads settings into command as [Parse] does, and calls its Run(context.Context) error method,
// or that of the chosen subcommand. The context is canceled on SIGINT or SIGTERM. Main exits with status 1 if Run fails.
func Main(info Info, command any) {
	parsed := Parse(command, kong.Name(info.Name), kong.Description(info.Description), kong.Vars{"listen": info.Listen})
	err := Run(info, func(ctx context.Context) error {
		parsed.BindTo(ctx, (*context.Context)(nil))
		return parsed.Run()
	})
	if err != nil {
		slog.Error("stopped by an error", "error", err)
		os.Exit(1)
	}
}

// Run sets up logs and telemetry for the process, and calls work with a context that is canceled on SIGINT or SIGTERM.
func Run(info Info, work func(context.Context) error) error {
	setGCHeadroom(cmp.Or(info.Garbage, defaultGCHeadroom))
	if err := startLogging(info.Name); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	flush, err := startTelemetry(ctx, info.Name)
	if err != nil {
		return err
	}
	defer flush()
	return work(ctx)
}
