package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect"
)

// NewConnectorClient returns the client of the deployment's connector.
func (s Servers) NewConnectorClient() (*connect.Client, error) {
	return connect.NewClient(s.ConnectURL, s.Name)
}

func (s Servers) buildConnectorConfig(overrides connect.Config, hasCapture bool) (connect.Config, error) {
	config, err := connect.NewConfig(s.Name, s.WriteDB)
	if err != nil {
		return nil, err
	}
	maps.Copy(config, overrides)
	if hasCapture {
		if config, err = config.AddCapture(s.Name); err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(config, func(_, value string) bool { return value == "" })
	config[overridesSetting] = strings.Join(slices.Sorted(maps.Keys(overrides)), ",")
	return config, nil
}

// ApplyConnector creates or updates the connector. It keeps the stored overrides, except those that unset names, and
// adds overrides to them.
func ApplyConnector(ctx context.Context, servers Servers, overrides connect.Config, unset ...string) error {
	return servers.runWithMigrateLock(ctx, overrides, func(writeDB *pgx.Conn) error {
		return servers.applyConnector(ctx, writeDB, overrides, unset...)
	})
}

func (s Servers) applyConnector(ctx context.Context, writeDB *pgx.Conn, overrides connect.Config, unset ...string) error {
	defaults, err := connect.NewConfig(s.Name, s.WriteDB)
	if err != nil {
		return err
	}
	connector, err := s.NewConnectorClient()
	if err != nil {
		return err
	}
	stored, err := connector.Config(ctx)
	if err != nil && !errors.Is(err, connect.ErrNoConnector) {
		return err
	}
	hasCapture, err := readCaptureState(ctx, writeDB, stored)
	if err != nil {
		return err
	}
	applyOverrides := func(storedOverrides connect.Config) error {
		config, err := s.buildConnectorConfig(mergeOverrides(storedOverrides, overrides, unset), hasCapture)
		if err != nil {
			return err
		}
		return connector.Apply(ctx, config)
	}
	storedOverrides, isInferred := extractOverrides(stored, defaults)
	if !isInferred || formatDatabaseAddress(stored) == formatDatabaseAddress(defaults) {
		return applyOverrides(storedOverrides)
	}

	// The stored address is an override, or an earlier FRESHET_WRITE_DB. It counts as an override if the connector has
	// read this database, which then has its slot, and the worker can still log in at that address.
	var storedAddressErr error
	if hasSlot, err := s.hasReplicationSlot(ctx, writeDB); err != nil {
		return fmt.Errorf("write database: %w", err)
	} else if hasSlot {
		if storedAddressErr = applyOverrides(storedOverrides); !errors.Is(storedAddressErr, connect.ErrInvalidConfig) {
			return storedAddressErr
		}
	}
	if err = applyOverrides(omitSettings(storedOverrides, addressSettings)); err != nil && storedAddressErr != nil {
		return fmt.Errorf("with the connector's address %s, %w\nwith FRESHET_WRITE_DB's address %s, %w", formatDatabaseAddress(stored), storedAddressErr, formatDatabaseAddress(defaults), err)
	}
	return err
}

func (s Servers) hasReplicationSlot(ctx context.Context, db *pgx.Conn) (exists bool, err error) {
	err = db.QueryRow(ctx, `select exists (select from pg_replication_slots where slot_name = $1 and database = current_database())`, s.Name.Slot()).Scan(&exists)
	return exists, err
}
