package audit

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/backlog"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

// EstimateStaleObjects takes the same time for any backlog, unlike a scan. It samples the outbox, and counts the rows
// that are their aggregate's next event in the slowest of serving: a stale aggregate has exactly one.
func (d Databases) EstimateStaleObjects(ctx context.Context, serving []readdb.Generation, staleAfter time.Duration) (int64, error) {
	sample, probability, err := writedb.SampleOutbox(ctx, d.Write, staleAfter)
	if err != nil {
		return 0, err
	}
	predecessors := slices.Clone(sample)
	for i := range predecessors {
		predecessors[i].Version, predecessors[i].OccurredAt = sample[i].Version-1, time.Time{}
	}
	rows, isUnapplied := slices.Concat(sample, predecessors), map[*writedb.Row]bool{}
	if err := postgres.RunWithConnection(ctx, d.Read, func(conn *pgxpool.Conn) error {
		for _, g := range serving {
			unapplied, err := backlog.FindUnappliedRows(ctx, conn, g, rows)
			if err != nil {
				return err
			}
			for _, row := range unapplied {
				isUnapplied[row] = true
			}
		}
		return nil
	}); err != nil {
		return 0, err
	}
	nextEventCount := 0
	for i, row := range sample {
		if isUnapplied[&rows[i]] && (row.Version == 1 || !isUnapplied[&rows[len(sample)+i]]) {
			nextEventCount++
		}
	}
	return int64(float64(nextEventCount) / probability), nil
}
