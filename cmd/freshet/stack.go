package main

import (
	"context"
	"fmt"

	"freshet.test/freshet/cmd/freshet/stack"
)

type stackCmd struct {
	Stop  stackStopCmd  `cmd:"" help:"Stop a component gracefully."`
	Start stackStartCmd `cmd:"" help:"Start a component again, and wait until it responds."`
	Kill  stackKillCmd  `cmd:"" help:"Kill a component, as a crash would."`
}

type componentArg struct {
	Name stack.Component `arg:"" help:"write-db, read-db, kafka, connect, commandsvc, projector, projector-2, queryapi, monitor, jaeger or jaeger-proxy."`
}

func (a componentArg) changeComponent(g *Globals, outcome string, change func(*stack.Stack, stack.Component) error) error {
	s, err := stack.OpenStack(g.Dir)
	if err != nil {
		return err
	}
	if err := change(s, a.Name); err != nil {
		return err
	}
	fmt.Println(a.Name, "is", outcome)
	return nil
}

type stackStopCmd struct{ componentArg }

func (c stackStopCmd) Run(g *Globals) error {
	return c.changeComponent(g, "stopped", (*stack.Stack).StopComponent)
}

type stackKillCmd struct{ componentArg }

func (c stackKillCmd) Run(g *Globals) error {
	return c.changeComponent(g, "killed", (*stack.Stack).KillComponent)
}

type stackStartCmd struct{ componentArg }

func (c stackStartCmd) Run(ctx context.Context, g *Globals) error {
	s, err := stack.OpenStack(g.Dir)
	if err != nil {
		return err
	}
	if err := s.StartComponent(ctx, c.Name); err != nil {
		return err
	}
	notReadyCause, err := s.CheckStartup(ctx, c.Name)
	switch {
	case err != nil:
		return err
	case notReadyCause != "":
		fmt.Printf("%s is running, but not ready: %s\n", c.Name, notReadyCause)
	default:
		fmt.Println(c.Name, "is running")
	}
	return nil
}
