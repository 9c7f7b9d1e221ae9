package doctor

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/monitor"
	"freshet.test/freshet/sql"
)

const (
	minPostgresVersion = 15
	maxClockSkew       = time.Second
)

// checkDatabase runs the checks that apply to both databases, and reports whether db is reachable and has a supported version.
func (c *checker) checkDatabase(ctx context.Context, stage monitor.Stage, db *pgxpool.Pool) (isUsable bool) {
	c.runCheck(ctx, stage, "server", func(ctx context.Context) finding {
		var majorVersion int
		var encoding string
		var hasLZ4, isReadOnly bool
		queryServer := func() error {
			return db.QueryRow(ctx, `
				select current_setting('server_version_num')::int / 10000, current_setting('server_encoding'), current_setting('transaction_read_only')::boolean,
					exists (select from pg_settings where name = 'default_toast_compression' and 'lz4' = any(enumvals))`,
			).Scan(&majorVersion, &encoding, &isReadOnly, &hasLZ4)
		}
		err := queryServer()
		if err == nil {
			db.Reset() // a pooler that does not track prepared statements rejects the same one from a second client
			err = queryServer()
		}
		switch isUsable = err == nil && majorVersion >= minPostgresVersion; {
		case isPreparedStatementError(err):
			return classifyError(err)
		case err != nil:
			return c.newUnreachableFailure(stage, err)
		}
		var failures []finding
		if majorVersion < minPostgresVersion || !hasLZ4 {
			failures = append(failures, newFailure("use PostgreSQL 15 or later, built with lz4", "PostgreSQL %d is too old, or lacks lz4", majorVersion))
		}
		if encoding != "UTF8" {
			failures = append(failures, newFailure("use a database that was created with encoding 'UTF8'", "the encoding is %s", encoding))
		}
		if isReadOnly {
			failures = append(failures, newFailure("connect to the primary, with default_transaction_read_only off", "the database is read-only"))
		}
		return mergeFailures(failures, newSuccess("PostgreSQL %d", majorVersion))
	})
	if isUsable {
		c.runCheck(ctx, stage, "clock", func(ctx context.Context) finding { return checkClock(ctx, db) })
	}
	return isUsable
}

func checkClock(ctx context.Context, db *pgxpool.Pool) finding {
	var serverTime time.Time
	startedAt := time.Now()
	if err := db.QueryRow(ctx, `select clock_timestamp()`).Scan(&serverTime); err != nil {
		return classifyError(err)
	}
	// The round-trip time does not count as skew.
	if skew := max(startedAt.Sub(serverTime), time.Until(serverTime)); skew > maxClockSkew {
		return newWarning("synchronize the clocks with NTP",
			"the clock differs from this machine's by %v, which affects clients that compare Fresh-As-Of or an event's time with their own clock", skew.Round(100*time.Millisecond))
	}
	return newSuccess("within %v of this machine's", maxClockSkew)
}

func checkMigrations(ctx context.Context, db *pgxpool.Pool, tables sql.Tables) finding {
	var appliedVersion int
	switch err := db.QueryRow(ctx, `select coalesce(max(version_id), 0) from `+tables.VersionTable+` where is_applied`).Scan(&appliedVersion); {
	case err != nil:
		return classifyError(err)
	case appliedVersion < tables.Latest():
		return newFailure("freshet migrate", "Freshet's tables are at version %d of %d", appliedVersion, tables.Latest())
	case appliedVersion > tables.Latest():
		return newWarning("use the newer freshet that migrated them", "Freshet's tables are at version %d, and this program knows %d", appliedVersion, tables.Latest())
	}
	return newSuccess("at version %d", appliedVersion)
}
