package main

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/monitor/console"
	"freshet.test/freshet/service"
)

func (g *Globals) openPipeline(ctx context.Context) (*monitor.Pipeline, error) {
	servers, err := g.resolveServers()
	if err != nil {
		return nil, err
	}
	p, err := monitor.OpenPipeline(ctx, servers)
	if err != nil {
		return nil, err
	}
	if !hasExternalServers() {
		p.DataDirectories = listDataDirectories(g.Dir)
	} else if strings.HasPrefix(string(servers.StartCommand), stack.StartCommand) { // the native stack's monitor, which runs in the stack's directory
		p.DataDirectories = listDataDirectories(".")
	}
	return p, nil
}

func listDataDirectories(stackDirectory string) map[monitor.Stage][]string {
	stackDirectory, _ = filepath.Abs(stackDirectory) // fails only if the working directory was deleted
	directories := map[monitor.Stage][]string{monitor.Kafka: {filepath.Join(stackDirectory, string(monitor.Kafka))}}
	for _, database := range []monitor.Stage{monitor.WriteDB, monitor.ReadDB} {
		data := filepath.Join(stackDirectory, string(database), "data")
		directories[database] = []string{data, filepath.Join(data, "pg_wal")}
	}
	return directories
}

type monitorCmd struct {
	service.Settings
	StaleAfter     time.Duration  `env:"FRESHET_STALE_AFTER" default:"${staleAfter}" help:"The freshness window: how long a change may take to become visible."`
	InboxRetention time.Duration  `env:"FRESHET_INBOX_RETENTION" default:"1h" help:"How long the ids of applied events are kept."`
	MaxSlotLagMiB  uint32         `name:"max-slot-lag-mib" env:"FRESHET_MAX_SLOT_LAG_MIB" default:"2048" help:"How much WAL a connector that makes no progress may leave unconfirmed before its slot is dropped."`
	JaegerURL      console.Jaeger `env:"FRESHET_JAEGER_URL" placeholder:"URL" help:"Where a browser reaches Jaeger, for the console's links to traces."`
}

func (c *monitorCmd) Validate() error {
	var lagErr error
	if c.MaxSlotLagMiB == 0 {
		lagErr = errors.New("FRESHET_MAX_SLOT_LAG_MIB must be at least 1")
	}
	return errors.Join(validatePositive("FRESHET_STALE_AFTER", c.StaleAfter), validatePositive("FRESHET_INBOX_RETENTION", c.InboxRetention), lagErr)
}

func (c *monitorCmd) Run(g *Globals) error {
	return service.Run(service.Info{Name: "monitor"}, func(ctx context.Context) error { return c.serveMonitor(ctx, g, c.Settings) })
}

func (c *monitorCmd) serveMonitor(ctx context.Context, g *Globals, settings service.Settings) error {
	p, err := g.openPipeline(ctx)
	if err != nil {
		return err
	}
	defer p.Close()
	watcher, err := monitor.NewWatcher(ctx, p, c.StaleAfter, c.InboxRetention, int64(c.MaxSlotLagMiB)<<20)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { watcher.RunLoops(ctx) })
	defer running.Wait()
	defer stop()
	settings.Scope = service.Operate
	routes := watcher.NewAPI()
	console.MountRoutes(routes.Echo, watcher, c.JaegerURL)
	return settings.Serve(ctx, routes, watcher.CheckReadiness)
}
