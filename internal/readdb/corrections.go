package readdb

import (
	"context"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/txid"
)

// Correction is the result of comparing sources with their mirrors in one snapshot. The rows that differed are the records of a
// pending transaction, which commutes with all others, since images are a signed multiset.
type Correction struct {
	// Number is one more than that of the latest correction in the comparison's snapshot, so no difference is corrected twice.
	Number       int64
	Snapshot     txid.Snapshot
	Fingerprints []string
	IsApplied    bool
}

// GetTransactionID returns the id of c's pending transaction.
func (c Correction) GetTransactionID() txid.ID { return txid.ID{StartMicros: c.Number} }

// InsertCorrection fails with a unique violation if another comparison has stored its own first.
func InsertCorrection(ctx context.Context, tx postgres.DB, g Generation, c Correction) error {
	_, err := tx.Exec(ctx, `insert into `+g.QuoteTable(correctionsTable)+` values ($1, $2::text::pg_snapshot, $3, $4)`,
		c.Number, c.Snapshot.Text, c.Fingerprints, c.IsApplied)
	return err
}

// IsCorrection reports whether t has the records of a [Correction].
func (t PendingTransaction) IsCorrection() bool { return t.ID.Number == 0 }

// QueueMarkCorrectionApplied also deletes the corrections that are too old to conflict with a comparison in progress.
func QueueMarkCorrectionApplied(batch *pgx.Batch, g Generation, id txid.ID) {
	number := id.StartMicros
	batch.Queue(`update `+g.QuoteTable(correctionsTable)+` set is_applied = true where number = $1`, number)
	batch.Queue(`delete from `+g.QuoteTable(correctionsTable)+` where number < $1::bigint - 10000`, number)
}
