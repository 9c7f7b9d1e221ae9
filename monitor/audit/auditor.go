// Package audit compares the outbox with the read models. A row stays in the outbox until every projection has applied it, so
// the remaining rows are exactly the missing events. One scan of the outbox measures freshness, counts stale objects, prunes
// applied events and resends lost ones.
package audit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"
	"uuid"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

const (
	auditInterval         = 200 * time.Millisecond
	maxListedStaleObjects = 100
	inboxPageSize         = 20_000
	inboxPruneInterval    = time.Second

	// While captured rows only accumulate, scanning them again would take the writers' CPU for no new result.
	minStalledTransactions = 500
	stalledDelayFactor     = 20
	maxStalledDelay        = 1500 * time.Millisecond

	// A projector polls the lease less often, and rarely if it has a read-only write database.
	projectorInterval = time.Second
	readOnlyInterval  = 10 * time.Second
	// A projector uses these if no monitor has stored its own.
	defaultStaleAfter     = 5 * time.Second
	defaultInboxRetention = time.Hour
)

var errOtherAuditor = errors.New("another process holds the audit lease")

// Databases are the connection pools of a pipeline.
type Databases struct{ Write, Read *pgxpool.Pool }

// Auditor audits while it holds the lease, and otherwise polls the lease.
type Auditor struct {
	Databases
	// StaleAfter is the freshness window.
	StaleAfter time.Duration
	// InboxRetention is how long the ids of applied events are kept.
	InboxRetention time.Duration
	// OnResend is called with the number of events after each resend.
	OnResend func(ctx context.Context, eventCount int)
	// InProjector makes it audit only while no monitor does, with the last monitor's StaleAfter and InboxRetention.
	InProjector bool

	id                      [16]byte
	isLeader                atomic.Bool
	failure                 *Failure
	missingRows, parkedRows resendTracker
	// isCaptureStalled is true if the last scan found transactions missing, and nothing to prune.
	isCaptureStalled bool
	horizons         horizonTracker
	// previousWatermarks has the watermarks of the last completed scan, by generation id and aggregate type.
	previousWatermarks map[int32]map[string]time.Time
}

// IsLeader reports whether this auditor holds the lease.
func (a *Auditor) IsLeader() bool { return a.isLeader.Load() }

