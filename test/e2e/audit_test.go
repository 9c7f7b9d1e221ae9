package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/test/testutil"
)

func TestSlotAdvancesWithoutEvents(t *testing.T) {
	p := getSharedPipeline(t)
	execSQL(t, p.writeDB, `create table noise as select n, repeat('x', 500) from generate_series(1, 100000) as n`)
	written := queryScalar[string](t, p.writeDB, `select pg_current_wal_lsn()::text`)
	execSQL(t, p.writeDB, `drop table noise`)
	testutil.WaitUntil(t, func() error {
		// restart_lsn advances at a running-transactions WAL record. Without a checkpoint, one is written every 15 s.
		execSQL(t, p.writeDB, `checkpoint`)
		if behind := queryScalar[int64](t, p.writeDB, `select ($1::pg_lsn - restart_lsn)::bigint from pg_replication_slots`, written); behind > 0 {
			return fmt.Errorf("the slot still holds %d bytes of the other table's WAL", behind)
		}
		return nil
	})
	if status := newHTTPStatusClient(p.MonitorURL).waitForStatus(t, "ok"); *status.DeadLetters != 0 {
		t.Errorf("the heartbeat records caused %d dead letters", *status.DeadLetters)
	}
}

func TestAuditTracksLateCommitAndIgnoresRollback(t *testing.T) {
	f := newFixture(t)
	// The command service times out long transactions, so the test performs its writes directly.
	pay := func(name string) pgx.Tx {
		id := f.placeOrder(name).OrderID
		tx, err := f.writeDB.Begin(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback(context.WithoutCancel(t.Context())) }) // needed only if the test fails early
		tokens, err := outbox.Append(t.Context(), tx, outbox.Event{
			Aggregate: event.Aggregate{Type: "order", ID: id}, Type: "OrderStatusChanged", Data: map[string]string{"status": "paid"},
		})
		require.NoError(t, err)
		_, err = tx.Exec(t.Context(), `with paid as (update orders set version = 2, status = 'paid' where id = $1)
			insert into order_history values ($1, 2, 'OrderStatusChanged', 'paid', $2)`, id, tokens[0].OccurredAt)
		require.NoError(t, err)
		return tx
	}
	late, undone := pay("late"), pay("undone")
	runConcurrently(t, 100, func(n int) error {
		_, err := f.trySendCommand(newPlaceCommand(f.newOrder(n)))
		return err
	})
	f.waitUntilFreshAfter(t, "/v1/orders", time.Now())
	require.NoError(t, f.compareWithModel())

	// The late row commits below the position that the audit has scanned and pruned, while the connector is paused.
	resume := f.pauseConnector(t)
	require.NoError(t, undone.Rollback(t.Context()))
	require.NoError(t, late.Commit(t.Context()))
	f.orders[f.formatID("late")].recordEvent("OrderStatusChanged", "paid")
	committedBy := time.Now()
	waitForMetrics(t, f.MonitorURL, map[string]float64{"freshet_pending_events": 1})
	if resp := f.sendQuery("/v1/orders"); resp.getFreshAsOf().After(committedBy) {
		t.Errorf("Fresh-As-Of is %v, but a commit at %v is missing", resp.getFreshAsOf(), committedBy)
	}
	resume()
	f.waitUntilFreshAfter(t, "/v1/orders", committedBy)
	require.NoError(t, f.compareWithModel())
	monitorClient := newHTTPStatusClient(f.MonitorURL)
	monitorClient.waitForVerdict(t, f.formatID("undone"), "fresh at null, 1/1: null")
	monitorClient.waitForStatus(t, "ok")
}

func TestPruningDeletesOnlyAppliedEvents(t *testing.T) {
	f := newFixture(t)
	resume := f.pauseConnector(t)
	f.placeOrder("a")
	f.changeStatus(f.formatID("a"), "paid")
	rows := f.listOutboxRows()
	f.produceRecords(t, rows[0])
	waitUntilTrue(t, f.writeDB, `select array_agg(version) = '{2}' from outbox where aggregateid = $1`, f.formatID("a"))
	resume()
	waitUntilTrue(t, f.writeDB, `select not exists (table outbox)`)

	// The inbox retention is 1 hour, so pruning deletes every event except rows[1].
	inbox := f.getServingGeneration(t) + ".inbox_messages"
	kept := `select array_agg(event_id::text) = array[$1] from ` + inbox + ` where applied_at < $2`
	require.NoError(t, f.WaitForHeartbeat(t.Context()))
	before := time.Now()
	if n := queryScalar[int](t, f.readDB, `select count(*) from `+inbox+` where event_id in ($1, $2)`, rows[0].ID, rows[1].ID); n != 2 {
		t.Errorf("the inbox has %d of 2 recent events", n)
	}
	execSQL(t, f.readDB, `update `+inbox+` set applied_at = applied_at - interval '61 minutes' where event_id <> '`+rows[1].ID+`'`)
	waitUntilTrue(t, f.readDB, kept, rows[1].ID, before)
	f.produceRecords(t, rows...)
	f.checkAfterDrain()
}
