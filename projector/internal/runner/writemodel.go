package runner

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/model"
)

// These loops have their own goroutines, so that events keep flowing while the write database hangs.

const (
	writeServerPollInterval = time.Second
	maintenanceInterval     = 5 * time.Second
)

func (r *Runner) pollWriteServer(runCtx context.Context) {
	for ; runCtx.Err() == nil; _ = ctxtime.SleepForDuration(runCtx, writeServerPollInterval) {
		ctx, cancel := context.WithTimeout(runCtx, queryTimeout)
		if server, err := writedb.DescribeServer(ctx, r.env.WriteDB); err == nil {
			r.writeServer.Store(&server)
		} else {
			r.writeServer.Store(nil)
		}
		cancel()
	}
}

// runMaintenance checks the Snapshot queries, detects a restore into a running server, and expires job results.
func (r *Runner) runMaintenance(runCtx context.Context) {
	for isFirstResult := true; runCtx.Err() == nil; _ = ctxtime.SleepForDuration(runCtx, maintenanceInterval) {
		updates := &pgx.Batch{}
		err := r.checkWriteModel(runCtx, updates)
		readdb.QueueExpireJobs(updates)
		ctx, cancel := context.WithTimeout(runCtx, queryTimeout)
		if saveErr := r.env.ReadDB.SendBatch(ctx, updates).Close(); saveErr != nil && !apply.IsTransient(saveErr) {
			slog.Warn("maintenance of the read database failed", "projection", r.env.Definition.Name, "error", saveErr)
		}
		cancel()
		if isFirstResult && errors.Is(err, model.ErrDefinition) {
			r.cancel(err)
			return
		}
		isFirstResult = isFirstResult && apply.IsTransient(err)
		if !r.hasCheckedWriteModel.Swap(true) {
			r.requestReconcile()
		}
	}
}

// checkWriteModel queues its findings on updates, and returns the error of the Snapshot queries.
func (r *Runner) checkWriteModel(ctx context.Context, updates *pgx.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	snapshotErr := r.env.Projection.CheckWriteModel(ctx, r.env.WriteDB)
	if apply.IsTransient(snapshotErr) {
		return snapshotErr
	}
	var message string
	if snapshotErr != nil {
		message = readdb.SanitizeText(snapshotErr.Error())
	}
	readdb.QueueSaveSnapshotError(updates, r.env.Definition.Name, r.env.Definition.Version, message)
	if storageID, err := writedb.ReadStorageID(ctx, r.env.WriteDB); err == nil { // the monitor reports a failure
		readdb.QueueSaveSourceStorageID(updates, r.env.Definition.Name, storageID)
	}
	return snapshotErr
}
