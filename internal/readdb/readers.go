package readdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
)

// This file serves the query side, which may read only the views in a projection's schema.

// GetNotificationChannel returns the channel that receives an empty notification whenever projection has applied events.
func GetNotificationChannel(projection string) string { return "freshet_" + projection }

// QueueNotify sends that notification. Queue it after the commit: inside a transaction it would serialize all commits.
func QueueNotify(batch *pgx.Batch, projection string) {
	batch.Queue(`select pg_notify($1, '')`, GetNotificationChannel(projection))
}

// ServedGeneration describes the generation behind a projection's views, and the server that holds it.
type ServedGeneration struct {
	Freshness
	AggregateTypes []string
	// Now is the read database's clock.
	Now time.Time
	// ServerStart distinguishes servers at the same address.
	ServerStart time.Time
}

// QueueReadServed fills destination once batch has run. Truncated tables are fresh as of 1970.
func QueueReadServed(batch *pgx.Batch, projection string, destination *ServedGeneration) {
	batch.Queue(`
		select coalesce(fresh_as_of, 'epoch'), coalesce(others_as_of, 'epoch'), held, coalesce(held_back, 0), aggregate_types,
			clock_timestamp(), pg_postmaster_start_time()
		from (select) as one left join ` + pgx.Identifier{projection, "freshness"}.Sanitize() + ` on singleton = true`,
	).QueryRow(func(row pgx.Row) error {
		return row.Scan(&destination.AsOf, &destination.OthersAsOf, &destination.ParkedKeys, &destination.ParkedCount, &destination.AggregateTypes, &destination.Now, &destination.ServerStart)
	})
}

// QueueReadServedStamps is [QueueReadStamps] for the generation behind a projection's views.
func QueueReadServedStamps(batch *pgx.Batch, projection, aggregateType string, ids []string) map[string]event.Stamp {
	return queueStampQuery(batch, pgx.Identifier{projection, "read_stamps"}.Sanitize()+"($1, $2)", aggregateType, ids)
}

// ServerID distinguishes servers at one address, a primary and its standbys included. It is the server's start time
// in Unix microseconds.
type ServerID int64

// GetServerID identifies the server on which s was read.
func (s ServedGeneration) GetServerID() ServerID { return ServerID(s.ServerStart.UnixMicro()) }

// ReadServerID takes one round trip, and prepares no statement on conn.
func ReadServerID(ctx context.Context, conn *pgx.Conn) (id ServerID, err error) {
	err = conn.QueryRow(ctx, `select (extract(epoch from pg_postmaster_start_time()) * 1000000)::bigint`, pgx.QueryExecModeExec).Scan(&id)
	return id, err
}
