// Package supervisor runs the SQL projections that the write database defines. Every projector has one.
package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/projector/internal/runner"
	"freshet.test/freshet/projector/internal/sqlview"
)

const (
	pollInterval = 500 * time.Millisecond
	queryTimeout = 10 * time.Second
	restartDelay = 5 * time.Second
)

// Supervisor starts and stops a runner for each version that should run. A projection that fails never stops the process.
type Supervisor struct {
	ReadDB, WriteDB *pgxpool.Pool
	Kafka           runner.Kafka
	// GoProjections names the projections that this process runs from code.
	GoProjections []string

	hasPolled atomic.Bool
	runners   sync.WaitGroup
	stops     map[capture.Version]context.CancelFunc
}

// CheckReadiness returns nil once the definitions have been read. A projection that is being built leaves the process ready.
func (s *Supervisor) CheckReadiness() error {
	if !s.hasPolled.Load() {
		return errors.New("the SQL projections' definitions have not been read yet")
	}
	return nil
}

// RunProjections returns when ctx ends. While a database is down, the runners that have started continue.
func (s *Supervisor) RunProjections(ctx context.Context) {
	defer s.runners.Wait()
	s.stops = map[capture.Version]context.CancelFunc{}
	for isFailing := false; ctx.Err() == nil; _ = ctxtime.SleepForDuration(ctx, pollInterval) {
		err := s.reconcileRunners(ctx)
		// The write database may not have been migrated yet.
		if err != nil && !isFailing && ctx.Err() == nil && !postgres.IsUndefinedTable(err) {
			slog.Warn("the SQL projections' definitions cannot be read", "error", err)
		}
		isFailing = err != nil
	}
}

func (s *Supervisor) reconcileRunners(runCtx context.Context) error {
	ctx, cancel := context.WithTimeout(runCtx, queryTimeout)
	defer cancel()
	versions, err := s.listActiveVersions(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(s.stops, func(v capture.Version, stop context.CancelFunc) bool {
		if !slices.Contains(versions, v) {
			stop()
		}
		return !slices.Contains(versions, v)
	})
	for _, v := range versions {
		if s.stops[v] != nil {
			continue
		}
		definition, readErr := capture.ReadDefinition(ctx, s.WriteDB, v.Name, v.Number)
		if err = errors.Join(err, readErr); readErr == nil {
			s.stops[v] = s.startRunner(runCtx, sqlview.NewProjection(definition))
		}
	}
	s.hasPolled.Store(true)
	return err
}

// listActiveVersions returns each projection's latest version, and the one that serves until that is built.
func (s *Supervisor) listActiveVersions(ctx context.Context) (active []capture.Version, _ error) {
	versions, err := capture.ListVersions(ctx, s.WriteDB)
	if err != nil || len(versions) == 0 {
		return nil, err
	}
	generations, err := readdb.ListGenerations(ctx, s.ReadDB, "")
	if err != nil && !postgres.IsUndefinedTable(err) { // a runner installs the tables again
		return nil, err
	}
	for i, v := range versions {
		isLatest := i == len(versions)-1 || versions[i+1].Name != v.Name
		isServing := slices.ContainsFunc(generations, func(g readdb.Generation) bool {
			return g.Projection == v.Name && g.Version == v.Number && g.State == readdb.Serving
		})
		if v.FilePath = ""; (isLatest || isServing) && !slices.Contains(s.GoProjections, v.Name) {
			active = append(active, v)
		}
	}
	return active, nil
}

func (s *Supervisor) startRunner(runCtx context.Context, projection *sqlview.Projection) context.CancelFunc {
	ctx, stop := context.WithCancel(runCtx)
	s.runners.Go(func() {
		for ; ctx.Err() == nil; _ = ctxtime.SleepForDuration(ctx, restartDelay) {
			r := runner.NewRunner(projection, s.ReadDB, s.WriteDB, s.Kafka)
			if err := r.Run(ctx); err != nil {
				slog.Error("a SQL projection cannot run", "projection", r.GetProjectionName(), "error", err)
			}
		}
	})
	return stop
}
