package readdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// Freshness is a generation's confirmed freshness, on the read database's clock.
type Freshness struct {
	// AsOf is a time before which every committed event is in the tables.
	AsOf time.Time
	// OthersAsOf is the same for any one aggregate that is not in ParkedKeys.
	OthersAsOf time.Time
	// ParkedKeys has the sorted [FormatParkedKey] of each aggregate that has a parked event, unless there are too many.
	ParkedKeys []string
	// ParkedCount is the number of those aggregates.
	ParkedCount int64
}

// FormatParkedKey returns a's element of [Freshness].ParkedKeys.
func FormatParkedKey(a event.Aggregate) string { return a.Type + "/" + a.ID }

// SaveFreshness stores f, unless a restore has set g's prune number below pruneNumber, its value during the audit. AsOf decreases
// only if the clock has stepped back.
func SaveFreshness(ctx context.Context, db postgres.DB, g Generation, pruneNumber int64, f Freshness) error {
	_, err := db.Exec(ctx, `
		update `+g.QuoteTable("freshness")+`
		set fresh_as_of = greatest(`+replaceFuture("fresh_as_of")+`, `+replaceFuture("$1")+`),
			others_as_of = greatest(`+replaceFuture("fresh_as_of")+`, `+replaceFuture("$2")+`), held = coalesce($3::text[], '{}'), held_back = $4
		where coalesce(prune_number, 0) >= $5`,
		f.AsOf, f.OthersAsOf, f.ParkedKeys, f.ParkedCount, pruneNumber)
	return err
}

// replaceFuture returns SQL that gives 1970, which means unknown, for a timestamp from before the clock stepped back.
func replaceFuture(timestamp string) string {
	return `case when ` + timestamp + ` <= clock_timestamp() then ` + timestamp + ` else 'epoch' end`
}

// QueueResetFutureFreshness makes g's freshness unknown if it is in the future, before the clock catches up with it.
func QueueResetFutureFreshness(batch *pgx.Batch, g Generation) {
	batch.Queue(`update ` + g.QuoteTable("freshness") + ` set fresh_as_of = 'epoch', others_as_of = 'epoch'
		where greatest(fresh_as_of, others_as_of) > clock_timestamp()`)
}

// ReadFreshAsOf returns g's [Freshness].AsOf, or nil if that is unknown.
func ReadFreshAsOf(ctx context.Context, db postgres.DB, g Generation) (asOf *time.Time, err error) {
	err = db.QueryRow(ctx, `select (select nullif(`+replaceFuture("fresh_as_of")+`, 'epoch') from `+g.QuoteTable("freshness")+`)`).Scan(&asOf)
	return asOf, err
}
