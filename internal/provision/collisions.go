package provision

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/writedb"
)

// checkName rejects a FRESHET_NAME that is unset by mistake or belongs to another deployment. On shared servers, a migration would
// then send this database's events to that deployment's topics, and overwrite its connector.
func (s Servers) checkName(ctx context.Context, writeDB *pgx.Conn, overrides connect.Config) error {
	suffix := event.Deployment("").Slot()
	var slot string
	if err := writeDB.QueryRow(ctx, `
		select min(slot_name::text) from pg_replication_slots where database = current_database() and slot_name ~ ('(^|_)' || $1 || '$')
		having not bool_or(slot_name = $2)`, suffix, s.Name.Slot()).Scan(&slot); err == nil {
		return fmt.Errorf("FRESHET_NAME is %q, but the write database was migrated as %q; to rename it, first delete that connector and drop the slot %s",
			s.Name, strings.TrimSuffix(strings.TrimSuffix(slot, suffix), "_"), slot)
	} else if !errors.Is(err, pgx.ErrNoRows) {
		return fmt.Errorf("write database: %w", err)
	}

	// Once a database is set up, its address may change.
	if types, err := writedb.ListAggregateTypes(ctx, writeDB); len(types) > 0 || postgres.IsPermissionDenied(err) {
		return nil
	} else if err != nil && !postgres.IsUndefinedTable(err) {
		return fmt.Errorf("write database: %w", err)
	}
	expected, err := s.buildConnectorConfig(overrides, false)
	if err != nil {
		return err
	}
	connector, err := s.NewConnectorClient()
	if err != nil {
		return err
	}
	switch stored, err := connector.Config(ctx); {
	case errors.Is(err, connect.ErrNoConnector):
		return nil
	case err == nil && formatDatabaseAddress(stored) != formatDatabaseAddress(expected):
		return fmt.Errorf("the connector %s reads %s, and FRESHET_WRITE_DB names a new database, %s; "+
			"give a new deployment its own FRESHET_NAME, or first delete that connector", s.Name.Connector(), formatDatabaseAddress(stored), formatDatabaseAddress(expected))
	default:
		return err
	}
}

func formatDatabaseAddress(config connect.Config) string {
	return net.JoinHostPort(config["database.hostname"], config["database.port"]) + "/" + config["database.dbname"]
}

// checkTopicsAreUnused rejects a first migration onto topics that another write database has sent records to.
func (s Servers) checkTopicsAreUnused(ctx context.Context, admin *kafkaadmin.Admin, types []writedb.AggregateType) error {
	var names []string
	for _, t := range types {
		names = append(names, t.Name)
	}
	topics, err := admin.ReadOffsets(ctx, names)
	if err != nil {
		return fmt.Errorf("the broker at %s: %w", s.Kafka["bootstrap.servers"], err)
	}
	for _, offsets := range topics {
		if slices.ContainsFunc(offsets.End, func(offset int64) bool { return offset > 0 }) {
			return fmt.Errorf("the write database is new, and the topic %s has records from another; "+
				"give a new deployment its own FRESHET_NAME, or first delete that topic", s.Name.Topic(offsets.AggregateType))
		}
	}
	return nil
}
