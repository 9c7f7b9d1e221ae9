package sqlprojection

import (
	"context"
	"errors"
	"fmt"

	"freshet.test/freshet/cmd/freshet/admin"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/provision"
)

// Result is the outcome of [Manager.ApplyFile].
type Result struct {
	Projection string
	Version    int32
	// WasServing is true if no build was needed, and IsRepaired if capture was installed again.
	WasServing, IsRepaired bool
}

// ApplyFile returns once f's version serves. Each step is idempotent, so a second call completes an interrupted one.
func (m Manager) ApplyFile(ctx context.Context, f File) (Result, error) {
	unlock, err := m.acquireLock(ctx)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	d, s, err := m.compileFile(ctx, f)
	if err != nil {
		return Result{}, err
	}
	if err := provision.EnableCapture(ctx, m.Servers); err != nil {
		return Result{}, err
	}
	result, err := m.storeDefinition(ctx, f, d, s)
	if err != nil {
		// A first definition that was not stored must not leave the connector changed.
		return result, errors.Join(err, provision.ReconcileCapture(ctx, m.Servers))
	}
	if result.WasServing = result.Version == s.getServingVersion(); !result.WasServing {
		if err := m.buildVersion(ctx, d.Name, result.Version); err != nil {
			return result, err
		}
	}
	if err := capture.RemoveVersions(ctx, m.WriteDB, d.Name, []int32{result.Version}); err != nil || !result.WasServing {
		return result, err
	}
	return result, m.waitForSources(ctx, d.Name)
}

// storeDefinition installs d, unless the latest stored version is equal to it and has no defect after a repair.
func (m Manager) storeDefinition(ctx context.Context, f File, d capture.Definition, s state) (Result, error) {
	if current := s.findCurrentVersion(d.Program.Fingerprint); current != 0 {
		defect, err := m.findDefect(ctx, d.Name, current)
		result := Result{Projection: d.Name, Version: current, IsRepaired: defect != nil}
		if defect != nil {
			m.Progress("repairing capture: " + defect.Error())
			if err := capture.Repair(ctx, m.WriteDB, d.Name, current, m.Progress); err != nil && !isDefect(err) {
				return result, err
			}
			defect, err = m.findDefect(ctx, d.Name, current)
		}
		if defect == nil {
			return result, err
		}
	}
	if err := capture.Install(ctx, m.WriteDB, d, m.Progress); err != nil {
		return Result{}, err
	}
	// Only a stored definition detects a schema change, so one since the compilation would go unnoticed.
	if recompiled, s, err := m.compileFile(ctx, f); err != nil {
		return Result{}, err
	} else if recompiled.Program.Fingerprint != d.Program.Fingerprint {
		return m.storeDefinition(ctx, f, recompiled, s)
	}
	// A migration during Install has seen no definition, and may have disabled capture.
	return Result{Projection: d.Name, Version: d.Version}, provision.EnableCapture(ctx, m.Servers)
}

// findDefect separates the result of [capture.CheckDefinition] from a failure to run it.
func (m Manager) findDefect(ctx context.Context, name string, version int32) (*capture.DefectError, error) {
	err := capture.CheckDefinition(ctx, m.WriteDB, name, version)
	if defect, ok := errors.AsType[*capture.DefectError](err); ok {
		return defect, nil
	}
	return nil, err
}

func isDefect(err error) bool {
	_, ok := errors.AsType[*capture.DefectError](err)
	return ok
}

// buildVersion abandons the builds of other versions, and also that of version if it fails.
func (m Manager) buildVersion(ctx context.Context, name string, version int32) error {
	if err := m.abandonVersions(ctx, name, func(other int32) bool { return other != version }); err != nil {
		return err
	}
	buildErr := m.Operator.BuildVersion(ctx, name, version)
	if errors.Is(buildErr, admin.ErrNoProjector) {
		return fmt.Errorf("version %d of %s is stored, but no projector has started to build it. Start one of this release, and apply the file again\nfix: %s",
			version, name, m.Servers.Directory.AddToCommands(m.Servers.StartCommand.FormatForComponent("projector")))
	}
	failure, hasFailed := errors.AsType[*admin.JobError](buildErr)
	if !hasFailed {
		return buildErr
	}
	buildErr = fmt.Errorf("version %d of %s cannot be built: %s", version, name, failure.Job.Error)
	m.Progress(fmt.Sprintf("the build failed; removing version %d", version))
	s, err := m.readState(ctx, name)
	if err != nil {
		return errors.Join(buildErr, err)
	}
	if s.getServingVersion() == 0 {
		return errors.Join(buildErr, m.removeProjection(ctx, name))
	}
	return errors.Join(fmt.Errorf("%w\nversion %d still serves", buildErr, s.getServingVersion()),
		m.abandonVersions(ctx, name, func(other int32) bool { return other == version }))
}
