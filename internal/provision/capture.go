package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/writedb"
)

// IsRowsType reports whether t carries the captured rows of SQL projections.
func IsRowsType(t writedb.AggregateType) bool { return t.Name == event.RowsType }

// selectRowsType returns types with or without [event.RowsType]. Without any other type it is always included, since
// such a deployment is one for SQL projections.
func selectRowsType(types []writedb.AggregateType, isNeeded bool) []writedb.AggregateType {
	if types = slices.DeleteFunc(slices.Clone(types), IsRowsType); isNeeded || len(types) == 0 {
		return append(types, writedb.AggregateType{Name: event.RowsType, Partitions: 1})
	}
	return types
}

// EnableCapture makes the topics and the connector of a migrated deployment carry captured rows. It is idempotent.
func EnableCapture(ctx context.Context, servers Servers) error {
	return servers.updateCapture(ctx, Plan{SQLProjections: true})
}

// ReconcileCapture is [EnableCapture] while the write database stores a SQL projection. Otherwise it reverts that.
func ReconcileCapture(ctx context.Context, servers Servers) error {
	return servers.updateCapture(ctx, Plan{})
}

func (s Servers) updateCapture(ctx context.Context, plan Plan) error {
	return s.runWithMigrateLock(ctx, nil, func(writeDB *pgx.Conn) error {
		_, err := s.applyPlan(ctx, writeDB, plan)
		return err
	})
}

// readCaptureState reports whether the connector must carry captured rows. If writeDB cannot tell, the stored config does.
func readCaptureState(ctx context.Context, writeDB postgres.DB, stored connect.Config) (bool, error) {
	types, err := writedb.ListAggregateTypes(ctx, writeDB)
	if postgres.IsPermissionDenied(err) || postgres.IsUndefinedTable(err) {
		return stored.HasCapture(), nil
	} else if err != nil {
		return false, fmt.Errorf("write database: %w", err)
	}
	return slices.ContainsFunc(types, IsRowsType), nil
}

// checkCaptureOverrides finds a conflicting override before [event.RowsType] is registered.
func (s Servers) checkCaptureOverrides(ctx context.Context, plan Plan) error {
	connector, err := s.NewConnectorClient()
	if err != nil {
		return err
	}
	stored, err := connector.Config(ctx)
	if err != nil && !errors.Is(err, connect.ErrNoConnector) {
		return err
	}
	defaults, err := connect.NewConfig(s.Name, s.WriteDB)
	if err != nil {
		return err
	}
	storedOverrides, _ := extractOverrides(stored, defaults)
	_, err = s.buildConnectorConfig(mergeOverrides(storedOverrides, plan.Connector, plan.UnsetOverrides), true)
	return err
}

// ListCaptureMismatches returns the sorted names of the settings for SQL projections that stored lacks or has changed.
func (s Servers) ListCaptureMismatches(stored connect.Config) ([]string, error) {
	base := connect.Config{}
	for _, name := range []string{"topic.prefix", "table.include.list", "predicates", "transforms"} {
		base[name] = stored.TrimCaptureLists()[name]
	}
	expected, err := base.AddCapture(s.Name)
	var names []string
	for name, value := range expected {
		if stored[name] != value {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}