// RunAudits audits periodically, and returns when ctx is canceled.
func (a *Auditor) RunAudits(ctx context.Context) {
	a.id = uuid.New()
	var inboxPrunedAt time.Time
	for isFailing, ticks := false, time.Tick(auditInterval); ; {
		started := time.Now()
		err := a.runRound(ctx)
		if a.IsLeader() && time.Since(inboxPrunedAt) > inboxPruneInterval {
			inboxPrunedAt, err = time.Now(), cmp.Or(err, a.maintainGenerations(ctx))
		}
		if errors.Is(err, errOtherAuditor) {
			err = nil
		}
		if err != nil && !isFailing && ctx.Err() == nil {
			slog.Warn("the audit failed; freshness does not advance until it succeeds", "error", err)
		}
		isFailing = err != nil
		postgres.ResetPoolIfReadOnly(a.Read, err)
		if elapsed := time.Since(started); a.isCaptureStalled && err == nil {
			_ = ctxtime.SleepForDuration(ctx, min(stalledDelayFactor*elapsed, maxStalledDelay))
		} else if elapsed > auditInterval && !isFailing {
			time.Sleep(min(elapsed, 3*auditInterval)) // otherwise rows that remain, such as parked ones, are scanned continuously
		}
		next := ticks
		if a.InProjector && postgres.IsReadOnly(err) {
			next = time.After(readOnlyInterval) // the lease expires meanwhile, so another projector can try
		} else if a.InProjector && (isFailing || !a.IsLeader()) {
			next = time.After(projectorInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-next:
		}
	}
}

func (a *Auditor) getLease() readdb.LeaseTable {
	if a.InProjector {
		return readdb.ProjectorLease
	}
	return readdb.MonitorLease
}

func (a *Auditor) loadMonitorSettings(ctx context.Context) error {
	var stored *Findings
	_, err := readdb.ReadFindings(ctx, a.Read, &stored)
	stored = cmp.Or(stored, &Findings{})
	a.StaleAfter, a.InboxRetention = cmp.Or(stored.StaleAfter, defaultStaleAfter), cmp.Or(stored.InboxRetention, defaultInboxRetention)
	return err
}

func (a *Auditor) renewLease(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	isHeld, err := readdb.RenewAuditLease(ctx, a.Read, a.getLease(), a.id)
	if isNew := a.isLeader.Swap(isHeld) != isHeld && isHeld; isNew && a.InProjector {
		slog.Info("no monitor audits, so this projector does")
		err = a.loadMonitorSettings(ctx)
	} else if isNew {
		slog.Info("this monitor audits")
	}
	if err == nil && !isHeld {
		return errOtherAuditor
	}
	return err
}

func (a *Auditor) runRound(ctx context.Context) error {
	a.isCaptureStalled = false
	if err := a.renewLease(ctx); err != nil {
		return err
	}
	findings, err := a.auditOutbox(ctx)
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err != nil {
		a.failure = newFailure(err, a.failure)
		// A suspended auditor that holds locks would block this one indefinitely.
		return errors.Join(err, readdb.SaveFindings(ctx, a.Read, a.getLease(), a.id, nil, a.failure), postgres.TerminateStalledWriters(ctx, a.Read))
	}
	a.failure = nil
	return readdb.SaveFindings(ctx, a.Read, a.getLease(), a.id, findings, nil)
}

func (a *Auditor) auditOutbox(ctx context.Context) (*Findings, error) {
	findings := &Findings{StaleAfter: a.StaleAfter, InboxRetention: a.InboxRetention}
	stale := newStaleCounter(a.StaleAfter, findings.addStaleObject)
	freshness, unreadTypes, watermarks := freshnessAccumulators{}, map[string]bool{}, map[int32]map[string]time.Time{}
	a.missingRows.startScan()
	a.parkedRows.startScan()
	a.horizons.startScan()
	hasPruned := false

	err := a.scanOutbox(ctx, true, func(ctx context.Context, p *page) error {
		if p.number == 0 {
			findings.MeasuredAt = p.start.Now
		} else if err := a.renewLease(ctx); err != nil {
			return err
		}
		if freshness.addPage(p); p.transactions != nil {
			a.horizons.addPage(p)
			findings.addTransactionPage(p)
		}
		maps.Copy(unreadTypes, p.unreadTypes)
		hasPruned = hasPruned || len(p.appliedRows) > 0
		for _, result := range p.results {
			if p.transactions == nil {
				watermarks[result.ID] = result.watermarks
			}
		}
		appliedSinceStart, err := a.findAppliedSinceStart(ctx, p)
		return cmp.Or(err, stale.addPage(p, appliedSinceStart), a.pruneAppliedRows(ctx, p), a.resendLostEvents(ctx, p), a.resendCorruptedEvents(ctx, p))
	})
	if err != nil {
		return nil, err
	}
	a.missingRows.endScan()
	a.parkedRows.endScan()
	a.previousWatermarks, a.isCaptureStalled = watermarks, stale.pendingTransactionCount >= minStalledTransactions && !hasPruned

	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	isServingHeld, err := a.advanceHorizons(ctx, freshness)
	if err != nil {
		return nil, err
	}
	stale.isUnknown = stale.isUnknown || isServingHeld
	findings.StaleObjects, findings.UnreadTypes = stale.getTotal(), slices.Sorted(maps.Keys(unreadTypes))
	findings.Pending, findings.PendingTransactions = stale.pendingCount, stale.pendingTransactionCount
	findings.Lost, findings.LostSince = a.missingRows.countResent()
	return findings, freshness.saveFreshness(ctx, a.Read)
}
