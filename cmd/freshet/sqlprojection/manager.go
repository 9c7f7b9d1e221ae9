// Package sqlprojection plans, applies and drops SQL projections. It stores their definitions in the write database,
// where the projectors find them.
package sqlprojection

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/cmd/freshet/admin"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

// changeLock is the id of the advisory lock that serializes applies and drops: "freshSQL" in ASCII.
const changeLock = 0x667265736853514c

// Manager changes the SQL projections of one deployment.
type Manager struct {
	Servers  provision.Servers
	Operator admin.Operator
	WriteDB  *pgx.Conn // as the owner of the source tables
	// Progress receives a line for each step that may take long.
	Progress func(string)
}

// acquireLock locks in the read database, since [capture.Install] waits for the write database's open transactions.
func (m Manager) acquireLock(ctx context.Context) (unlock func(), _ error) {
	return postgres.AcquireAdvisoryLock(ctx, m.Operator.ReadDB.Config().ConnConfig, changeLock)
}

// state is what both databases hold of one projection.
type state struct {
	name        string
	versions    []capture.Version // in ascending order
	generations []readdb.Generation
	jobs        []readdb.Job
}

func (m Manager) readState(ctx context.Context, name string) (state, error) {
	versions, err := capture.ListVersions(ctx, m.WriteDB)
	if err != nil {
		return state{}, describeDatabaseError("write database", err)
	}
	server, err := writedb.DescribeServer(ctx, m.WriteDB)
	if err != nil {
		return state{}, describeDatabaseError("write database", err)
	}
	generations, err := readdb.ListGenerations(ctx, m.Operator.ReadDB, "")
	if err != nil {
		return state{}, describeDatabaseError("read database", err)
	}
	if err := readdb.CheckSource(generations, server.SourceID); err != nil {
		return state{}, err
	}
	jobs, _, err := readdb.ReadJobs(ctx, m.Operator.ReadDB)
	if err != nil {
		return state{}, describeDatabaseError("read database", err)
	}
	return state{
		name:        name,
		versions:    slices.DeleteFunc(versions, func(v capture.Version) bool { return v.Name != name }),
		generations: slices.DeleteFunc(generations, func(g readdb.Generation) bool { return g.Projection != name }),
		jobs:        slices.DeleteFunc(jobs, func(j readdb.Job) bool { return j.Projection != name }),
	}, nil
}

func describeDatabaseError(database string, err error) error {
	if postgres.IsUndefinedTable(err) {
		return fmt.Errorf("the %s is not set up for SQL projections; run `freshet migrate`: %w", database, err)
	}
	if postgres.IsPermissionDenied(err) {
		return fmt.Errorf("the role in the %s must be a member of the owner of the schema freshet; grant it that role: %w", database, err)
	}
	return fmt.Errorf("%s: %w", database, err)
}

// getServingVersion returns 0 if no generation serves.
func (s state) getServingVersion() int32 {
	if g := readdb.FindServingGeneration(s.generations); g != nil {
		return g.Version
	}
	return 0
}

// listVersionNumbers returns, in ascending order, each version that has a definition, a generation or a job.
func (s state) listVersionNumbers() []int32 {
	var numbers []int32
	for _, v := range s.versions {
		numbers = append(numbers, v.Number)
	}
	for _, g := range s.generations {
		numbers = append(numbers, g.Version)
	}
	for _, j := range s.jobs {
		numbers = append(numbers, j.Version)
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

func (s state) getNextVersion() int32 { return slices.Max(append(s.listVersionNumbers(), 0)) + 1 }

// findCurrentVersion returns the latest stored version if it has fingerprint, and otherwise 0. After a restore of the
// write database a later version may serve, and projectors never replace that with an earlier one.
func (s state) findCurrentVersion(fingerprint string) int32 {
	if len(s.versions) == 0 {
		return 0
	}
	if latest := s.versions[len(s.versions)-1]; latest.Fingerprint == fingerprint && latest.Number >= s.getServingVersion() {
		return latest.Number
	}
	return 0
}

func (s state) hasGoGeneration() bool {
	return slices.ContainsFunc(s.generations, func(g readdb.Generation) bool { return !g.ReadsRows() })
}
