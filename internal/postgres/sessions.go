package postgres

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// These queries read only catalogs that every role may read, so they need no privilege and work while Freshet's tables
// are locked. They never read a query's text, which may contain data.

// Session is a backend with an open transaction.
type Session struct {
	// PID is 0 for a prepared transaction, which has no backend.
	PID                         int32
	Role, Application, Database string
}

func (s Session) String() string {
	if s.PID == 0 {
		return "a prepared transaction (see pg_prepared_xacts)"
	}
	return fmt.Sprintf("session %d (role %q, application %q, database %q)", s.PID, s.Role, s.Application, s.Database)
}

const sessionColumns = `coalesce(pid, 0), coalesce(usename::text, ''), coalesce(application_name, ''), coalesce(datname::text, '')`

// Blocker is a session at the head of a lock queue in which the pipeline waits.
type Blocker struct {
	Session
	// Table is empty if the waiting session is the WAL sender of the connector's slot.
	Table string
}

// FindBlockers lists the sessions that block reads or writes of Freshet's tables or a generation's, or the WAL sender
// of slotName. It omits Freshet's own transactions unless they block the WAL sender: [TerminateStalledWriters] ends those.
func FindBlockers(ctx context.Context, db DB, slotName string) ([]Blocker, error) {
	rows, _ := db.Query(ctx, `
		with recursive locks as materialized (table pg_locks),
		table_locks as (
			select pid, mode, granted, format('%I.%I', nspname, relname) as table_name
			from locks join pg_class c on c.oid = relation join pg_namespace n on n.oid = relnamespace
			where locktype = 'relation' and database = (select oid from pg_database where datname = current_database())
				and relkind in ('r', 'p') and (nspname ~ '^freshet$|_g[0-9]+$' or (nspname, relname) = ('public', 'outbox'))
		),
		long_waits as (select pid from locks where waitstart < clock_timestamp() - interval '1 second'),
		queue (pid, table_name, is_blocker) as (
			select pid, table_name, false from table_locks where not granted and mode in ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')
			-- The sessions that waited for this lock may have timed out.
			union select coalesce(pid, 0), table_name, true from table_locks where mode = 'AccessExclusiveLock'
			-- A wait for a row lock names no table, but the session holds a lock on that table.
			union select pid, table_name, false from long_waits join table_locks using (pid) join pg_stat_activity using (pid)
				where application_name = 'freshet'
			union select pid, '', false from long_waits join pg_replication_slots on active_pid = pid where slot_name = $1
			union select blocker, table_name, true from queue, unnest(pg_blocking_pids(pid)) as blocker
		)
		select distinct on (pid) `+sessionColumns+`, table_name from queue left join pg_stat_activity using (pid)
		where is_blocker and pg_blocking_pids(pid) = '{}' and (table_name = '' or application_name is distinct from 'freshet')
		order by pid, table_name <> '', (pid, table_name) not in (select coalesce(pid, 0), table_name from table_locks), table_name`, slotName)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Blocker])
}

// WaitForWriteTransactions waits until the write transactions that are open now, in any database of the server, have
// ended, as the creation of a logical replication slot does. It returns those that are still open after timeout.
func WaitForWriteTransactions(ctx context.Context, db DB, timeout time.Duration) ([]Session, error) {
	const locks = `pg_locks left join pg_stat_activity using (pid) where locktype = 'transactionid' and granted and mode = 'ExclusiveLock'`
	var transactionIDs []string
	if err := db.QueryRow(ctx, `select array_agg(transactionid::text) from `+locks).Scan(&transactionIDs); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(timeout); ; time.Sleep(100 * time.Millisecond) {
		rows, _ := db.Query(ctx, `select distinct `+sessionColumns+` from `+locks+` and transactionid::text = any($1) order by 1`, transactionIDs)
		sessions, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Session])
		if len(sessions) == 0 || time.Now().After(deadline) {
			return sessions, err
		}
	}
}

// TerminateSession ends the backend pid, which rolls back its transaction. It reports false, and does nothing, if that
// backend has no open transaction.
func TerminateSession(ctx context.Context, db DB, pid int32) (isTerminated bool, err error) {
	err = db.QueryRow(ctx, `
		select case when exists (select from pg_locks where pid = $1 and locktype = 'virtualxid' and granted)
			then pg_terminate_backend($1) else false end`, pid).Scan(&isTerminated)
	return isTerminated, err
}

// TerminateStalledWriters terminates this role's transactions from [BeginBatch] that wait for a suspended or disconnected client
// and block another session. PostgreSQL's timeouts do not cover a client that stalls in the middle of a pipeline.
func TerminateStalledWriters(ctx context.Context, pool *pgxpool.Pool) error {
	terminated, err := pool.Exec(ctx, `
		select pg_terminate_backend(pid) from pg_stat_activity
		where usename = current_user and application_name = 'freshet' and wait_event_type = 'Client'
			and state_change < clock_timestamp() - interval '4 seconds'
			and pid in (select unnest(pg_blocking_pids(pid)) from pg_stat_activity where wait_event_type = 'Lock')`)
	if terminated.RowsAffected() > 0 {
		slog.Warn("ended the transaction of a process that has stalled", "transactions", terminated.RowsAffected())
	}
	return err
}
