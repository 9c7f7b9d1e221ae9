package readdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// QueueReadInbox calls visit with each of ids that g has applied and not yet pruned from its inbox.
func QueueReadInbox(batch *pgx.Batch, g Generation, ids []event.ID, visit func(event.ID)) {
	batch.Queue(`select event_id from `+g.QuoteTable("inbox_messages")+` where event_id = any($1)`, toUUIDArray(ids)).
		Query(func(rows pgx.Rows) error { return forEachID(rows, visit) })
}

// QueueWriteInbox records that g has applied ids.
func QueueWriteInbox(batch *pgx.Batch, g Generation, ids []event.ID) {
	if len(ids) > 0 {
		batch.Queue(`insert into `+g.QuoteTable("inbox_messages")+` (event_id) select unnest($1::uuid[])`, toUUIDArray(ids))
	}
}

// PruneInbox deletes up to limit inbox rows that are older than age, and returns their count.
func PruneInbox(ctx context.Context, db postgres.DB, g Generation, age time.Duration, limit int) (int64, error) {
	// Ids are UUIDv7, so the oldest sort first. The check of the first row avoids reading a page when none has expired.
	inbox := g.QuoteTable("inbox_messages")
	pruned, err := db.Exec(ctx, `
		delete from `+inbox+` where ctid = any(array(select ctid from `+inbox+` order by event_id limit $2)) and applied_at < now() - $1::interval
			and (select applied_at from `+inbox+` order by event_id limit 1) < now() - $1::interval`, age, limit)
	return pruned.RowsAffected(), err
}
