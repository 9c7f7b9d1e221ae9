package readdb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

// JobKind is a kind of work that only a projector can do, since it needs the projection's code.
type JobKind string

// The job kinds. A projection runs at most one job of each kind at a time.
const (
	Rebuild JobKind = "rebuild"
	Verify  JobKind = "verify"
	Retry   JobKind = "retry"
	Discard JobKind = "discard"
)

// JobState is a stage in a job's lifecycle.
type JobState string

// The states of a job.
const (
	JobQueued  JobState = "queued"
	JobRunning JobState = "running"
	JobDone    JobState = "done"
	JobFailed  JobState = "failed"
)

// HasEnded reports whether s is a terminal state.
func (s JobState) HasEnded() bool { return s == JobDone || s == JobFailed }

// JobLeaseDuration is how long after its last renewal another projector may claim a running job.
const JobLeaseDuration = 5 * time.Second

const (
	initialJobBackoff = 30 * time.Second
	maxJobBackoff     = time.Hour
	// jobValueRetention is how long a result keeps values of rows and records. A client that waits for the job reads them
	// immediately.
	jobValueRetention = time.Minute
	jobRetention      = 7 * 24 * time.Hour
)

// ErrJobLeaseLost means that another projector has claimed the job, or that it was canceled.
var ErrJobLeaseLost = errors.New("job lease lost: the job was canceled or claimed by another projector")

// Job is a request to the projectors of one version of a projection.
type Job struct {
	ID          int64      `json:"id"`
	Projection  string     `json:"projection"`
	Version     int32      `json:"version"`
	Kind        JobKind    `json:"kind"`
	Request     JobRequest `json:"request"`
	State       JobState   `json:"state"`
	Attempt     int32      `json:"attempt"`
	Progress    Progress   `json:"progress"`
	Result      JobResult  `json:"result"`
	Error       string     `json:"error,omitempty"`
	RequestedAt time.Time  `json:"requestedAt"`
	RenewedAt   time.Time  `json:"renewedAt"`
}

// JobRequest holds a job's arguments.
type JobRequest struct {
	// FromKafka makes a rebuild replay the topics instead of reading the write model.
	FromKafka bool `json:"fromKafka,omitempty"`
	// Repair makes a verification reload the aggregates that differ, and rebuild if differences remain.
	Repair bool `json:"repair,omitempty"`
	// WriteStart makes a verification repair what the write database lost before it started at this time.
	WriteStart *time.Time `json:"writeStart,omitempty"`
	// DeadLetters are the ids to retry or discard.
	DeadLetters []int64 `json:"deadLetters,omitempty"`
	// Cause is the reason for a job that a projector requested automatically.
	Cause string `json:"why,omitempty"`
}

// Progress is a job's current step, and its completed and total units of work.
type Progress struct {
	Step string `json:"step"`
	Done int64  `json:"done"`
	// Total is 0 if it is unknown.
	Total       int64    `json:"total"`
	SecondsLeft *float64 `json:"secondsLeft"`
}

func (p Progress) String() string {
	text := cmp.Or(p.Step, "starting")
	if p.Total > 0 {
		text += fmt.Sprintf(", %d of %d", p.Done, p.Total)
	}
	if p.SecondsLeft != nil {
		text += fmt.Sprintf(", %v left", time.Duration(*p.SecondsLeft)*time.Second)
	}
	return text
}

// JobResult is the outcome of a job.
type JobResult struct {
	Generation string `json:"generation,omitempty"`
	// AggregateCount is the number of aggregates that were loaded or compared.
	AggregateCount int64 `json:"objects"`
	// BadRecords identifies the first records that a rebuild could not apply.
	BadRecords []string `json:"badRecords,omitempty"`
	// Drift counts the differences, and Differences lists the first of them.
	Drift       int64        `json:"drift"`
	Differences []Difference `json:"differences,omitempty"`
	// Reloaded is the number of aggregates that were read from the write model again.
	Reloaded int64 `json:"reloaded"`
	// Reverted counts the states that were saved as a [RevertedState] first.
	Reverted int64 `json:"reverted"`
	// NotCompared is the number of aggregates whose events were not applied before the timeout, or are parked.
	NotCompared int64 `json:"notCompared"`
	// Repair is nil unless a verification repaired. Drift and Differences are from before that.
	Repair *RepairResult `json:"repair,omitempty"`
}

// RepairResult is the outcome of a repair.
type RepairResult struct {
	// Rebuilt is true if differences remained after the reload, so that a rebuild followed.
	Rebuilt bool `json:"rebuilt"`
	// Remaining counts the differences that are left.
	Remaining int64 `json:"remaining"`
}

// Difference is one aggregate, row or sum whose value in the read model differs from the value computed from the write model.
type Difference struct {
	// Object is an aggregate's type and id. It is empty for a sum, and for a row that belongs to no aggregate.
	Object string `json:"object,omitempty"`
	Table  string `json:"table,omitempty"`
	Key    string `json:"key,omitempty"`
	Write  string `json:"write"`
	Read   string `json:"read"`
}

const jobColumns = `id, projection, version, kind, request, state, attempt, progress, result, error, requested_at, renewed_at`

func collectJob(rows pgx.Rows, _ error) (Job, error) {
	return pgx.CollectOneRow(rows, pgx.RowToStructByPos[Job])
}

