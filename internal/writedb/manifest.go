package writedb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/txid"
)

// These functions read freshet.captured_rows in one snapshot, so their tx is at REPEATABLE READ.

// isBeyondHorizon is an SQL condition on a captured row. It leaves out the rows of the snapshot $1, taken at $2, and those that
// pg_restore has brought from another server.
var isBeyondHorizon = `pg_visible_in_snapshot(transaction_id, (select pg_current_snapshot())) and not ` + txid.FormatIncludes("(select $1::text::pg_snapshot)", "$2")

// ReadSnapshot returns tx's snapshot.
func ReadSnapshot(ctx context.Context, tx postgres.DB) (txid.Snapshot, error) {
	var text string
	var takenAt time.Time
	// A transaction may have started before the clock stepped back.
	if err := tx.QueryRow(ctx, `select pg_current_snapshot()::text, greatest(clock_timestamp(), max(started_at)) from freshet.captured_rows`).Scan(&text, &takenAt); err != nil {
		return txid.Snapshot{}, err
	}
	return txid.ParseSnapshot(text, takenAt)
}

// ReadManifest returns the record count of each committed transaction that horizon lacks, and that has not been pruned.
func ReadManifest(ctx context.Context, tx postgres.DB, horizon txid.Snapshot) (map[txid.ID]int64, error) {
	rows, _ := tx.Query(ctx, `select transaction_id, started_at, count(*) from freshet.captured_rows where `+isBeyondHorizon+` group by 1, 2`, horizon.Text, horizon.TakenAt)
	manifest := map[txid.ID]int64{}
	var number uint64
	var startedAt time.Time
	var recordCount int64
	_, err := pgx.ForEachRow(rows, []any{&number, &startedAt, &recordCount}, func() error {
		manifest[txid.ID{Number: number, StartMicros: startedAt.UnixMicro()}] = recordCount
		return nil
	})
	return manifest, err
}

// ForEachCapturedPayload streams the payloads of the transactions that are in neither horizon nor applied, each transaction's by
// record id. A payload is valid only during its call.
func ForEachCapturedPayload(ctx context.Context, tx postgres.DB, horizon txid.Snapshot, applied []txid.ID, visit func([]byte) error) error {
	numbers, startTimes := txid.ToColumns(applied)
	rows, _ := tx.Query(ctx, `
		select payload from freshet.captured_rows
		where `+isBeyondHorizon+` and not exists (
			select from unnest($3::xid8[], $4::timestamptz[]) as applied (number, start) where (number, start) = (transaction_id, started_at))
		order by transaction_id, started_at, split_part(left(payload, 80), ' ', 3)::bigint`,
		pgx.QueryExecModeCacheDescribe, horizon.Text, horizon.TakenAt, numbers, startTimes)
	_, err := pgx.ForEachRow(rows, []any{nil}, func() error { return visit(rows.RawValues()[0]) })
	return err
}

// HasInvisibleCommit reports whether one of ids, which have all been decoded, is not visible yet. Under synchronous replication
// that lasts until a standby has confirmed its commit.
func HasInvisibleCommit(ctx context.Context, db postgres.DB, ids []txid.ID) (isInvisible bool, err error) {
	numbers, _ := txid.ToColumns(ids)
	err = db.QueryRow(ctx, `
		select exists (select from pg_locks where locktype = 'transactionid' and transactionid in (select unnest($1::xid8[])::xid))`, numbers).Scan(&isInvisible)
	return isInvisible, err
}
