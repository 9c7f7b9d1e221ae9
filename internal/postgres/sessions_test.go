package postgres_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/test/testdb"
)

// openSession runs statements, and returns once they have finished or wait for a lock.
func openSession(t *testing.T, pool *pgxpool.Pool, statements string) (pid int32) {
	t.Helper()
	conn, err := pgx.ConnectConfig(t.Context(), pool.Config().ConnConfig)
	require.NoError(t, err)
	pid = int32(conn.PgConn().PID())
	var running sync.WaitGroup
	running.Go(func() { _, _ = conn.Exec(t.Context(), statements) }) // it is canceled if it still waits
	t.Cleanup(func() { running.Wait(); _ = conn.Close(context.Background()) })
	for isIdleOrBlocked := false; !isIdleOrBlocked; time.Sleep(10 * time.Millisecond) {
		require.NoError(t, pool.QueryRow(t.Context(), `select query <> '' and (state <> 'active' or wait_event_type = 'Lock') is true
			from pg_stat_activity where pid = $1`, pid).Scan(&isIdleOrBlocked))
	}
	return pid
}

// connectWithoutPrivileges returns a connection that cannot read other sessions' activity.
func connectWithoutPrivileges(t *testing.T, pool *pgxpool.Pool) *pgx.Conn {
	t.Helper()
	conn, err := pgx.ConnectConfig(t.Context(), pool.Config().ConnConfig)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	_, err = conn.Exec(t.Context(), `set role freshet_command`)
	require.NoError(t, err)
	return conn
}

func TestFindBlockersReturnsHeadOfLockQueue(t *testing.T) {
	const asFreshet, updatePrunes = "begin; set local application_name = 'freshet'; ", "update freshet.prunes set number = 1"
	for _, c := range []struct {
		name string
		// The first of sessions is the blocker, unless expectedTables is empty.
		sessions, expectedTables []string
	}{
		{"exclusive lock without a waiter", []string{"begin; lock freshet.prunes"}, []string{"freshet.prunes"}},
		{"index build", []string{"begin; create index on outbox (type)", "delete from outbox"}, []string{"public.outbox"}},
		{"reader ahead of DDL", []string{"begin; table outbox", "alter table outbox add c int", "table outbox"}, []string{"public.outbox"}},
		{"row lock", []string{"begin; " + updatePrunes, asFreshet + updatePrunes}, []string{"freshet.prunes"}},
		{"slot creation", []string{"begin; select pg_current_xact_id()", "select pg_create_logical_replication_slot('waiting', 'pgoutput', true)"}, []string{""}},
		{"lock without a waiter", []string{"begin; create index on outbox (type)"}, nil},
		{"another table", []string{"begin; lock public.other", "table public.other"}, nil},
		{"Freshet's own transaction", []string{asFreshet + "lock outbox", "table outbox"}, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			pool := testdb.New(t)
			_, err := pool.Exec(t.Context(), `create table public.other ()`)
			require.NoError(t, err)
			var pids []int32
			for _, statements := range c.sessions {
				pids = append(pids, openSession(t, pool, statements))
			}
			conn := connectWithoutPrivileges(t, pool)
			var blockers []postgres.Blocker
			for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
				blockers, err = postgres.FindBlockers(t.Context(), conn, "waiting")
				require.NoError(t, err)
				if len(blockers) >= len(c.expectedTables) {
					break
				}
			}
			if !slices.EqualFunc(blockers, c.expectedTables, func(b postgres.Blocker, table string) bool {
				return b.PID == pids[0] && b.Table == table && b.Role == "freshet"
			}) {
				t.Errorf("expected session %d for %q, got %#v", pids[0], c.expectedTables, blockers)
			}
		})
	}
}

func TestWaitForWriteTransactionsReturnsOpenSessions(t *testing.T) {
	pool, otherDatabase := testdb.New(t), testdb.New(t)
	openSession(t, pool, "begin; table outbox")
	writerPID := openSession(t, otherDatabase, "begin; select pg_current_xact_id()")
	conn := connectWithoutPrivileges(t, pool)
	sessions, err := postgres.WaitForWriteTransactions(t.Context(), conn, time.Second)
	require.NoError(t, err)
	if len(sessions) != 1 || sessions[0].PID != writerPID {
		t.Fatalf("expected session %d, got %v", writerPID, sessions)
	}

	idlePID := openSession(t, pool, "select 1")
	for pid, expected := range map[int32]bool{writerPID: true, idlePID: false} {
		if isTerminated, err := postgres.TerminateSession(t.Context(), pool, pid); isTerminated != expected || err != nil {
			t.Errorf("terminate session %d: expected %t, got %t (error: %v)", pid, expected, isTerminated, err)
		}
	}
	sessions, err = postgres.WaitForWriteTransactions(t.Context(), conn, 10*time.Second)
	require.NoError(t, err)
	if len(sessions) > 0 {
		t.Errorf("still open: %v", sessions)
	}
}