// RequestJob queues a job. It returns an unfinished job instead if that has the same request, or if both are rebuilds.
func RequestJob(ctx context.Context, db postgres.DB, projection string, version int32, kind JobKind, request JobRequest) (Job, error) {
	return collectJob(db.Query(ctx, `
		with unfinished as (
			select `+jobColumns+` from freshet.jobs
			where projection = $1 and version = $2 and kind = $3 and request = $4 and state in ('queued', 'running') order by id desc limit 1
		), queued as (
			insert into freshet.jobs as j (projection, version, kind, request) select $1, $2, $3, $4 where not exists (table unfinished)
			on conflict (projection, version) where kind = 'rebuild' and state in ('queued', 'running') do update set kind = j.kind
			returning `+jobColumns+`
		) table unfinished union all table queued`, projection, version, string(kind), request))
}

// RequestAutomaticJob queues a job, unless one of its kind is unfinished, is backing off after a failure, or succeeded within the
// last second and so may have removed the cause. The backoff doubles with each consecutive failure. It does not apply to failures
// from before the caller's uptime, since a new process may have new code.
func RequestAutomaticJob(ctx context.Context, db postgres.DB, projection string, version int32, kind JobKind, request JobRequest, uptime time.Duration) (bool, error) {
	queued, err := db.Exec(ctx, `
		with backoff as materialized (
			select least($5::interval, $6::interval * 2 ^ least(greatest(count(*) - 1, 0), 20), $7::interval) as duration
			from freshet.jobs j where projection = $1 and version = $2 and kind = $3 and `+unresolvedFailure+`)
		insert into freshet.jobs (projection, version, kind, request) select $1, $2, $3, $4
		where not exists (
			select from freshet.jobs, backoff where projection = $1 and version = $2 and kind = $3 and (
				state in ('queued', 'running') or renewed_at > now() - case state when 'failed' then duration else '1 second' end))
		on conflict do nothing`, projection, version, string(kind), request, uptime, initialJobBackoff, maxJobBackoff)
	return queued.RowsAffected() == 1, err
}

// FindJob returns the job with id.
func FindJob(ctx context.Context, db postgres.DB, id int64) (Job, error) {
	return collectJob(db.Query(ctx, `select `+jobColumns+` from freshet.jobs where id = $1`, id))
}

// ClaimJob claims the oldest job that is queued or whose lease has expired. It returns nil if there is none. A job that an error
// has interrupted more than three times backs off, from twice [JobLeaseDuration] up to eight times.
func ClaimJob(ctx context.Context, db postgres.DB, projection string, version int32) (*Job, error) {
	job, err := collectJob(db.Query(ctx, `
		update freshet.jobs set state = 'running', attempt = attempt + 1, renewed_at = now() where id = (
			select id from freshet.jobs j where projection = $1 and version = $2 and (
				state = 'running' and renewed_at < now() - $3::interval * case error when '' then 1 else 2 ^ least(greatest(attempt - 3, 0), 3) end
				or state = 'queued' and not exists (
					select from freshet.jobs where projection = $1 and version = $2 and kind = j.kind and state = 'running'))
			order by id limit 1 for update skip locked)
		returning `+jobColumns, projection, version, JobLeaseDuration))
	if errors.Is(err, pgx.ErrNoRows) || postgres.IsUniqueViolation(err) {
		return nil, nil
	}
	return &job, err
}

// SaveJob renews the job's lease and stores the job's state, progress, result and error. It may fail with [ErrJobLeaseLost].
func SaveJob(ctx context.Context, db postgres.DB, job Job) error {
	saved, err := db.Exec(ctx, `
		update freshet.jobs set state = $4, progress = $5, result = $6, error = $7, renewed_at = now()
		where id = $1 and attempt = $2 and requested_at = $3 and state = 'running'`,
		job.ID, job.Attempt, job.RequestedAt, string(job.State), job.Progress, job.Result, job.Error)
	if err == nil && saved.RowsAffected() == 0 {
		return ErrJobLeaseLost
	}
	return err
}

// CancelJobs fails projection's unfinished jobs that have id or a version below belowVersion, with reason as their error.
func CancelJobs(ctx context.Context, db postgres.DB, projection string, id int64, belowVersion int32, reason string) error {
	_, err := db.Exec(ctx, `
		update freshet.jobs set state = 'failed', error = $4, renewed_at = now()
		where projection = $1 and (id = $2 or version < $3) and state in ('queued', 'running')`, projection, id, belowVersion, reason)
	return err
}

// DismissRebuilds cancels the unfinished rebuild of one version, and clears the alert for its failed ones.
func DismissRebuilds(ctx context.Context, db postgres.DB, projection string, version int32) error {
	_, err := db.Exec(ctx, `
		update freshet.jobs set dismissed = true, state = 'failed', error = case state when 'failed' then error else 'its version was dropped' end
		where projection = $1 and version = $2 and kind = 'rebuild' and state <> 'done'`, projection, version)
	return err
}

// QueueExpireJobs removes the values from old results, and deletes old jobs unless they are unresolved failures.
func QueueExpireJobs(batch *pgx.Batch) {
	batch.Queue(`
		update freshet.jobs set result = (select json_object_agg(key, value) from json_each(result) where key not in ('differences', 'badRecords'))
		where id in (
			select id from freshet.jobs where renewed_at < now() - $1::interval and coalesce(result->'differences', result->'badRecords') is not null
			for no key update skip locked)`, jobValueRetention)
	batch.Queue(`
		delete from freshet.jobs where id in (
			select id from freshet.jobs j where state in ('done', 'failed') and renewed_at < now() - $1::interval and not (`+unresolvedFailure+`)
			for update skip locked)`, jobRetention)
}
