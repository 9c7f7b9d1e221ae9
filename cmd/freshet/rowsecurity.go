package main

import (
	"context"
	"fmt"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/service"
)

type rowSecurityCmd struct {
	Disable rowSecurityDisableCmd `cmd:"" help:"Disable it on the outbox and Freshet's other tables, in both databases. Run it as their owner."`
}

type rowSecurityDisableCmd struct{}

func (rowSecurityDisableCmd) Run(ctx context.Context, g *Globals) error {
	servers, err := g.resolveServers()
	if err != nil {
		return err
	}
	if err := disableRowSecurity(ctx, "write", servers.WriteDB); err != nil {
		return err
	}
	return disableRowSecurity(ctx, "read", servers.ReadDB)
}

func disableRowSecurity(ctx context.Context, databaseName, url string) error {
	pool, err := service.Database(url).OpenWithFixedSettings(ctx)
	if err != nil {
		return fmt.Errorf("the %s database: %w", databaseName, err)
	}
	defer pool.Close()
	tables, err := postgres.DisableRowSecurity(ctx, pool)
	if err != nil {
		return fmt.Errorf("the %s database: %w", databaseName, err)
	}
	if len(tables) == 0 {
		fmt.Printf("None of Freshet's tables in the %s database has row-level security.\n", databaseName)
	}
	for _, table := range tables {
		fmt.Printf("Disabled row-level security on %s in the %s database.\n", table, databaseName)
	}
	return nil
}
