// Package verify compares a generation with the write model, and repairs it.
package verify

import (
	"context"
	"fmt"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/job"
)

const rebuildPollInterval = 100 * time.Millisecond

// RunVerification compares the serving generation with the write model, and repairs it if the request says so. After a
// restart of the write database it repairs only if versions differ: other drift is no sign of lost commits, and may
// mean that the Snapshot is wrong and the read model right.
func RunVerification(ctx context.Context, j *job.Job) error {
	g, err := compareServingGeneration(ctx, j, j.Request.Repair || j.Request.WriteStart != nil)
	if err != nil {
		return err
	}
	if j.Request.Repair || j.Result.Reloaded > 0 {
		if err := finishRepair(ctx, j); err != nil {
			return err
		}
	}
	if j.Request.WriteStart == nil {
		return nil
	}
	if j.Result.Reloaded > 0 {
		j.Env.Metrics.RecordHealings(ctx, "repair", 1)
	}
	return readdb.SaveVerifiedStart(ctx, j.Env.ReadDB, g, *j.Request.WriteStart)
}

// compareServingGeneration makes one comparison, and replaces j.Result with its result.
func compareServingGeneration(ctx context.Context, j *job.Job, shouldRepair bool) (g readdb.Generation, _ error) {
	j.Result = readdb.JobResult{}
	w, err := j.OpenServingWriter(ctx)
	if err != nil {
		return g, err
	}
	sources, err := j.OpenSources(ctx)
	if err != nil {
		return g, err
	}
	var drifted []event.Aggregate
	if w.Generation.ReadsRows() {
		err = compareRows(ctx, j, w.Generation, shouldRepair)
	} else {
		drifted, err = CompareGeneration(ctx, j, w, sources, shouldRepair)
	}
	if err != nil {
		// The generation may have been replaced meanwhile, and its tables dropped or no longer maintained.
		if current, _ := j.OpenServingWriter(ctx); current != nil && current.Generation.ID != w.Generation.ID {
			return compareServingGeneration(ctx, j, shouldRepair)
		}
		return g, err
	}
	if j.Result.Reloaded > 0 {
		return w.Generation, nil // the next comparison finds the drift that remains
	}
	return w.Generation, readdb.SaveVerificationResult(ctx, j.Env.ReadDB, w.Generation, j.Result, drifted)
}

// finishRepair compares again, and rebuilds if the tables themselves were changed. The engine writes differences from
// what it stored, so no reload can undo that; and a rebuild costs about as much as the comparison did.
func finishRepair(ctx context.Context, j *job.Job) error {
	initial, repair := j.Result, readdb.RepairResult{}
	if initial.Reloaded > 0 {
		if _, err := compareServingGeneration(ctx, j, false); err != nil {
			return err
		}
	}
	if repair.Rebuilt = j.Result.Drift > 0; repair.Rebuilt {
		if err := requestRebuildAndWait(ctx, j); err != nil {
			return err
		}
		if _, err := compareServingGeneration(ctx, j, false); err != nil {
			return err
		}
	}
	repair.Remaining, initial.NotCompared, initial.Repair = j.Result.Drift, j.Result.NotCompared, &repair
	j.Result = initial
	return nil
}

// requestRebuildAndWait goes through the job queue, which allows one rebuild at a time.
func requestRebuildAndWait(ctx context.Context, j *job.Job) error {
	d := j.Env.Definition
	rebuild, err := readdb.RequestJob(ctx, j.Env.ReadDB, d.Name, d.Version, readdb.Rebuild, readdb.JobRequest{Cause: j.Request.Cause})
	j.WakeRunner()
	for ; err == nil && !rebuild.State.HasEnded(); rebuild, err = readdb.FindJob(ctx, j.Env.ReadDB, rebuild.ID) {
		j.StartStep("rebuilding: "+rebuild.Progress.String(), 0, 0)
		if err := ctxtime.SleepForDuration(ctx, rebuildPollInterval); err != nil {
			return err
		}
	}
	if err == nil && rebuild.State == readdb.JobFailed {
		return fmt.Errorf("the rebuild of %s failed: %s", d.Name, rebuild.Error)
	}
	return err
}
