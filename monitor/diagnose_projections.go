package monitor

import (
	"fmt"
	"slices"

	"freshet.test/freshet/internal/readdb"
)

// stuckAttemptCount is the attempt from which a job that keeps being interrupted is reported.
const stuckAttemptCount = 3

func (d *diagnosis) diagnoseProjectors() {
	if len(d.observed.read.generations) == 0 {
		d.diagnoseNoProjection()
	}
	for _, g := range d.observed.read.generations {
		if d.diagnoseMissingDefinition(g) {
			continue
		}
		hasOther := slices.ContainsFunc(d.observed.read.generations, func(other observedGeneration) bool { return other.Projection == g.Projection && other.ID != g.ID })
		switch isOrphaned := !g.HasLiveProjector(d.observed.read.now); {
		case isOrphaned && (g.State == readdb.Serving || d.observed.write.isLatestDefinition(g.Projection, g.Version)): // any projector would build that
			d.addReason(projectorDown.newReason(*g.HeartbeatAt, "No projector of %s, version %d, is running.", g.Projection, g.Version))
		case isOrphaned:
			d.addReason(rebuildAbandoned.withFixArgument(g.Schema).newReason(*g.HeartbeatAt,
				"No projector of version %d is running to finish %s. The outbox grows until one does, or it is dropped.", g.Version, g.Schema))
		case g.State == readdb.Building && !hasOther && g.ReadsRows(): // a first apply must not raise the alarm for a pipeline that is down
			r := projectionUnbuilt.newReason(g.CreatedAt, "%s has nothing to serve until %s is built. A projector is building it.", g.Projection, g.Schema)
			r.projection, r.StopsEvents, r.Fix = g.Projection, eventsFlow, "freshet projection list"
			d.addReason(r)
		case g.State == readdb.Building && !hasOther:
			d.addReason(readModelRestored.withFixArgument(g.Projection).newReason(g.CreatedAt, "%s has nothing to serve until %s is built.", g.Projection, g.Schema))
		}
		if g.State == readdb.Serving && g.FailedAt != nil && d.observed.read.now.Sub(*g.FailedAt) < 2*recentFailureAge &&
			slices.ContainsFunc(g.checkpoints, func(c readdb.Checkpoint) bool { return g.FailedAt.Sub(c.MovedAt) > recentFailureAge/2 }) {
			d.addReason(projectorFailing.withFixArgument(g.Projection).newReason(d.lastDeliveryAt, "The projector cannot write %s: %s", g.Schema, *g.Failure))
		}
		if i := slices.IndexFunc(d.observed.read.jobs, func(j readdb.Job) bool { return j.ID == g.Job }); i >= 0 && g.State == readdb.Building {
			if job := d.observed.read.jobs[i]; job.Attempt >= stuckAttemptCount && job.Error != "" {
				d.addReason(rebuildStuck.withFixArgument(g.Schema).newReason(job.RequestedAt, "The rebuild of %s is at attempt %d, and the outbox grows meanwhile: %s", g.Projection, job.Attempt, job.Error))
			}
		}
		if g.State == readdb.Serving && !g.isComplete && !d.diagnoseRemovedRows(g) {
			d.addReason(readModelRestored.withFixArgument(g.Projection).newReason(d.lastDeliveryAt,
				"%s lacks events that have left the outbox: the read database was restored or emptied. A projector rebuilds it.", g.Schema))
		}
	}
}

