package main

import (
	"context"
	"fmt"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/service"
)

type terminateCmd struct {
	Database monitor.Stage `arg:"" enum:"write-db,read-db" help:"The server: write-db or read-db."`
	PID      int32         `arg:"" name:"pid" help:"The session's process id, as freshet status prints it."`
}

func (c terminateCmd) Run(ctx context.Context, g *Globals) error {
	servers, err := g.resolveServers()
	if err != nil {
		return err
	}
	url := servers.WriteDB
	if c.Database == monitor.ReadDB {
		url = servers.ReadDB
	}
	pool, err := service.Database(url).OpenWithFixedSettings(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	switch isTerminated, err := postgres.TerminateSession(ctx, pool, c.PID); {
	case postgres.IsPermissionDenied(err):
		return fmt.Errorf("%w; connect as the session's role, a member of pg_signal_backend or a superuser", err)
	case err != nil:
		return fmt.Errorf("%s: %w", c.Database, err)
	case isTerminated:
		fmt.Printf("Session %d of %s was terminated, and its transaction is rolled back.\n", c.PID, c.Database)
	default:
		fmt.Printf("No session %d of %s has an open transaction, so nothing was terminated.\n", c.PID, c.Database)
	}
	return nil
}
