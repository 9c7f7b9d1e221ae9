package sqlprojection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/internal/readdb"
)

const (
	pollInterval = 200 * time.Millisecond
	// releaseTimeout bounds the wait for projectors to stop running a version whose definition was removed.
	releaseTimeout = time.Minute
)

// ErrUnknownProjection means that a name is not that of a SQL projection.
var ErrUnknownProjection = errors.New("no SQL projection has that name")

// DropProjection removes a SQL projection or, unless version is 0, only that version, which must not be serving.
func (m Manager) DropProjection(ctx context.Context, name string, version int32) error {
	unlock, err := m.acquireLock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := m.readState(ctx, name)
	switch numbers := s.listVersionNumbers(); {
	case postgres.IsUndefinedTable(err) || err == nil && (len(s.versions)+len(s.generations) == 0 || s.hasGoGeneration()):
		return ErrUnknownProjection
	case err != nil:
		return err
	case version != 0 && version == s.getServingVersion():
		return fmt.Errorf("version %d of %s is serving; apply a changed file to replace it", version, name)
	case version != 0 && !slices.Contains(numbers, version):
		return fmt.Errorf("%s has no version %d; its versions are %v", name, version, numbers)
	case version != 0 && len(numbers) > 1:
		return m.abandonVersions(ctx, name, func(other int32) bool { return other == version })
	}
	if err := readdb.CheckDropIsSafe(ctx, m.Operator.ReadDB, name); err != nil {
		return err
	}
	return m.removeProjection(ctx, name)
}

func (m Manager) removeProjection(ctx context.Context, name string) error {
	if err := capture.RemoveVersions(ctx, m.WriteDB, name, nil); err != nil {
		return err
	}
	s, err := m.waitForRelease(ctx, name, func(int32) bool { return true })
	if err != nil {
		return err
	}
	if len(s.generations) > 0 {
		err = m.Operator.DropByName(ctx, name)
	} else {
		err = readdb.DropProjection(ctx, m.Operator.ReadDB, name)
	}
	if err != nil {
		return err
	}
	if err := provision.ReconcileCapture(ctx, m.Servers); err != nil {
		return fmt.Errorf("%s is dropped, but the connector was not updated; run `freshet migrate`: %w", name, err)
	}
	return nil
}

// abandonVersions removes the definitions, unfinished builds and alerts of the selected versions, except the serving one.
func (m Manager) abandonVersions(ctx context.Context, name string, isSelected func(version int32) bool) error {
	s, err := m.readState(ctx, name)
	if err != nil {
		return err
	}
	servingVersion := s.getServingVersion()
	// An earlier version than the serving one has been replaced, and projectors drop its generation themselves.
	isAbandoned := func(version int32) bool { return version > servingVersion && isSelected(version) }
	kept := slices.DeleteFunc(s.listVersionNumbers(), func(version int32) bool { return version != servingVersion && isSelected(version) })
	if err := capture.RemoveVersions(ctx, m.WriteDB, name, kept); err != nil {
		return err
	}
	if s, err = m.waitForRelease(ctx, name, isAbandoned); err != nil {
		return err
	}
	for _, version := range s.listVersionNumbers() {
		if isAbandoned(version) {
			if err := m.Operator.DiscardBuilds(ctx, name, version); err != nil {
				return err
			}
		}
	}
	return nil
}

// waitForRelease returns once no projector has shown activity on a selected version for [readdb.ProjectorTimeout]. Until
// then, one could request another build of it.
func (m Manager) waitForRelease(ctx context.Context, name string, isSelected func(version int32) bool) (state, error) {
	for startedAt := time.Now(); ; {
		s, err := m.readState(ctx, name)
		if err != nil {
			return s, err
		}
		now, err := postgres.ReadClock(ctx, m.Operator.ReadDB)
		if err != nil {
			return s, err
		}
		if !slices.ContainsFunc(s.generations, func(g readdb.Generation) bool { return isSelected(g.Version) && g.HasLiveProjector(now) }) &&
			!slices.ContainsFunc(s.jobs, func(j readdb.Job) bool {
				return isSelected(j.Version) && now.Sub(j.RenewedAt) <= readdb.ProjectorTimeout
			}) {
			return s, nil
		}
		if time.Since(startedAt) > releaseTimeout {
			return s, fmt.Errorf("a projector still runs %s after %v; check that it can reach the write database, and repeat the command", name, releaseTimeout)
		}
		if err := ctxtime.SleepForDuration(ctx, pollInterval); err != nil {
			return s, err
		}
	}
}
