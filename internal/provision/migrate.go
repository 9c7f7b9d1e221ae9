// Package provision prepares a deployment's servers: Freshet's tables, the topics and the connector.
package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/service/migrate"
	"freshet.test/freshet/sql"
)

// DefaultPartitions is the partition count of a new topic, which limits the number of projectors that share it.
const DefaultPartitions = 4

// migrateLock is the id of the write database's advisory lock that serializes migrations: "freshet" in ASCII.
const migrateLock = 0x66726573686574

// Plan is what a migration adds to a deployment.
type Plan struct {
	Aggregates []string       // aggregate types to register, in addition to the registered ones
	Partitions int            // of each new type's topic
	Connector  connect.Config // replaces or adds to the connector's settings; an empty value removes one
	// UnsetOverrides names stored overrides of the connector to remove.
	UnsetOverrides []string
	// SQLProjections registers [event.RowsType] even if no SQL projection is stored yet.
	SQLProjections bool
}

func (p Plan) validateFields() error {
	var errs []error
	for _, name := range p.Aggregates {
		errs = append(errs, event.ValidateAggregateType(name))
		if name == event.RowsType {
			errs = append(errs, fmt.Errorf("the aggregate type %s is reserved for SQL projections; use another name, or --sql-projections", name))
		}
	}
	if p.Partitions < 1 {
		errs = append(errs, fmt.Errorf("--partitions must be at least 1, not %d", p.Partitions))
	}
	return errors.Join(errs...)
}

// appendNewTypes appends the plan's aggregate types that are not in types.
func (p Plan) appendNewTypes(types []writedb.AggregateType) []writedb.AggregateType {
	for _, name := range p.Aggregates {
		if !slices.ContainsFunc(types, func(t writedb.AggregateType) bool { return t.Name == name }) {
			types = append(types, writedb.AggregateType{Name: name, Partitions: p.Partitions})
		}
	}
	return types
}

// MigrateDeployment updates the servers and returns all registered aggregate types. It is idempotent, and safe to run concurrently.
func MigrateDeployment(ctx context.Context, servers Servers, plan Plan) (types []writedb.AggregateType, err error) {
	if err := errors.Join(servers.Name.Validate(), plan.validateFields()); err != nil {
		return nil, err
	}
	if _, err := postgres.ParseURL(servers.ReadDB); err != nil {
		return nil, fmt.Errorf("FRESHET_READ_DB: %w", err)
	}
	err = servers.runWithMigrateLock(ctx, plan.Connector, func(writeDB *pgx.Conn) error {
		if err := migrate.Apply(ctx, servers.WriteDB, sql.Outbox.ForDeployment(string(servers.Name))); err != nil {
			return fmt.Errorf("write database: %w", err)
		}
		if err := writedb.RepairPublication(ctx, writeDB); err != nil {
			return fmt.Errorf("write database: %w", err)
		}
		if err := servers.bindDatabases(ctx, writeDB); err != nil {
			return err
		}
		types, err = servers.applyPlan(ctx, writeDB, plan)
		return err
	})
	return types, err
}

// runWithMigrateLock checks the deployment's name and calls work. Without the lock, two updates of the connector would
// each write back the overrides that they had read.
func (s Servers) runWithMigrateLock(ctx context.Context, overrides connect.Config, work func(writeDB *pgx.Conn) error) error {
	writeDB, err := s.ConnectWriteDB(ctx)
	if err != nil {
		return err
	}
	defer writeDB.Close(ctx)
	unlock, err := postgres.AcquireAdvisoryLock(ctx, writeDB.Config(), migrateLock)
	if err != nil {
		return fmt.Errorf("write database: %w", err)
	}
	defer unlock()
	if err := s.checkName(ctx, writeDB, overrides); err != nil {
		return err
	}
	return work(writeDB)
}

// applyPlan updates the topics, the registered types and the connector, and returns the types.
func (s Servers) applyPlan(ctx context.Context, writeDB *pgx.Conn, plan Plan) ([]writedb.AggregateType, error) {
	registered, err := writedb.ListAggregateTypes(ctx, writeDB)
	if err != nil {
		return nil, fmt.Errorf("write database: %w", err)
	}
	hasSQLProjections, err := writedb.HasSQLProjections(ctx, writeDB)
	if err != nil {
		return nil, fmt.Errorf("write database: %w", err)
	}
	if !hasSQLProjections && slices.ContainsFunc(registered, IsRowsType) {
		if err := writedb.PruneUnusedCapturedRows(ctx, writeDB); err != nil {
			return nil, fmt.Errorf("write database: %w", err)
		}
	}
	types := selectRowsType(plan.appendNewTypes(registered), plan.SQLProjections || hasSQLProjections)
	hasCapture := slices.ContainsFunc(types, IsRowsType)
	if hasCapture {
		if err := s.checkCaptureOverrides(ctx, plan); err != nil {
			return nil, err
		}
	}

	// An event without a topic blocks the connector, so the outbox accepts a type only once it has one.
	admin, err := kafkaadmin.NewAdmin(s.Kafka, s.Name)
	if err != nil {
		return nil, err
	}
	defer admin.Close()
	if len(registered) == 0 {
		if err := s.checkTopicsAreUnused(ctx, admin, types); err != nil {
			return nil, err
		}
	}
	if types, err = admin.CreateTopics(ctx, types); err != nil {
		return nil, fmt.Errorf("the broker at %s: %w", s.Kafka["bootstrap.servers"], err)
	}
	for _, t := range types {
		if err := writedb.RegisterType(ctx, writeDB, t); err != nil {
			return nil, fmt.Errorf("register aggregate type %s: %w", t.Name, err)
		}
	}
	if !hasCapture && slices.ContainsFunc(registered, IsRowsType) {
		if err := writedb.UnregisterRowsType(ctx, writeDB); err != nil {
			return nil, fmt.Errorf("unregister aggregate type %s: %w", event.RowsType, err)
		}
	}
	return types, s.applyConnector(ctx, writeDB, plan.Connector, plan.UnsetOverrides...)
}
