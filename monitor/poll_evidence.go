package monitor

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

const (
	// A full disk or an altered publication may have no symptom, so evidence is also collected at this interval.
	idleEvidenceInterval = 10 * time.Second
	// PostgreSQL needs 16 MiB for a WAL segment.
	minFreeBytes = 32 << 20
)

// evidence is a database's diagnostic data on the cause of a stall. A field is empty if its query failed.
type evidence struct {
	collectedAt time.Time
	blockers    []postgres.Blocker
	// diskError is from a write that failed for lack of space.
	diskError          error
	publicationDefects []writedb.PublicationDefect
}

func (e evidence) hasCause() bool {
	return len(e.blockers) > 0 || e.diskError != nil || len(e.publicationDefects) > 0
}

// collectEvidence ignores other errors, since the probe of the same database reports an outage.
func (p *Pipeline) collectEvidence(ctx context.Context, stage Stage) (e evidence) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	pool, slotName := p.Read, ""
	if stage == WriteDB {
		pool, slotName = p.Write, p.Name.Slot()
		e.publicationDefects, _ = writedb.FindPublicationDefects(ctx, pool)
	}
	e.blockers, _ = postgres.FindBlockers(ctx, pool, slotName)
	if err := postgres.ProbeDisk(ctx, pool); postgres.IsDiskFull(err) {
		e.diskError = err
	}
	e.collectedAt = time.Now()
	return e
}

// hasSymptoms becomes true before a stall is long enough to be reported, so that its evidence is collected by then.
func (o observation) hasSymptoms() bool {
	const threshold = heartbeatTimeout / 2
	return time.Since(o.write.polledAt) > threshold || time.Since(o.read.polledAt) > threshold ||
		o.connect.State != connect.Running || o.getWatermarkAge() > threshold ||
		o.read.auditState.Findings == nil || o.read.auditState.Findings.Lost > 0 || o.read.now.Sub(*o.read.auditState.RenewedAt) > threshold ||
		slices.ContainsFunc(o.read.listServingGenerations(), func(g observedGeneration) bool {
			return !g.HasLiveProjector(o.read.now.Add(readdb.ProjectorTimeout / 2))
		})
}

// checkFreeSpace returns an error if the file system of one of stage's DataDirectories is full. A server that has
// stopped for that reason, as PostgreSQL does if it cannot write WAL, offers no other evidence.
func (p *Pipeline) checkFreeSpace(stage Stage) error {
	for _, directory := range p.DataDirectories[stage] {
		var fileSystem syscall.Statfs_t
		if syscall.Statfs(directory, &fileSystem) != nil {
			continue
		}
		if freeBytes := fileSystem.Bavail * uint64(fileSystem.Bsize); freeBytes < minFreeBytes {
			return fmt.Errorf("the file system of %s has %d KiB free", directory, freeBytes>>10)
		}
	}
	return nil
}
