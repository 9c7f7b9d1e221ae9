package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"freshet.test/freshet/internal/provision"
)

type migrateCmd struct {
	Aggregate      []string `placeholder:"TYPE" help:"An aggregate type to register, in addition to the registered ones. Repeat it for each."`
	Partitions     int      `default:"${partitions}" help:"How many partitions a new type's topic gets."`
	SQLProjections bool     `name:"sql-projections" help:"Also prepare the topic and the connector for SQL projections, as 'projection apply' does."`
	Print          bool     `help:"Print the topics, the SQL and the connector's JSON, and change nothing."`
	Only           string   `enum:",topics,write-db,read-db,connector" default:"" placeholder:"SECTION" help:"With --print, print only one section, for piping: topics, write-db, read-db or connector."`
	connectorSettings
}

func (c *migrateCmd) Validate() error {
	if c.Only != "" && !c.Print {
		return errors.New("--only needs --print")
	}
	return c.connectorSettings.Validate()
}

func (c *migrateCmd) Run(ctx context.Context, g *Globals) error {
	plan := provision.Plan{Aggregates: c.Aggregate, Partitions: c.Partitions, Connector: c.mergeOverrides(), UnsetOverrides: c.Unset, SQLProjections: c.SQLProjections}
	if c.Print {
		servers, _ := g.resolveServers() // on an error, the script has placeholders for the addresses
		script, err := provision.NewScript(servers, plan)
		if err != nil {
			return err
		}
		fmt.Print(map[string]string{
			"": script.String(), "topics": script.Topics, "write-db": script.WriteDB, "read-db": script.ReadDB, "connector": script.Connector,
		}[c.Only])
		return nil
	}

	servers, err := g.resolveServers()
	if err != nil {
		return err
	}
	types, err := provision.MigrateDeployment(ctx, servers, plan)
	if err != nil {
		return err
	}
	fmt.Println("both databases are up to date")
	for _, t := range types {
		if provision.IsRowsType(t) {
			fmt.Println("SQL projections have the topic", servers.Name.Topic(t.Name))
		} else {
			fmt.Printf("aggregate type %s has the topic %s, with %d partitions\n", t.Name, servers.Name.Topic(t.Name), t.Partitions)
		}
	}
	if len(types) == 1 && provision.IsRowsType(types[0]) && !c.SQLProjections {
		fmt.Fprintln(os.Stderr, servers.Directory.AddToCommands("warning: with no aggregate type, only SQL projections work. "+
			"To append events, name yours, as in `freshet migrate --aggregate order`"))
	}
	return printOverridesAndStatus(ctx, servers)
}
