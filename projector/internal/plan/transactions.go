package plan

import (
	"cmp"
	"slices"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/txid"
)

// The records of a transaction that has not ended stay in memory up to these limits, and are stored as pending beyond them.
const (
	maxHeldRecords = 20_000
	maxHeldBytes   = 4 << 20
)

// Transaction is a run of one transaction's records.
type Transaction struct {
	ID txid.ID
	// Records are distinct, and sorted by id.
	Records []*Delivery
	// ExpectedCount is from its END marker, or 0 if none followed. A snapshot and a resend have none that counts.
	ExpectedCount int64
	// HasTruncation is true if it truncated a source, whose rows only a correction removes.
	HasTruncation bool
}

// RowBatch is the plan for consecutive records of one partition of captured rows.
type RowBatch struct {
	// Checkpoints is empty if all records are held.
	Checkpoints []CheckpointMove
	// Transactions are in commit order, where markers delimit them.
	Transactions []Transaction
	// NonEvents has the heartbeat, foreign and unreadable records.
	NonEvents []Decision
	// Held is the start of a transaction that has not ended. The checkpoint stays before it, and it precedes the next batch.
	Held []*Delivery
	// HasEnd is true if the batch has an END marker.
	HasEnd bool
}

// GroupTransactions groups deliveries, which are in offset order.
func GroupTransactions(deliveries []*Delivery) (b RowBatch) {
	consumedCount := len(deliveries) - countHeldRecords(deliveries)
	b.Held, b.Checkpoints = slices.Clone(deliveries[consumedCount:]), listCheckpointMoves(deliveries[:consumedCount])
	isOpen := false
	for _, d := range deliveries[:consumedCount] {
		switch last := len(b.Transactions) - 1; {
		case d.Outcome != "":
			b.NonEvents = append(b.NonEvents, Decision{d, d.Outcome, d.Err})
		case d.Marker != nil:
			if isOpen && d.Marker.IsEnd && d.Marker.Number == uint32(b.Transactions[last].ID.Number) {
				b.Transactions[last].ExpectedCount = d.Marker.RecordCount
			}
			isOpen, b.HasEnd = false, b.HasEnd || d.Marker.IsEnd
		case isOpen && b.Transactions[last].ID == d.Rows.Transaction:
			b.Transactions[last].Records = append(b.Transactions[last].Records, d)
		default:
			isOpen, b.Transactions = true, append(b.Transactions, Transaction{ID: d.Rows.Transaction, Records: []*Delivery{d}})
		}
	}
	b.Transactions = mergeRepeatedTransactions(b.Transactions)
	return b
}

// countHeldRecords counts back to the BEGIN marker, or to the first record, of a transaction that has no END marker yet.
func countHeldRecords(deliveries []*Delivery) (heldCount int) {
	var open *txid.ID
	byteCount := 0
	for i, d := range slices.Backward(deliveries) {
		isRows := d.Outcome == "" && d.Rows != nil
		switch byteCount += len(d.Record.Value); {
		case d.Outcome == "" && d.Marker != nil && d.Marker.IsEnd, isRows && open != nil && *open != d.Rows.Transaction:
			return heldCount
		case len(deliveries)-i > maxHeldRecords || byteCount > maxHeldBytes:
			// The last record tells which transaction the END marker belongs to.
			return min(1, heldCount)
		case d.Outcome == "" && d.Marker != nil:
			return len(deliveries) - i
		case isRows:
			open, heldCount = &d.Rows.Transaction, len(deliveries)-i
		}
	}
	return heldCount
}

// mergeRepeatedTransactions joins the runs of each transaction at its first one, and removes repeated records.
func mergeRepeatedTransactions(runs []Transaction) (merged []Transaction) {
	indexes := make(map[txid.ID]int, len(runs))
	for _, run := range runs {
		if i, isRepeated := indexes[run.ID]; isRepeated {
			merged[i].Records, merged[i].ExpectedCount = append(merged[i].Records, run.Records...), cmp.Or(merged[i].ExpectedCount, run.ExpectedCount)
		} else {
			indexes[run.ID], merged = len(merged), append(merged, run)
		}
	}
	for i, t := range merged {
		slices.SortFunc(t.Records, func(a, b *Delivery) int { return cmp.Compare(a.Rows.ID, b.Rows.ID) })
		merged[i].Records = slices.CompactFunc(t.Records, func(a, b *Delivery) bool { return a.Rows.ID == b.Rows.ID })
		merged[i].HasTruncation = slices.ContainsFunc(merged[i].Records, func(d *Delivery) bool { return d.Rows.IsTruncation && !d.IsIgnored })
	}
	return merged
}

// CountApplicable returns how many of b's first transactions can be applied while none is pending. The others become pending.
func (b RowBatch) CountApplicable() int {
	if i := slices.IndexFunc(b.Transactions, func(t Transaction) bool { return t.HasTruncation || int64(len(t.Records)) != t.ExpectedCount }); i >= 0 {
		return i
	}
	return len(b.Transactions)
}

// SelectPending returns the pending transactions to apply together, and how many records those still lack. cut is the set that a
// manifest allows. Without one it is nil, and needsManifest is true unless all are known to be complete and in order.
func SelectPending(pending []readdb.PendingTransaction, cut map[txid.ID]bool) (selected []readdb.PendingTransaction, missingCount int64, needsManifest bool) {
	for _, t := range pending {
		if cut == nil && (t.NeedsManifest || t.RecordCount != t.ExpectedCount) {
			return nil, 0, true
		}
		if cut == nil || cut[t.ID] {
			selected, missingCount = append(selected, t), missingCount+max(0, t.ExpectedCount-t.RecordCount)
		}
	}
	return selected, missingCount, false
}
