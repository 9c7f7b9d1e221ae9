package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

const lockPollInterval = 100 * time.Millisecond

// AcquireAdvisoryLock waits for the advisory lock lockID, and holds it on a dedicated connection until unlock is called. The lock
// is transaction-level, since a pooler would pass a session-level lock to its next client.
func AcquireAdvisoryLock(ctx context.Context, config *pgx.ConnConfig, lockID int64) (unlock func(), _ error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = conn.Close(ctx) } // which ends the transaction
	_, err = conn.Exec(ctx, `begin isolation level read committed; set local idle_in_transaction_session_timeout = 0`)
	// A blocking lock call would delay a CREATE INDEX CONCURRENTLY of the lock's holder.
	for ; err == nil; time.Sleep(lockPollInterval) {
		var isLocked bool
		if err = conn.QueryRow(ctx, `select pg_try_advisory_xact_lock($1)`, lockID).Scan(&isLocked); isLocked {
			return unlock, nil
		}
	}
	unlock()
	return nil, err
}
