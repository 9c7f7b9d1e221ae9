package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/provision"
)

type connectorCmd struct {
	Apply   connectorApplyCmd   `cmd:"" help:"Create or update the connector, and restart it if it has failed."`
	Status  connectorStatusCmd  `cmd:"" help:"Print the connector's state; with --json, a failure's stack trace too. Exits 1 unless it is running."`
	Pause   connectorPauseCmd   `cmd:"" help:"Pause the connector. Events accumulate in the write database."`
	Resume  connectorResumeCmd  `cmd:"" help:"Continue from where the connector was paused."`
	Restart connectorRestartCmd `cmd:"" help:"Restart the connector and its task."`
	Reset   connectorResetCmd   `cmd:"" help:"Drop the slot and the offsets, and resend the contents of the outbox."`
}

type connectorSettings struct {
	Set map[string]string `placeholder:"NAME=VALUE" help:"A setting of the connector to replace or add; with no value, to remove. Repeat it for each. The override is kept until --unset. It takes precedence over FRESHET_CONNECTOR_SET."`
	// EnvOverrides is a separate field because, as the variable of --set, all its values would be replaced by a single flag.
	EnvOverrides map[string]string `name:"standing" env:"FRESHET_CONNECTOR_SET" hidden:""`
	Unset        []string          `placeholder:"NAME" help:"An override to remove, so that the setting has its default. Repeat it for each."`
}

func (s connectorSettings) Validate() error {
	var conflicts []error
	for _, name := range s.Unset {
		if _, isSet := s.mergeOverrides()[name]; isSet {
			conflicts = append(conflicts, fmt.Errorf("--unset %s conflicts with its value in --set or FRESHET_CONNECTOR_SET; remove it there", name))
		}
	}
	return errors.Join(conflicts...)
}

func (s connectorSettings) mergeOverrides() connect.Config {
	overrides := connect.Config{}
	maps.Copy(overrides, s.EnvOverrides)
	maps.Copy(overrides, s.Set)
	return overrides
}

type connectorApplyCmd struct{ connectorSettings }

func (c connectorApplyCmd) Run(ctx context.Context, g *Globals) error {
	servers, err := g.resolveServers()
	if err != nil {
		return err
	}
	if err := provision.ApplyConnector(ctx, servers, c.mergeOverrides(), c.Unset...); err != nil {
		return err
	}
	return printOverridesAndStatus(ctx, servers)
}

// printOverridesAndStatus prints no value, since one may be a secret.
func printOverridesAndStatus(ctx context.Context, servers provision.Servers) error {
	names, err := servers.FetchOverrideNames(ctx)
	if err != nil {
		return err
	}
	if len(names) > 0 {
		fmt.Println("the connector has overrides for", strings.Join(names, ", "))
	}
	return printConnectorStatus(ctx, servers)
}

type connectorResetCmd struct{}

func (connectorResetCmd) Run(ctx context.Context, g *Globals) error {
	servers, err := g.resolveServers()
	if err != nil {
		return err
	}
	if err := provision.ResetConnector(ctx, servers); err != nil {
		return err
	}
	return printConnectorStatus(ctx, servers)
}

type connectorPauseCmd struct{}

func (connectorPauseCmd) Run(ctx context.Context, g *Globals) error {
	return changeConnector(ctx, g, (*connect.Client).Pause)
}

type connectorResumeCmd struct{}

func (connectorResumeCmd) Run(ctx context.Context, g *Globals) error {
	return changeConnector(ctx, g, (*connect.Client).Resume)
}

type connectorRestartCmd struct{}

func (connectorRestartCmd) Run(ctx context.Context, g *Globals) error {
	return changeConnector(ctx, g, (*connect.Client).Restart)
}

type connectorStatusCmd struct{ outputFlags }

func (c connectorStatusCmd) Run(ctx context.Context, g *Globals) error {
	servers, err := g.resolveServers()
	if err != nil {
		return err
	}
	status, err := fetchConnectorStatus(ctx, servers)
	if err != nil {
		return err
	}
	if err := c.printResult(status, func() { fmt.Println(status) }); err != nil {
		return err
	}
	switch status.State {
	case connect.Running:
		return nil
	case connect.Paused, connect.Stopped:
		return errors.New("no events flow until `freshet connector resume`")
	case connect.Failed:
		return errors.New("no events flow; remove the cause, then run `freshet connector restart`")
	default:
		return errors.New("no events flow until a worker has started the connector's task")
	}
}

func changeConnector(ctx context.Context, g *Globals, change func(*connect.Client, context.Context) error) error {
	servers, err := g.resolveServers()
	if err != nil {
		return err
	}
	connector, err := servers.NewConnectorClient()
	if err != nil {
		return err
	}
	if err := change(connector, ctx); err != nil {
		return err
	}
	return printConnectorStatus(ctx, servers)
}

func fetchConnectorStatus(ctx context.Context, servers provision.Servers) (connect.Status, error) {
	connector, err := servers.NewConnectorClient()
	if err != nil {
		return connect.Status{}, err
	}
	return connector.Status(ctx)
}

func printConnectorStatus(ctx context.Context, servers provision.Servers) error {
	status, err := fetchConnectorStatus(ctx, servers)
	if err == nil {
		fmt.Println(status)
	}
	return err
}
