package writedb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"freshet.test/freshet/internal/postgres"
)

// Slot is the state of the connector's replication slot.
type Slot struct {
	Active bool
	// Lost is true if PostgreSQL has removed WAL that the slot needs.
	Lost bool
	// RetainedBytes is nil if the slot is lost.
	RetainedBytes *int64
	// SenderPID is the process id of the slot's WAL sender, or 0.
	SenderPID int32
	// ConfirmedLSN is the position up to which the connector has stored its offsets. It is empty while the slot is being created.
	ConfirmedLSN string
	// UnconfirmedBytes is the WAL past ConfirmedLSN. Unlike RetainedBytes, it does not grow because a transaction stays open.
	UnconfirmedBytes int64
	// SpilledBytes grows while the WAL sender reads a transaction that exceeds logical_decoding_work_mem.
	SpilledBytes int64
	// PredatesPublication is true if the publication was created or altered after the oldest catalog that the slot reads.
	PredatesPublication bool
}

// DescribeSlot returns nil if the slot does not exist.
func DescribeSlot(ctx context.Context, db postgres.DB, name string) (*Slot, error) {
	rows, _ := db.Query(ctx, `
		select active, wal_status is not distinct from 'lost', (pg_current_wal_lsn() - restart_lsn)::bigint,
			coalesce(active_pid, 0), coalesce(confirmed_flush_lsn::text, ''), coalesce(pg_current_wal_lsn() - confirmed_flush_lsn, 0)::bigint,
			coalesce((pg_stat_get_replication_slot(slot_name::text)).spill_bytes, 0),
			exists (select from pg_publication p where pubname = $2 and age(p.xmin) between 0 and age(catalog_xmin))
		from pg_replication_slots where slot_name = $1 and database = current_database()`, name, publicationName)
	slot, err := pgx.CollectOneRow(rows, pgx.RowToAddrOfStructByPos[Slot])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return slot, err
}

// DropLostSlot drops a slot if it is lost. Debezium then creates a new one, and sends what the outbox holds.
func DropLostSlot(ctx context.Context, db postgres.DB, name string) error {
	_, err := db.Exec(ctx, `select freshet.drop_lost_slot($1)`, name)
	return err
}

// DropConnectorSlot drops the slot through a function of the database's owner, so the role needs no REPLICATION.
func DropConnectorSlot(ctx context.Context, db postgres.DB, name string) error {
	return retryWhileSlotIsActive(ctx, db, `select freshet.drop_connector_slot($1)`, name)
}

// DropSlot drops the slot as a role that has REPLICATION.
func DropSlot(ctx context.Context, db postgres.DB, name string) error {
	return retryWhileSlotIsActive(ctx, db, `
		select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = $1 and database = current_database()`, name)
}

// retryWhileSlotIsActive retries dropSQL, because a task releases the slot shortly after Connect reports it stopped.
func retryWhileSlotIsActive(ctx context.Context, db postgres.DB, dropSQL, name string) error {
	const objectInUse = "55006"
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(100 * time.Millisecond) { // package outbox must not depend on a retry library
		_, err := db.Exec(ctx, dropSQL, name)
		if err == nil {
			return nil
		}
		if serverErr, ok := errors.AsType[*pgconn.PgError](err); !ok || serverErr.Code != objectInUse || time.Now().After(deadline) {
			return fmt.Errorf("drop replication slot %s: %w", name, err)
		}
	}
}
