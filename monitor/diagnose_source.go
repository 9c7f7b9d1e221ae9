package monitor

import (
	"time"

	"freshet.test/freshet/internal/readdb"
)

// foreignRecordLifetime is how long a foreign record is reported. A running connector sends a heartbeat record to each
// partition every second.
const foreignRecordLifetime = 10 * time.Second

// diagnoseSources reports whether the read database was built from this write database. If not, no other diagnosis of the two
// is valid.
func (d *diagnosis) diagnoseSources() bool {
	for _, g := range d.observed.read.generations {
		if err := readdb.CheckSource([]readdb.Generation{g.Generation}, d.observed.write.SourceID); err != nil {
			d.addReason(sourceMismatch.newReason(d.lastDeliveryAt, "Nothing is audited, verified or rebuilt, because %v.", err))
			return false
		}
		if g.ForeignSeenAt != nil && d.observed.read.now.Sub(*g.ForeignSeenAt) < foreignRecordLifetime {
			d.addReason(foreignRecords.newReason(*g.ForeignSeenAt, "The topics of %s carry records of another write database, source %s. They are skipped.",
				g.Projection, g.ForeignSourceID))
		}
	}
	return true
}
