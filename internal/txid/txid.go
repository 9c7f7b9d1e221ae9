// Package txid identifies transactions of the write database, and sets of them.
package txid

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ID identifies a transaction. PostgreSQL's id alone does not, since a crash or a restore makes it reuse ids.
type ID struct {
	// Number is pg_current_xact_id().
	Number uint64
	// StartMicros is now(), in Unix microseconds.
	StartMicros int64
}

// ToColumns returns ids as the arguments of unnest(xid8[], timestamptz[]).
func ToColumns(ids []ID) (numbers []uint64, startTimes []time.Time) {
	numbers, startTimes = make([]uint64, len(ids)), make([]time.Time, len(ids))
	for i, id := range ids {
		numbers[i], startTimes[i] = id.Number, time.UnixMicro(id.StartMicros)
	}
	return numbers, startTimes
}

// Snapshot is the set of transactions that had ended at one time.
type Snapshot struct {
	// Text is a pg_snapshot.
	Text string
	// TakenAt is not before the start of any transaction in the set. It is on the write database's clock.
	TakenAt time.Time

	xmax       uint64
	inProgress []uint64
}

// ParseSnapshot reads the text of a pg_snapshot, which is xmin:xmax:xip,xip.
func ParseSnapshot(text string, takenAt time.Time) (Snapshot, error) {
	var numbers []uint64
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ':' || r == ',' }) {
		number, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return Snapshot{}, fmt.Errorf("snapshot %q: %w", text, err)
		}
		numbers = append(numbers, number)
	}
	if len(numbers) < 2 {
		return Snapshot{}, fmt.Errorf("snapshot %q has no xmax", text)
	}
	return Snapshot{text, takenAt, numbers[1], numbers[2:]}, nil
}

// HasEnded reports whether the transaction number had ended in s, whichever transaction had that number.
func (s Snapshot) HasEnded(number uint64) bool {
	_, isInProgress := slices.BinarySearch(s.inProgress, number)
	return number < s.xmax && !isInProgress
}

// FormatIncludes returns an SQL condition: a snapshot, and the time at which it was taken, include the transaction
// of the columns transaction_id and started_at.
func FormatIncludes(snapshot, takenAt string) string {
	return "(pg_visible_in_snapshot(transaction_id, " + snapshot + ") and started_at <= " + takenAt + ")"
}
