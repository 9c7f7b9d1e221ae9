package main

import (
	"context"
	"fmt"

	"freshet.test/freshet/cmd/freshet/scaffold"
)

type initCmd struct {
	Directory string `arg:"" name:"DIR" help:"The directory to create."`
	Module    string `placeholder:"PATH" help:"The project's Go module path. The default is the directory's name."`
	Freshet   string `placeholder:"DIR" help:"The checkout of Freshet that the project builds against. The default is the one that this program was built from."`
}

func (c *initCmd) Run(ctx context.Context) error {
	p, err := scaffold.CreateProject(ctx, scaffold.Project{Dir: c.Directory, Module: c.Module, Freshet: c.Freshet})
	if err != nil {
		return err
	}
	fmt.Printf(`Created a help desk in %s, as the module %s.
Its go.mod takes Freshet from %s.

In that directory, README.md has a tour, and:

  go test ./...        tests the projection
  go tool freshet up   runs everything
`, p.Dir, p.Module, p.Freshet)
	return nil
}
