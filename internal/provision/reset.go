package provision

import (
	"context"
	"fmt"
	"time"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/writedb"
)

// openTransactionTimeout is how long ResetConnector waits for the transactions that would block the new slot.
const openTransactionTimeout = 5 * time.Second

// CanReplicateSQL is the condition that a row of pg_roles may use replication slots. Amazon RDS grants that privilege through a role.
const CanReplicateSQL = `(rolreplication or rolsuper or coalesce(pg_has_role(oid, to_regrole('rds_replication'), 'member'), false))`

// ResetConnector drops the connector's slot and offsets, so that it sends the outbox's current rows again.
func ResetConnector(ctx context.Context, servers Servers) error {
	connector, err := servers.NewConnectorClient()
	if err != nil {
		return err
	}
	db, err := servers.ConnectWriteDB(ctx)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	// A permission error after the connector has stopped would leave it stopped.
	var role string
	var canReplicate bool
	if err := db.QueryRow(ctx, `select rolname, `+CanReplicateSQL+` from pg_roles where rolname = current_user`).Scan(&role, &canReplicate); err != nil {
		return fmt.Errorf("write database: %w", err)
	} else if !canReplicate {
		return fmt.Errorf("%s may not drop a replication slot; name a role with REPLICATION in FRESHET_WRITE_DB, such as the connector's", role)
	}
	sessions, err := postgres.WaitForWriteTransactions(ctx, db, openTransactionTimeout)
	if err != nil {
		return fmt.Errorf("write database: %w", err)
	}
	if len(sessions) > 0 {
		advice := "Try again once it has ended"
		if pid := sessions[0].PID; pid != 0 {
			advice += fmt.Sprintf(", or roll it back with `freshet terminate write-db %d`", pid)
		}
		return fmt.Errorf("nothing was reset: %v has been open for over %v with uncommitted writes, and a new slot would send no event until it ends. %s",
			sessions[0], openTransactionTimeout, advice)
	}
	return connector.Reset(ctx, func(ctx context.Context) error { return writedb.DropSlot(ctx, db, servers.Name.Slot()) })
}
