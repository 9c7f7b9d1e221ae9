package e2e

import (
	"fmt"
	"testing"

	"freshet.test/freshet/test/testutil"
)

// filterPublication simulates event loss: outbox rows that do not satisfy condition are not published to Kafka.
func (p *pipeline) filterPublication(t *testing.T, condition string) (undo func()) {
	t.Helper()
	return p.filterPublishedTable(t, "outbox", "", condition)
}

// filterPublishedTable sets the row filter of one table, and keeps the publication's other tables.
func (p *pipeline) filterPublishedTable(t *testing.T, table, columnList, condition string) (undo func()) {
	t.Helper()
	publish := fmt.Sprintf(`alter publication freshet_outbox drop table %s; alter publication freshet_outbox add table %[1]s %s`, table, columnList)
	return execWithUndo(t, p.writeDB, publish+" where ("+condition+")", publish)
}

func (p *pipeline) dropSlot(t *testing.T) {
	t.Helper()
	testutil.WaitUntil(t, func() error {
		_, err := p.writeDB.Exec(t.Context(), `select pg_drop_replication_slot(slot_name) from pg_replication_slots`)
		return err
	})
}

func (p *pipeline) invalidateSlot(t *testing.T) {
	t.Helper()
	defer setServerParameter(t, p.writeDB, "max_slot_wal_keep_size", "1MB")()
	testutil.WaitUntil(t, func() error {
		execSQL(t, p.writeDB, `select pg_logical_emit_message(false, 'filler', ''), pg_switch_wal(); checkpoint`)
		if queryScalar[bool](t, p.writeDB, `select exists (select from pg_replication_slots where wal_status <> 'lost')`) {
			return fmt.Errorf("the slot is still valid")
		}
		return nil
	})
}

// waitForConnectorFlush waits until the connector has published every committed outbox row.
func (f *fixture) waitForConnectorFlush() {
	f.t.Helper()
	commitLSN := queryScalar[string](f.t, f.writeDB, `select pg_current_wal_lsn()::text`)
	waitUntilTrue(f.t, f.writeDB, `select confirmed_flush_lsn >= '`+commitLSN+`' from pg_replication_slots`)
}

func (p *pipeline) getWALSenderPID(t *testing.T) int {
	t.Helper()
	return queryScalar[int](t, p.writeDB, `select coalesce(max(active_pid), 0) from pg_replication_slots`)
}
