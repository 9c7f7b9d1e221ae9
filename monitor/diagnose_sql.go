package monitor

import (
	"cmp"
	"slices"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

// formatApplyCommand returns the command that applies a SQL projection's file. A file is named after its projection.
func (d *diagnosis) formatApplyCommand(projection string) string {
	path := projection + ".sql"
	if latest := d.observed.write.findLatestDefinition(projection); latest != nil {
		path = latest.FilePath
	}
	return applyCommand + " " + provision.QuoteShellArgument(path)
}

// addApplyReason adds a reason that concerns only projection, and whose fix is to apply its file.
func (d *diagnosis) addApplyReason(projection string, r Reason) {
	r.projection, r.Fix = projection, d.formatApplyCommand(projection)
	d.addReason(r)
}

// diagnoseNoProjection runs while the read database has no generation.
func (d *diagnosis) diagnoseNoProjection() {
	switch write := d.observed.write; {
	case write.err != nil || slices.ContainsFunc(write.types, func(t writedb.AggregateType) bool { return t.Name != event.RowsType }):
		d.addReason(noProjection.newReason(d.lastDeliveryAt, "The read database has no projection. A projector builds its own when it starts."))
	case len(write.definitions) == 0:
		r := noProjection.newReason(d.lastDeliveryAt, "There is no projection yet. Write the views of one in a SQL file, and apply it.")
		r.Fix, r.StopsEvents = applyCommand+" FILE", eventsFlow // nothing is captured
		d.addReason(r)
	}
}

// diagnoseUnbuiltDefinitions finds the latest definitions that have no generation, and no job that would explain that.
func (d *diagnosis) diagnoseUnbuiltDefinitions() {
	read := d.observed.read
	for _, definition := range d.observed.write.definitions {
		name, version := definition.Name, definition.Number
		if !d.observed.write.isLatestDefinition(name, version) ||
			slices.ContainsFunc(read.generations, func(g observedGeneration) bool { return g.Projection == name && g.Version >= version }) ||
			slices.ContainsFunc(read.jobSummary.Failures, func(f readdb.JobFailure) bool { return f.Projection == name && f.Version == version }) ||
			slices.ContainsFunc(read.jobs, func(j readdb.Job) bool {
				return j.Projection == name && j.Version == version && read.now.Sub(j.RenewedAt) < readdb.ProjectorTimeout
			}) {
			continue
		}
		r := projectionUnbuilt.newReason(read.now, "No projector has begun to build %s, version %d. One that is running does so within seconds.", name, version)
		r.projection, r.StopsEvents = name, !slices.ContainsFunc(read.listServingGenerations(), func(g observedGeneration) bool { return g.Projection == name })
		d.addReason(r)
	}
}

// diagnoseMissingDefinition adds a reason, and returns true, if no projector can maintain the serving generation g.
func (d *diagnosis) diagnoseMissingDefinition(g observedGeneration) bool {
	// The two databases are polled at different times, so a generation that is still maintained may only seem to lack one.
	if !g.ReadsRows() || g.State != readdb.Serving || d.observed.write.err != nil || d.observed.write.findDefinition(g.Generation) != nil ||
		g.HasLiveProjector(d.observed.read.now) && !d.isOverdue(g) {
		return false
	}
	d.addApplyReason(g.Projection, definitionMissing.newReason(*cmp.Or(g.freshAsOf, g.HeartbeatAt),
		"The write database has no definition of %s, version %d, as after a restore, so its views no longer change. "+
			"Apply its file again, or remove it with `freshet projection drop %[1]s`.", g.Projection, g.Version))
	return true
}

// isOverdue reports whether the audit has not confirmed g within the window.
func (d *diagnosis) isOverdue(g observedGeneration) bool {
	return d.observed.read.now.Sub(*cmp.Or(g.freshAsOf, &g.CreatedAt)) > d.window
}

// diagnoseSQLGenerations finds what holds back the freshness of a SQL projection whose records arrive.
func (d *diagnosis) diagnoseSQLGenerations() {
	for _, g := range d.observed.read.generations {
		definition := d.observed.write.findDefinition(g.Generation)
		if !g.ReadsRows() || definition == nil {
			continue
		}
		failures, isServing := d.observed.read.jobSummary.SnapshotFailures, g.State == readdb.Serving
		switch i := slices.IndexFunc(failures, func(f readdb.SnapshotFailure) bool { return f.Projection == g.Projection && f.Version == g.Version }); {
		case i >= 0:
			r := captureBroken.newReason(failures[i].FailedAt, "%s, version %d, may miss changes until its file is applied again: %s", g.Projection, g.Version, failures[i].Error)
			r.StopsEvents = isServing
			d.addApplyReason(g.Projection, r)
		case !isServing || !g.isComplete:
		case g.rows.ViewError != "":
			d.addApplyReason(g.Projection, viewFailing.newReason(*g.rows.FailedAt, "The view %s of %s fails, so all its views keep their last good state. "+
				"Correct the source rows, which is enough, or correct the file and apply it: %s", g.rows.FailedView, g.Projection, g.rows.ViewError))
		case !slices.Equal(definition.sourceFingerprints, g.rows.Fingerprints) && d.isOverdue(g) && g.HasLiveProjector(d.observed.read.now):
			r := sourcesComparing.withFixArgument(g.Projection).newReason(*cmp.Or(g.freshAsOf, &g.CreatedAt), "A source table of %s was truncated, rewritten or altered, "+
				"or its partitions changed. Freshness does not advance until a projector has compared it with its mirror. Wait, or rebuild if that does not end.", g.Projection)
			r.projection = g.Projection
			d.addReason(r)
		}
	}
}
