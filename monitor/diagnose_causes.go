package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"freshet.test/freshet/internal/postgres"
)

// cause is a reason that has direct evidence. It replaces the reasons that are its symptoms.
type cause struct {
	Reason
	symptoms []ReasonKind
}

// listSymptoms returns the reasons that follow if the pipeline cannot use the tables of a database.
func listSymptoms(database Stage) []ReasonKind {
	if database == WriteDB {
		return []ReasonKind{connectorStalled, connectorBehind, sourcesComparing, monitorDown, auditFailing}
	}
	return []ReasonKind{projectorDown, projectorBehind, projectorStalled, connectorBehind, projectionUnbuilt, sourcesComparing, rebuildAbandoned, monitorDown, auditFailing}
}

// replaceSymptom returns the first cause of r, or r itself if none is known.
func (d *diagnosis) replaceSymptom(r Reason) Reason {
	for _, c := range d.causes {
		if slices.ContainsFunc(c.symptoms, func(t ReasonKind) bool { return t.Code == r.Code }) {
			if c.Code == sessionBlocking.Code && r.Stage == Monitor {
				c.StopsEvents = false // it blocks only the audit
			}
			return c.Reason
		}
	}
	return r
}

// addFault adds a cause that is reported even if it has no symptom yet.
func (d *diagnosis) addFault(r Reason, symptoms ...ReasonKind) {
	d.addReason(r)
	d.causes = append(d.causes, cause{r, symptoms})
}

func (d *diagnosis) diagnoseDisks() {
	var projectorErr error
	for _, g := range d.observed.read.generations {
		if g.FailedAt != nil && d.observed.read.now.Sub(*g.FailedAt) < recentFailureAge && postgres.IsDiskFullMessage(*g.Failure) {
			projectorErr = errors.New(*g.Failure)
		}
	}
	for _, server := range []struct {
		down                         ReasonKind
		probeErr, writeErr, spaceErr error
		symptoms                     []ReasonKind
	}{
		{writeDBDown, d.observed.write.err, d.observed.writeEvidence.diskError, d.observed.write.spaceErr, append(listSymptoms(WriteDB), connectorFailed)},
		{readDBDown, d.observed.read.err, cmp.Or(d.observed.readEvidence.diskError, projectorErr), d.observed.read.spaceErr, append(listSymptoms(ReadDB), projectorFailing)},
		{kafkaDown, d.observed.kafka.err, nil, d.observed.kafka.spaceErr, nil},
	} {
		stage := server.down.Stage
		if postgres.IsDiskFull(server.probeErr) {
			server.writeErr = server.probeErr
		}
		if server.writeErr != nil {
			d.addFault(diskFull.withStage(stage).newReason(d.lastDeliveryAt, "The disk of %s is full: %v", stage, server.writeErr), append(server.symptoms, server.down)...)
		} else if server.spaceErr != nil {
			r := diskFull.withStage(stage).newReason(d.lastDeliveryAt, "%s does not answer, and its disk is full: %v. Free space there first.", stage, server.spaceErr)
			r.Fix = startStage
			d.addFault(r, server.down)
		}
	}
}

func (d *diagnosis) diagnosePublications() {
	for _, defect := range d.observed.writeEvidence.publicationDefects {
		r := publicationBroken.newReason(d.lastDeliveryAt, "The publication %s.", defect.Description)
		if r.StopsEvents = defect.StopsEvents; defect.IsForeign {
			r.Fix = defect.RepairSQL
		}
		var symptoms []ReasonKind
		if defect.StopsEvents {
			symptoms = []ReasonKind{connectorFailed, connectorStalled, connectorBehind, slotLost}
		} else if defect.RejectsDeletes {
			symptoms = []ReasonKind{connectorStalled, connectorBehind, auditFailing}
		}
		d.addFault(r, symptoms...)
	}
}

// diagnoseBlockers adds no reason itself: a lock wait without a symptom is normal.
func (d *diagnosis) diagnoseBlockers() {
	for _, database := range []struct {
		down     ReasonKind
		probeErr error
		blockers []postgres.Blocker
	}{{writeDBDown, d.observed.write.err, d.observed.writeEvidence.blockers}, {readDBDown, d.observed.read.err, d.observed.readEvidence.blockers}} {
		if len(database.blockers) == 0 {
			continue
		}
		stage, blocker := database.down.Stage, database.blockers[0]
		effect, advice := "holds a lock that blocks the use of "+blocker.Table, "Wait until its transaction ends, or terminate it, which rolls that back."
		if blocker.Table == "" {
			effect = "has an open transaction for which the connector's replication slot waits"
		}
		if otherCount := int64(len(database.blockers) - 1); otherCount > 0 {
			advice += " " + FormatCount(otherCount, "other session") + " must end too."
		}
		r := sessionBlocking.withStage(stage).withFixArgument(fmt.Sprint(stage, " ", blocker.PID)).newReason(d.lastDeliveryAt, "In %s, %v %s. %s", stage, blocker.Session, effect, advice)
		if blocker.PID == 0 {
			r.Fix = "run COMMIT PREPARED or ROLLBACK PREPARED for it"
		}
		symptoms := listSymptoms(stage)
		if errors.Is(database.probeErr, context.DeadlineExceeded) {
			symptoms = append(symptoms, database.down)
		}
		d.causes = append(d.causes, cause{r, symptoms})
	}
}
