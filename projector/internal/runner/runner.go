// Package runner keeps a projection running in one process: it reconciles consumers and jobs with the read database,
// and reports readiness. All its state is in the read database, so any number of runners may share a projection.
package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/apply"
	"freshet.test/freshet/projector/internal/build"
	"freshet.test/freshet/projector/internal/model"
)

const (
	reconcileInterval = 500 * time.Millisecond
	queryTimeout      = 10 * time.Second
)

// Kafka is where records come from. Its failures wrap [apply.ErrKafka].
type Kafka interface {
	build.OffsetReader
	// ConsumeRecords feeds w until ctx ends or something fails. It calls onSubscribed once it has started.
	ConsumeRecords(ctx context.Context, w *apply.Writer, onSubscribed func()) error
}

// Runner runs one projection.
type Runner struct {
	env       *apply.Environment
	kafka     Kafka
	startedAt time.Time

	wakeups chan struct{}
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup

	writeServer          atomic.Pointer[writedb.Server] // nil while the write database does not answer
	hasCheckedWriteModel atomic.Bool

	// These belong to the goroutine of Run.
	hasReconciled   bool
	orphanFreeSince time.Time       // CreatedAt of the serving generation beside which no orphan is left
	restartedServer *writedb.Server // the write database when its restart was first seen

	mu                       sync.Mutex
	notReady, lastRebuildErr error
	consumers                map[int32]*consumer // by generation id
}

// NewRunner returns a runner that has not started.
func NewRunner(projection model.Projection, readDB, writeDB *pgxpool.Pool, kafka Kafka) *Runner {
	r := &Runner{
		env: apply.NewEnvironment(projection, readDB, writeDB), kafka: kafka, startedAt: time.Now(),
		wakeups: make(chan struct{}, 1), notReady: errStarting, consumers: map[int32]*consumer{},
	}
	r.env.OnDamage = r.stopDamagedConsumer
	return r
}

// GetProjectionName returns the name of the projection that r runs.
func (r *Runner) GetProjectionName() string { return r.env.Definition.Name }

// Run returns nil when ctx ends, or else a [model.ErrDefinition]. It retries after any other error.
func (r *Runner) Run(ctx context.Context) error {
	ctx, r.cancel = context.WithCancelCause(ctx)
	defer r.workers.Wait()
	defer r.cancel(nil)
	r.workers.Go(func() { r.pollWriteServer(ctx) })
	r.workers.Go(func() { r.runMaintenance(ctx) })
	for {
		r.setNotReady(ctx, r.reconcileProjection(ctx))
		select {
		case <-r.wakeups:
		case <-time.After(reconcileInterval):
		case <-ctx.Done():
			if cause := context.Cause(ctx); errors.Is(cause, model.ErrDefinition) {
				return cause
			}
			return nil
		}
	}
}

// CheckReadiness returns nil while a generation of this runner's version serves, and this runner consumes it.
func (r *Runner) CheckReadiness() error {
	r.mu.Lock()
	notReady, lastRebuildErr := r.notReady, r.lastRebuildErr
	r.mu.Unlock()
	return decideReadiness(notReady, lastRebuildErr, r.listConsumerStates())
}

func (r *Runner) requestReconcile() {
	select {
	case r.wakeups <- struct{}{}:
	default:
	}
}

// reconcileProjection starts and stops consumers and jobs to match freshet.generations. They run until runCtx is canceled.
func (r *Runner) reconcileProjection(runCtx context.Context) error {
	o, writers, err := r.observeState(runCtx)
	if err != nil {
		return err
	}
	actions, notReady := decideActions(o)
	r.hasReconciled = r.hasReconciled || !errors.Is(notReady, readdb.ErrSourceMismatch)

	ctx, cancel := context.WithTimeout(runCtx, queryTimeout)
	defer cancel()
	for _, a := range actions {
		err = errors.Join(err, r.executeAction(ctx, runCtx, a, writers[a.generation.ID]))
	}
	if err != nil {
		return err
	}
	return notReady
}

func (r *Runner) setNotReady(ctx context.Context, err error) {
	if errors.Is(err, model.ErrDefinition) {
		r.cancel(err)
	}
	postgres.ResetPoolIfReadOnly(r.env.ReadDB, err)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && ctx.Err() == nil && !errors.Is(err, errNotBuilt) && !errors.Is(err, errStarting) && err.Error() != fmt.Sprint(r.notReady) {
		slog.Warn("the projection is not ready", "projection", r.env.Definition.Name, "error", err)
	}
	r.notReady = err
}
