package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/projector/projectormain"
	"freshet.test/freshet/queryapi/querymain"
	"freshet.test/freshet/service"
)

const queryDBVariable = "FRESHET_QUERY_DB"

// serveCmd gives each service its own listener, so that the console and the metrics keep their scope, and can stay private.
type serveCmd struct {
	monitorCmd
	QueryDB         service.Database  `name:"query-db" env:"FRESHET_QUERY_DB" placeholder:"URL" help:"The read database, as the role that runs readers' queries. It must not be the role in FRESHET_READ_DB, which owns the tables and so bypasses policies."`
	MonitorListen   string            `env:"FRESHET_MONITOR_LISTEN" default:"127.0.0.1:8082" help:"Address of the console and the status. FRESHET_LISTEN is the query API's."`
	ProjectorListen string            `env:"FRESHET_PROJECTOR_LISTEN" default:"127.0.0.1:8084" help:"Address of the projector's probes."`
	Only            []stack.Component `enum:"projector,queryapi,monitor" default:"projector,queryapi,monitor" help:"The services to run, separated by commas."`
}

// hostedService is one of the services that [serveCmd] runs.
type hostedService struct {
	name              stack.Component
	listenVariable    string
	listen            string
	requiredVariables []string
	serve             func(context.Context, *Globals, service.Settings) error
}

func (c *serveCmd) listServices() []hostedService {
	return slices.DeleteFunc([]hostedService{
		{stack.Projector, "FRESHET_PROJECTOR_LISTEN", c.ProjectorListen, []string{writeDBVariable, readDBVariable, kafkaVariable}, serveProjector},
		{stack.Queryapi, "FRESHET_LISTEN", c.Listen, nil, c.serveQueryAPI},
		{stack.Monitor, "FRESHET_MONITOR_LISTEN", c.MonitorListen, allServerVariables, c.serveMonitor},
	}, func(s hostedService) bool { return !slices.Contains(c.Only, s.name) })
}

// runWithSettings calls work with s's address in common, and renames the address's variable in its error.
func (s hostedService) runWithSettings(common service.Settings, work func(service.Settings) error) error {
	common.Listen = s.listen
	if err := work(common); err != nil {
		return errors.New(strings.ReplaceAll(err.Error(), "FRESHET_LISTEN", s.listenVariable))
	}
	return nil
}

func (c *serveCmd) Validate() error {
	errs := []error{c.monitorCmd.Validate()}
	if len(c.Only) == 0 {
		errs = append(errs, errors.New("--only must name projector, queryapi or monitor"))
	}
	for _, s := range c.listServices() {
		errs = append(errs, s.runWithSettings(c.Settings, service.Settings.Validate))
		for _, variable := range s.requiredVariables {
			if os.Getenv(variable) == "" {
				errs = append(errs, fmt.Errorf("%s is not set", variable))
			}
		}
	}
	if slices.Contains(c.Only, stack.Queryapi) {
		errs = append(errs, c.validateQueryRole())
	}
	return errors.Join(errs...)
}

// validateQueryRole finds the likely mistake early. The query API itself rejects any role that a view's policy does not apply to.
func (c *serveCmd) validateQueryRole() error {
	const advice = "it must name the read database with a member of freshet_query, since the projector's role bypasses policies"
	if c.QueryDB == "" {
		return fmt.Errorf("%s is not set; %s", queryDBVariable, advice)
	}
	readURL := os.Getenv(readDBVariable)
	query, queryErr := postgres.ParseURL(string(c.QueryDB))
	read, readErr := postgres.ParseURL(readURL)
	if readURL != "" && queryErr == nil && readErr == nil && query.ConnConfig.User == read.ConnConfig.User {
		return fmt.Errorf("%s has the same role as %s; %s", queryDBVariable, readDBVariable, advice)
	}
	return nil
}

func (c *serveCmd) Run(g *Globals) error {
	info, services := service.Info{Name: "freshet"}, c.listServices()
	if len(services) == 1 {
		info.Name = string(services[0].name)
	}
	if slices.Contains(c.Only, stack.Projector) {
		info.Garbage = projectormain.Garbage
	}
	return service.Run(info, func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		for _, s := range services {
			group.Go(func() error {
				return s.runWithSettings(c.Settings, func(settings service.Settings) error { return s.serve(ctx, g, settings) })
			})
		}
		return group.Wait()
	})
}

func serveProjector(ctx context.Context, _ *Globals, settings service.Settings) error {
	servers := readServersFromEnv()
	return projectormain.Serve(ctx, settings, projectormain.Config{ReadDB: service.Database(servers.ReadDB), WriteDB: service.Database(servers.WriteDB), Name: servers.Name})
}

func (c *serveCmd) serveQueryAPI(ctx context.Context, _ *Globals, settings service.Settings) error {
	return querymain.Serve(ctx, settings, c.QueryDB, querymain.Service{})
}