func (d *diagnosis) diagnoseReadModels() {
	switch parked := d.observed.read.parked; {
	case parked.Conflicts > 0:
		d.addReason(deadLetters.newReason(*parked.OldestDeadLetter, "%s, %d for a version that was used before: the write database was restored. "+
			"A projector repairs the read model by itself, as `freshet verify --repair` does.", FormatCount(parked.DeadLetters, "dead letter"), parked.Conflicts))
	case parked.DeadLetters > 0:
		d.addReason(deadLetters.newReason(*parked.OldestDeadLetter, "%s. Each holds back its own object only.", FormatCount(parked.DeadLetters, "dead letter")))
	}
	// While the outbox has the missing events, they are sent again.
	if parked := d.observed.read.parked; parked.Gaps > 0 && d.observed.read.now.Sub(*parked.OldestGap) > d.window && !d.hasStoppingReason() {
		d.addReason(gaps.newReason(*parked.OldestGap, "An earlier event has not arrived for %s.", FormatCount(parked.Gaps, "object")))
	}
	for _, g := range d.observed.read.listServingGenerations() {
		if g.Drift != nil && *g.Drift > 0 {
			d.addReason(drift.newReason(*g.VerifiedAt, "The last verification of %s found %s.", g.Projection, FormatCount(*g.Drift, "difference")))
		}
	}
	d.diagnoseJobs()
}

func (d *diagnosis) diagnoseJobs() {
	summary := d.observed.read.jobSummary
	for _, failure := range summary.SnapshotFailures {
		if slices.ContainsFunc(d.observed.read.generations, func(g observedGeneration) bool { return g.Projection == failure.Projection && g.ReadsRows() }) {
			continue // it is captureBroken
		}
		d.addReason(snapshotFailing.withFixArgument(failure.Projection).newReason(failure.FailedAt,
			"%s, version %d, cannot be rebuilt, verified or repaired until the write model or its Snapshot query is corrected: %s",
			failure.Projection, failure.Version, failure.Error))
	}
	for _, failure := range summary.Failures {
		d.addReason(d.describeJobFailure(failure))
	}
	for _, job := range d.observed.read.jobs {
		switch {
		case job.Kind != readdb.Verify || job.State.HasEnded() || d.hasStoppingReason():
		case job.Attempt >= stuckAttemptCount && job.Error != "":
			d.addReason(verifyFailed.withFixArgument(job.Projection).newReason(job.RequestedAt, "The verification of %s is at attempt %d: %s", job.Projection, job.Attempt, job.Error))
		case job.Request.WriteStart != nil && d.observed.read.now.Sub(job.RequestedAt) > d.window:
			d.addReason(restartUnverified.withFixArgument(job.Projection).newReason(job.RequestedAt, "The write database has restarted, failed over or been restored. "+
				"Until a projector has verified and repaired %s, it may show commits that were lost.", job.Projection))
		}
	}
	if count := summary.RevertedStateCount; count > 0 {
		states := FormatCount(count, "state")
		if count == readdb.MaxCountedRevertedStates {
			states = "at least " + states
		}
		d.addReason(statesReverted.newReason(*summary.FirstRevertedAt,
			"The write database lost commits in a failover or a restore. The read database keeps %s from before the repair, which may be the only copy.", states))
	}
}

func (d *diagnosis) describeJobFailure(f readdb.JobFailure) Reason {
	isServing := slices.ContainsFunc(d.observed.read.listServingGenerations(), func(g observedGeneration) bool { return g.Projection == f.Projection && g.Version == f.Version })
	if isServing || f.Kind == readdb.Verify {
		failed := map[readdb.JobKind]ReasonKind{readdb.Rebuild: rebuildFailed, readdb.Verify: verifyFailed}[f.Kind]
		return failed.withFixArgument(f.Projection).newReason(f.FirstFailedAt, "The %s of %s has failed %s: %s", f.Kind, f.Projection, FormatCount(f.Count, "time"), f.LastError)
	}
	if d.observed.write.findLatestDefinition(f.Projection) != nil {
		r := rebuildFailed.newReason(f.FirstFailedAt, "Version %d of %s does not serve. Correct its file or its source rows, and apply the file. Its build has failed %s: %s",
			f.Version, f.Projection, FormatCount(f.Count, "time"), f.LastError)
		r.Fix = d.formatApplyCommand(f.Projection)
		return r
	}
	arguments := fmt.Sprintf("%s --version %d", f.Projection, f.Version)
	return rebuildFailed.withFixArgument(arguments).newReason(f.FirstFailedAt, "Version %d of %s does not serve, and `freshet projection drop %s` abandons it. Its build has failed %s: %s",
		f.Version, f.Projection, arguments, FormatCount(f.Count, "time"), f.LastError)
}
