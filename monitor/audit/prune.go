package audit

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

func (a *Auditor) pruneAppliedRows(ctx context.Context, p *page) error {
	if len(p.appliedRows) == 0 {
		return nil
	}
	return writedb.PruneRows(ctx, a.Write, p.appliedRows, p.pruneNumber)
}

// maintainGenerations needs only the read database, so it also runs while the scan fails.
func (a *Auditor) maintainGenerations(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	generations, err := readdb.ListGenerations(ctx, a.Read, "")
	if err != nil {
		return err
	}
	generations = slices.DeleteFunc(generations, func(g readdb.Generation) bool { return g.State == readdb.Retired || !g.HasEngineTables })
	err = postgres.RunBatch(ctx, a.Read, func(batch *pgx.Batch) {
		for _, g := range generations {
			readdb.QueueResetFutureFreshness(batch, g)
			readdb.QueueDeleteObsoleteDeadLetters(batch, g)
		}
	})
	for _, g := range generations {
		// Prune several pages, because more than inboxPageSize events can arrive per inboxPruneInterval.
		for pageCount, prunedCount := 0, int64(inboxPageSize); err == nil && prunedCount == inboxPageSize && pageCount < 5; pageCount++ {
			prunedCount, err = readdb.PruneInbox(ctx, a.Read, g, a.InboxRetention, inboxPageSize)
		}
	}
	return err
}
