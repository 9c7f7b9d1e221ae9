package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

// DropByName deletes the named projection if no projector runs it, or the named generation if it is not serving.
func (o Operator) DropByName(ctx context.Context, name string) error {
	generations, err := readdb.ListGenerations(ctx, o.ReadDB, "")
	if err != nil {
		return err
	}
	matches := slices.DeleteFunc(generations, func(g readdb.Generation) bool { return g.Projection != name && g.Schema != name })
	if len(matches) == 0 {
		return fmt.Errorf("there is no projection or generation %q; see `freshet projection list`", name)
	}
	isProjection := matches[0].Projection == name
	for _, g := range matches {
		if !isProjection && g.State == readdb.Serving {
			return fmt.Errorf("%s is serving; rebuild %s to replace it", g.Schema, g.Projection)
		}
		if isProjection && o.hasLiveProjector(ctx, g) {
			return fmt.Errorf("a projector still runs %s, and would build it again; remove it from the projector first", name)
		}
	}
	if isProjection {
		if err := readdb.CheckDropIsSafe(ctx, o.ReadDB, name); err != nil {
			return err
		}
	}
	for _, g := range matches {
		if err := errors.Join(
			readdb.CancelJobs(ctx, o.ReadDB, g.Projection, g.Job, 0, "its generation was dropped"),
			o.dismissBuild(ctx, g),
			readdb.RetireGeneration(ctx, o.ReadDB, g),
		); err != nil {
			return err
		}
		for err = readdb.DropGeneration(ctx, o.ReadDB, g); postgres.IsContention(err); {
			err = readdb.DropGeneration(ctx, o.ReadDB, g)
		}
		if err != nil {
			return err
		}
	}
	if isProjection {
		return readdb.DropProjection(ctx, o.ReadDB, name)
	}
	return nil
}

func (o Operator) dismissBuild(ctx context.Context, g readdb.Generation) error {
	if g.State != readdb.Building {
		return nil
	}
	return readdb.DismissRebuilds(ctx, o.ReadDB, g.Projection, g.Version)
}

// DropVersion cancels the build of a version that is not serving, and clears the alert for its failures.
func (o Operator) DropVersion(ctx context.Context, projection string, version int32) error {
	if _, err := o.resolveVersion(ctx, projection, version); err != nil {
		return err
	}
	generations, err := readdb.ListGenerations(ctx, o.ReadDB, projection)
	if err != nil {
		return err
	}
	if serving := readdb.FindServingGeneration(generations); serving != nil && serving.Version == version {
		return fmt.Errorf("version %d of %s is serving; deploy a higher Version to replace it", version, projection)
	}
	return o.DiscardBuilds(ctx, projection, version)
}

// DiscardBuilds drops the generations of version that do not serve, and clears the alert for its failed builds.
func (o Operator) DiscardBuilds(ctx context.Context, projection string, version int32) error {
	generations, err := readdb.ListGenerations(ctx, o.ReadDB, projection)
	if err != nil {
		return err
	}
	for _, g := range generations {
		if g.Version == version && g.State != readdb.Serving {
			if err := o.DropByName(ctx, g.Schema); err != nil {
				return err
			}
		}
	}
	return readdb.DismissRebuilds(ctx, o.ReadDB, projection, version)
}
