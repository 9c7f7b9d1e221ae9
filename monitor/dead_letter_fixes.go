package monitor

import (
	"fmt"

	"freshet.test/freshet/internal/readdb"
)

// DeadLetterFix is a command, and the text that introduces it.
type DeadLetterFix struct{ Advice, Command string }

// ListDeadLetterFixes returns the commands that resolve letter, the preferred one first.
func ListDeadLetterFixes(letter readdb.DeadLetter) []DeadLetterFix {
	discard := fmt.Sprint("freshet dlq discard ", letter.ID)
	switch letter.Reason {
	case readdb.Failed:
		return []DeadLetterFix{
			{"Remove the cause, and then:", fmt.Sprint("freshet dlq retry ", letter.ID)},
			{"Or reload the object from the write model:", discard},
		}
	case readdb.Conflict: // a restore also reverts other aggregates' changes
		return []DeadLetterFix{{"The write database was restored. Bring the read model back to it:", "freshet verify --repair"}}
	default:
		if letter.EventID != nil {
			return []DeadLetterFix{{"A record that was changed in transit is sent again, and clears by itself once the cause is removed. Otherwise discard it:", discard}}
		}
		return []DeadLetterFix{{"The record is not an event, so discard it:", discard}}
	}
}
