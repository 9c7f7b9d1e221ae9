package monitor

import (
	"cmp"
	"slices"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

// maxCountAge is the age of the stale count above which a message includes the count's timestamp.
const maxCountAge = 2 * time.Second

// diagnoseRowSecurity runs first, because rows that a policy hides can make other components appear faulty.
func (d *diagnosis) diagnoseRowSecurity() {
	addRowSecurityReason := func(stage Stage, since time.Time, cause string) {
		d.addReason(rowSecurity.withStage(stage).newReason(since, "Row-level security hides rows from the audit, so freshness does not advance and "+
			"lost events are not sent again: %s. To keep it, give the monitor's and the projector's roles BYPASSRLS.", cause))
	}
	switch state := d.observed.read.auditState; {
	case postgres.IsRowSecurityError(d.observed.write.err):
		addRowSecurityReason(WriteDB, d.lastDeliveryAt, d.observed.write.err.Error())
	case postgres.IsRowSecurityError(d.observed.read.err):
		addRowSecurityReason(ReadDB, d.lastDeliveryAt, d.observed.read.err.Error())
	case state.HasRowSecurity && !d.isMonitorAuditing():
		addRowSecurityReason(ReadDB, d.lastDeliveryAt, "it is enabled on "+string(readdb.MonitorLease))
	case !d.observed.read.hasLiveAuditor() || state.Failure == nil || !state.Failure.IsRowSecurity:
	case state.Failure.IsInWriteDB:
		addRowSecurityReason(WriteDB, state.Failure.Since, state.Failure.Message)
	default:
		addRowSecurityReason(ReadDB, state.Failure.Since, state.Failure.Message)
	}
}

func (d *diagnosis) isMonitorAuditing() bool {
	return d.observed.read.hasLiveAuditor() && !d.observed.read.auditState.ByProjector
}

func (d *diagnosis) describeAuditWithoutMonitor() string {
	switch state := d.observed.read.auditState; {
	case state.ByProjector && state.Failure != nil:
		return "No monitor audits, so freshness does not advance and the outbox grows. A projector cannot audit in its place: " + state.Failure.Message
	case d.observed.read.hasLiveAuditor():
		return "No monitor runs. A projector audits in its place, but nothing repairs the connector, the slot or the topics."
	default:
		return "No monitor audits, so freshness does not advance and the outbox grows."
	}
}

// diagnoseRemovedRows adds a reason, and returns true, if g is incomplete because rows were removed from the outbox.
func (d *diagnosis) diagnoseRemovedRows(g observedGeneration) bool {
	removedAt := d.observed.write.RemovedAt
	// Each age is on its own database's clock.
	if removedAt == nil || d.observed.write.Now.Sub(*removedAt)-d.observed.write.polledAt.Sub(d.observed.read.polledAt) > d.observed.read.now.Sub(g.CreatedAt) {
		return false
	}
	d.addReason(outboxRowsRemoved.withFixArgument(g.Projection).newReason(*removedAt, "Outbox rows were deleted, truncated or updated outside Freshet, or the triggers "+
		"that detect that were changed, so %s may lack events. A projector rebuilds it from the write model.", g.Schema))
	return true
}

func (d *diagnosis) diagnoseAudit() {
	if bytes := d.status.SlotRetainedBytes; bytes != nil && *bytes > walRetainedLimit {
		d.addReason(walRetained.newReason(d.lastDeliveryAt, "The connector's slot holds %d MiB of WAL.", *bytes>>20))
	}
	if d.observed.write.err != nil || slices.ContainsFunc(d.reasons, func(r Reason) bool { return r.Code == rowSecurity.Code }) {
		return
	}
	findings, failure := d.observed.read.auditState.Findings, d.observed.read.auditState.Failure
	switch {
	case !d.isMonitorAuditing():
		d.addReason(monitorDown.newReason(*cmp.Or(d.observed.read.auditState.MonitorRenewedAt, &d.lastDeliveryAt), "%s", d.describeAuditWithoutMonitor()))
	case failure != nil:
		d.addReason(auditFailing.newReason(failure.Since, "The audit fails, so freshness does not advance: %s", failure.Message))
	case findings == nil:
		d.addReason(auditFailing.newReason(d.observed.read.now, "The audit has no result yet."))
	}
	if findings == nil || !d.observed.read.hasLiveAuditor() {
		return
	}
	if findings.Lost > 0 {
		d.addReason(eventsLost.newReason(*findings.LostSince, "The audit has sent %s again that did not arrive.", FormatCount(findings.Lost, "event")))
	}
	for _, name := range findings.UnreadTypes {
		if name == event.RowsType { // with a definition, its missing generation has a reason of its own
			if len(d.observed.write.definitions) == 0 && len(d.observed.read.generations) > 0 {
				r := typeUnread.newReason(*cmp.Or(findings.OldestTransactionAt, &d.observed.read.now), "No SQL projection reads the rows in freshet.captured_rows, so they stay. "+
					"Apply a projection's file, which also prunes them.")
				r.Fix = applyCommand + " FILE"
				d.addReason(r)
			}
		} else if len(d.observed.read.generations) > 0 {
			d.addReason(typeUnread.newReason(*cmp.Or(d.observed.write.OldestRowAt, &d.observed.read.now), "No projection reads the type %s, so its events stay in the outbox.", name))
		}
	}
	_, isDelayed := d.findDelayCause()
	if stale := d.status.StaleObjects; stale != nil && *stale > 0 {
		var countTime string
		if d.status.StaleObjectsEstimated {
			countTime = ", by estimate"
		} else if d.observed.read.now.Sub(findings.MeasuredAt) > maxCountAge {
			countTime = ", as of " + findings.MeasuredAt.UTC().Format(time.TimeOnly) + " UTC"
		}
		d.addReason(windowBroken.withStage(d.findDelayStage()).newReason(findings.Oldest[0].Since.Add(d.window),
			"Changes to %s have been missing for more than %v s%s.", FormatCount(*stale, "object"), d.window.Seconds(), countTime))
	} else if freshness := d.status.FreshnessSeconds; !isDelayed && d.isMonitorAuditing() && len(d.observed.read.listServingGenerations()) > 0 &&
		(freshness == nil || *freshness > d.window.Seconds()) {
		d.addReason(auditFailing.newReason(findings.MeasuredAt, "The audit has not confirmed the read model within the window."))
	}
}
