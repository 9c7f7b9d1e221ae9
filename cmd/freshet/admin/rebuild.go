package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"freshet.test/freshet/internal/readdb"
)

// Rebuild is the result of a rebuild.
type Rebuild struct {
	readdb.JobResult
	// ReadsRows is true for a SQL projection, whose counts are of source rows.
	ReadsRows bool `json:"-"`
}

// RebuildProjection returns once a new generation is serving. It joins a rebuild that is in progress. A version of 0
// selects that of the latest generation or, if there is none, of the latest failed build.
func (o Operator) RebuildProjection(ctx context.Context, projection string, version int32, fromKafka bool) (Rebuild, error) {
	if projection == "" {
		return Rebuild{}, errors.New("the projection name must not be empty")
	}
	version, err := o.resolveVersion(ctx, projection, version)
	if err != nil {
		return Rebuild{}, err
	}
	generations, err := readdb.ListGenerations(ctx, o.ReadDB, projection)
	if err != nil {
		return Rebuild{}, err
	}
	rebuild := Rebuild{ReadsRows: slices.ContainsFunc(generations, readdb.Generation.ReadsRows)}
	if rebuild.ReadsRows && fromKafka {
		return Rebuild{}, fmt.Errorf("%s is a SQL projection, and its topic holds only recent changes; omit --from kafka", projection)
	}
	rebuild.JobResult, err = o.runJob(ctx, readdb.Generation{Projection: projection, Version: version}, readdb.Rebuild, readdb.JobRequest{FromKafka: fromKafka})
	return rebuild, err
}

// BuildVersion returns once version, which need not have a generation, is serving. It joins a build that is in progress.
func (o Operator) BuildVersion(ctx context.Context, projection string, version int32) error {
	generations, err := readdb.ListGenerations(ctx, o.ReadDB, projection)
	if serving := readdb.FindServingGeneration(generations); err != nil || serving != nil && serving.Version == version {
		return err // a projector has been quicker
	}
	_, err = o.runJob(ctx, readdb.Generation{Projection: projection, Version: version}, readdb.Rebuild, readdb.JobRequest{})
	return err
}

// resolveVersion checks that a version has a generation or a failed build, and replaces 0 with the default.
func (o Operator) resolveVersion(ctx context.Context, projection string, version int32) (int32, error) {
	generations, err := readdb.ListGenerations(ctx, o.ReadDB, projection)
	_, summary, jobsErr := readdb.ReadJobs(ctx, o.ReadDB)
	if err := cmp.Or(err, jobsErr); err != nil {
		return 0, err
	}
	var versions []int32
	for _, failure := range summary.Failures {
		if failure.Projection == projection {
			versions = append(versions, failure.Version)
		}
	}
	for _, g := range generations {
		if g.State != readdb.Retired {
			versions = append(versions, g.Version)
		}
	}
	if len(versions) == 0 {
		_, err := o.listServingGenerations(ctx, projection)
		return 0, err
	}
	if version = cmp.Or(version, versions[len(versions)-1]); !slices.Contains(versions, version) {
		return 0, fmt.Errorf("%s has no version %d; its versions are %v", projection, version, slices.Compact(slices.Sorted(slices.Values(versions))))
	}
	return version, nil
}
