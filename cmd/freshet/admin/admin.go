// Package admin implements the operator's commands on the read side. Only the user's projector contains their folds, so
// work is requested as a job in the read database, and the same CLI serves every domain.
package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

const (
	pollInterval = 100 * time.Millisecond
	// projectorTimeout is how long a job is awaited without a live projector or a reachable database. A projector reports
	// twice a second, and may need several seconds to restart.
	projectorTimeout = 15 * time.Second
)

// ErrNoProjector means that a job is queued, and that no projector runs its version.
var ErrNoProjector = errors.New("no projector")

// JobError is a job that has ended with a failure.
type JobError struct{ Job readdb.Job }

func (e *JobError) Error() string {
	return fmt.Sprintf("the %s of %s failed: %s", e.Job.Kind, e.Job.Projection, e.Job.Error)
}

// Operator runs commands on one read database.
type Operator struct {
	ReadDB *pgxpool.Pool
	// Progress is called with the job's state several times a second, and once after the job has ended.
	Progress func(readdb.Job)
}

// listServingGenerations returns the serving generation of the named projection, or of each if the name is empty.
func (o Operator) listServingGenerations(ctx context.Context, name string) ([]readdb.Generation, error) {
	generations, err := readdb.ListGenerations(ctx, o.ReadDB, "")
	if err != nil {
		return nil, err
	}
	generations = slices.DeleteFunc(generations, func(g readdb.Generation) bool { return g.State != readdb.Serving })
	var names []string
	for _, g := range generations {
		if names = append(names, g.Projection); g.Projection == name {
			return []readdb.Generation{g}, nil
		}
	}
	if len(generations) == 0 {
		return nil, errors.New("no projection is serving yet; a projector builds its own when it starts")
	}
	if name != "" {
		return nil, fmt.Errorf("no projection %q is serving; the serving projections are: %s", name, strings.Join(names, ", "))
	}
	return generations, nil
}

// runJob requests a job and waits until it has ended. The job continues if ctx is canceled first.
func (o Operator) runJob(ctx context.Context, g readdb.Generation, kind readdb.JobKind, request readdb.JobRequest) (readdb.JobResult, error) {
	job, err := readdb.RequestJob(ctx, o.ReadDB, g.Projection, g.Version, kind, request)
	if err != nil {
		return readdb.JobResult{}, err
	}
	defer o.Progress(readdb.Job{State: readdb.JobDone})
	for lastActiveAt := time.Now(); !job.State.HasEnded(); {
		o.Progress(job)
		if ctxtime.SleepForDuration(ctx, pollInterval) != nil {
			return readdb.JobResult{}, ctx.Err()
		}
		latest, err := readdb.FindJob(ctx, o.ReadDB, job.ID)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return readdb.JobResult{}, errors.New("the job no longer exists: the projection was dropped, or the read database was restored")
		case err != nil && (!postgres.IsOutage(err) || time.Since(lastActiveAt) > projectorTimeout):
			return readdb.JobResult{}, err
		case err != nil:
			continue
		}
		// Until a build has created its generation, only the lease renewal shows that it is running.
		isRenewed := !latest.RenewedAt.Equal(job.RenewedAt)
		if job = latest; job.State.HasEnded() || isRenewed || o.hasLiveProjector(ctx, g) {
			lastActiveAt = time.Now()
		} else if time.Since(lastActiveAt) > projectorTimeout {
			return readdb.JobResult{}, fmt.Errorf("%w of %s, version %d, is running; the %s is done once one starts", ErrNoProjector, g.Projection, g.Version, kind)
		}
	}
	if job.State == readdb.JobFailed {
		return job.Result, &JobError{job}
	}
	return job.Result, nil
}

func (o Operator) hasLiveProjector(ctx context.Context, target readdb.Generation) bool {
	generations, _ := readdb.ListGenerations(ctx, o.ReadDB, target.Projection)
	now, _ := postgres.ReadClock(ctx, o.ReadDB)
	return slices.ContainsFunc(generations, func(g readdb.Generation) bool {
		return g.Version == target.Version && g.HasLiveProjector(now)
	})
}
