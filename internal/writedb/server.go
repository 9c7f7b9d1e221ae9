package writedb

import (
	"context"
	"time"

	"freshet.test/freshet/internal/postgres"
)

// Server is the state of the write database that the read side depends on.
type Server struct {
	Now, StartedAt time.Time
	PruneNumber    int64
	// SourceID distinguishes this database from all others except its own copies. Deployment is its FRESHET_NAME.
	SourceID, Deployment string
}

// DescribeServer reads the write database's clock, start time, prune number and identity.
func DescribeServer(ctx context.Context, db postgres.DB) (s Server, err error) {
	err = db.QueryRow(ctx, `select clock_timestamp(), pg_postmaster_start_time(), number, source_id, name from freshet.prunes, freshet.deployment`).
		Scan(&s.Now, &s.StartedAt, &s.PruneNumber, &s.SourceID, &s.Deployment)
	return s, err
}

// ReadStorageID returns a value that changes when the database, or its table of versions, is created again or
// truncated, as by pg_restore into a running server. VACUUM FULL changes it too.
func ReadStorageID(ctx context.Context, db postgres.DB) (id string, err error) {
	err = db.QueryRow(ctx, `select pg_relation_filepath('freshet.aggregate_versions')`).Scan(&id)
	return id, err
}
