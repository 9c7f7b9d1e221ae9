package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const diskFullCode = "53100"

// ProbeDisk makes the server write a temporary file of 1 MiB in the database's default tablespace. PostgreSQL has no function for
// free space, and a write to a table may fit in an existing page.
func ProbeDisk(ctx context.Context, pool *pgxpool.Pool) error {
	return RunBatch(ctx, pool, func(batch *pgx.Batch) {
		batch.Queue(`select set_config('work_mem', '64kB', true), set_config('temp_tablespaces', '', true)`)
		batch.Queue(`select count(*) from unnest(array_fill(repeat('x', 1024), array[1024]))`)
	})
}

// IsDiskFull reports whether err is PostgreSQL's disk_full.
func IsDiskFull(err error) bool { return hasCode(err, diskFullCode) }

// IsDiskFullMessage is [IsDiskFull] for an error that was stored as text.
func IsDiskFullMessage(message string) bool {
	return strings.Contains(message, "(SQLSTATE "+diskFullCode+")")
}
