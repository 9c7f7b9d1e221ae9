package writedb

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

const (
	registerAttempts  = 2
	outboxWaitTimeout = time.Minute
)

// AggregateType is a kind of aggregate whose events the outbox accepts.
type AggregateType struct {
	Name       string
	Partitions int
}

// ListAggregateTypes lists the registered types by name.
func ListAggregateTypes(ctx context.Context, db postgres.DB) ([]AggregateType, error) {
	rows, _ := db.Query(ctx, `select name, partitions from freshet.aggregate_types order by name`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[AggregateType])
}

// RegisterType makes the outbox accept events of t, whose topic must exist. It is idempotent. For a new type it first waits for
// the transactions that use the outbox, such as a new connector's snapshot. Each attempt then blocks every Append for at most 2 s.
func RegisterType(ctx context.Context, db postgres.DB, t AggregateType) (err error) {
	for range registerAttempts {
		if err := waitForOutboxTransactions(ctx, db, t.Name); err != nil {
			return err
		}
		if _, err = db.Exec(ctx, `select freshet.register_aggregate_type($1, $2)`, t.Name, t.Partitions); !postgres.IsContention(err) {
			return err
		}
	}
	return fmt.Errorf("long transactions keep using the outbox; try again under lower load: %w", err)
}

// waitForOutboxTransactions polls, since every Append would queue behind a wait for the lock.
func waitForOutboxTransactions(ctx context.Context, db postgres.DB, newType string) error {
	var transactions []string
	for startedAt := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		var pids *string
		err := db.QueryRow(ctx, `
			select array_agg(virtualtransaction), string_agg(distinct pid::text, ', ') from pg_locks
			where database = (select oid from pg_database where datname = current_database()) and relation = 'public.outbox'::regclass
				and ($1::text[] is null or virtualtransaction = any($1)) and not exists (select from freshet.aggregate_types where name = $2)`,
			transactions, newType).Scan(&transactions, &pids)
		if err != nil || pids == nil {
			return err
		}
		if time.Since(startedAt) > outboxWaitTimeout {
			return fmt.Errorf("a long transaction is using the outbox (pid %s); try again once it has ended", *pids)
		}
	}
}

// SetPartitionCount stores the partition count of t's topic, which determines the partitions that receive heartbeat records.
func SetPartitionCount(ctx context.Context, db postgres.DB, t AggregateType) error {
	_, err := db.Exec(ctx, `update freshet.aggregate_types set partitions = $2 where name = $1`, t.Name, t.Partitions)
	return err
}
