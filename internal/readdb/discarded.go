package readdb

import (
	"context"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// DiscardOutboxRows lets the audit prune outbox rows that projection will never apply.
func DiscardOutboxRows(ctx context.Context, db postgres.DB, projection string, ids []event.ID) error {
	_, err := db.Exec(ctx, `
		insert into freshet.discarded (projection, kind, id) select $1, 'outbox_row', unnest($2::uuid[]) on conflict do nothing`,
		projection, toUUIDArray(ids))
	return err
}

// DiscardDeadLetters deletes letters, whose aggregates have been reloaded, and prevents every generation of projection
// from parking them again.
func DiscardDeadLetters(ctx context.Context, db postgres.DB, projection string, letters []DeadLetter) error {
	var unreadableIDs []int64
	var eventIDs []string
	for _, letter := range letters {
		if letter.Reason == Unreadable {
			unreadableIDs = append(unreadableIDs, letter.ID)
		} else {
			eventIDs = append(eventIDs, *letter.EventID)
		}
	}
	// A generation that is being built keeps its readable copies, which make it reload their aggregates before it serves.
	const recordID = `coalesce(event_id, encode(substring(identity for 16), 'hex')::uuid)`
	_, err := db.Exec(ctx, `
		with chosen as (
			select 'unreadable' as kind, `+recordID+` as id from freshet.parked where id = any($2)
			union select 'event', unnest($3::text[])::uuid
		), stored as (
			insert into freshet.discarded (projection, kind, id) select $1, kind, id from chosen on conflict do nothing
		)
		delete from freshet.parked
		where generation in (select id from freshet.generations where projection = $1) and reason = 'unreadable'
			and `+recordID+` in (select id from chosen where kind = 'unreadable')`,
		projection, unreadableIDs, eventIDs)
	return err
}
