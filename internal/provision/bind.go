package provision

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/service/migrate"
	"freshet.test/freshet/sql"
)

// bindDatabases migrates the read database, and records in both that they belong to this deployment and to each other.
func (s Servers) bindDatabases(ctx context.Context, writeDB *pgx.Conn) error {
	server, err := writedb.DescribeServer(ctx, writeDB)
	if err != nil {
		return fmt.Errorf("write database: %w", err)
	}
	if err := s.bindReadDB(ctx, server.SourceID); err != nil {
		return fmt.Errorf("read database: %w", err)
	}
	if _, err := writeDB.Exec(ctx, s.formatBindWriteDBScript()); err != nil {
		return fmt.Errorf("write database: %w", err)
	}
	return nil
}

func (s Servers) formatBindWriteDBScript() string {
	return fmt.Sprintf("update freshet.deployment set name = '%s';\n", s.Name) + s.formatTransferGrantsScript()
}

// formatTransferGrantsScript returns SQL that must run as one transaction.
func (s Servers) formatTransferGrantsScript() string {
	if s.Name == "" {
		return ""
	}
	return fmt.Sprintf("select set_config('freshet.deployment', '%s', true);\n%s;\n", s.Name, sql.TransferGrants)
}

func (s Servers) bindReadDB(ctx context.Context, sourceID string) error {
	// Nothing is granted until the database is known to be this deployment's.
	withoutGrants := sql.Engine
	withoutGrants.Grants = ""
	if err := migrate.Apply(ctx, s.ReadDB, withoutGrants); err != nil {
		return err
	}
	config, err := postgres.ParseUnpreparedURL(s.ReadDB)
	if err != nil {
		return err
	}
	db, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	generations, err := readdb.ListGenerations(ctx, db, "")
	if err != nil {
		return err
	}
	if err := readdb.CheckSource(generations, sourceID); err != nil {
		return err
	}
	if err := migrate.Apply(ctx, s.ReadDB, sql.Engine.ForDeployment(string(s.Name))); err != nil {
		return err
	}
	if err := readdb.BindSource(ctx, db, sourceID, string(s.Name)); err != nil {
		return err
	}
	for _, g := range generations {
		// A projector does this too, so it may fail for an owner who is no member of the projector's role.
		if err := prepareStampFunction(ctx, db, g); err != nil && !postgres.IsPermissionDenied(err) {
			return err
		}
	}
	_, err = db.Exec(ctx, s.formatTransferGrantsScript())
	return err
}

// prepareStampFunction lets a query API be upgraded before the projectors. The function must belong to their role.
func prepareStampFunction(ctx context.Context, db *pgx.Conn, g readdb.Generation) error {
	if isOutdated, err := readdb.ExposesEngineTables(ctx, db, g.Projection); err != nil || !isOutdated || g.State != readdb.Serving {
		return err
	}
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `select set_config('role', viewowner, true) from pg_views where schemaname = $1 and viewname = 'aggregate_states'`,
			g.Projection); err != nil {
			return err
		}
		return readdb.CreateStampFunction(ctx, tx, g)
	})
}
