package readdb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/grants"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/sql"
)

// GenerationState is a stage in a generation's lifecycle.
type GenerationState string

// The states of a generation. A projection has at most one that is serving.
const (
	Building GenerationState = "building"
	Serving  GenerationState = "serving"
	Retired  GenerationState = "retired"
)

// Generation is one build of one version of a projection, with its tables in a schema of its own.
type Generation struct {
	ID             int32
	Projection     string
	Version        int32
	Fingerprint    string
	AggregateTypes []string
	State          GenerationState
	Schema         string
	CreatedAt      time.Time
	// Job is the id of the job that builds it.
	Job int64
	// BackfillPosition is nil until its start offsets are stored.
	BackfillPosition *BackfillPosition
	// IsBackfilled is true once it has read the write model and consumes from Kafka.
	IsBackfilled bool
	// HeartbeatAt is the time of the last [SaveProjectorHeartbeat] for its version.
	HeartbeatAt *time.Time
	// VerifiedStart is the start time of the write database that it was last repaired against.
	VerifiedAt, VerifiedStart *time.Time
	// Drift is the number of differences that the last verification found.
	Drift *int64
	// Failure is the last error, other than an outage, with which a projector failed to write it.
	Failure  *string
	FailedAt *time.Time
	// SourceID identifies the write database that it was built from, and Deployment is that database's FRESHET_NAME.
	SourceID, Deployment string
	// ForeignSourceID is the source id of the latest record that it skipped as another write database's.
	ForeignSourceID string
	ForeignSeenAt   *time.Time
	// HasEngineTables is false if its schema has been dropped.
	HasEngineTables bool
}

const generationColumns = `id, projection, version, fingerprint, aggregate_types, state, schema_name, created_at, job,
	load_position, loaded, tended_at, verified_at, verified_start, drift, failure, failed_at,
	source_id, deployment, foreign_source_id, foreign_seen_at,
	(select count(*) = 3 from pg_class join pg_namespace n on n.oid = relnamespace
	where nspname = schema_name and relname in ('aggregate_states', 'inbox_messages', 'freshness'))`

// QuoteTable returns the quoted name of one of g's tables.
func (g Generation) QuoteTable(name string) string { return pgx.Identifier{g.Schema, name}.Sanitize() }

// ListGenerations returns the generations of projection, or of all projections if it is empty, oldest first.
func ListGenerations(ctx context.Context, db postgres.DB, projection string) ([]Generation, error) {
	rows, _ := db.Query(ctx, `select `+generationColumns+` from freshet.generations where $1 in ('', projection) order by id`, projection)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Generation])
}

// LockGenerations is [ListGenerations], and blocks other transactions' creations and cutovers until tx ends.
func LockGenerations(ctx context.Context, tx postgres.DB, projection string) ([]Generation, error) {
	if err := lockProjection(ctx, tx, projection); err != nil {
		return nil, err
	}
	return ListGenerations(ctx, tx, projection)
}

// FindServingGeneration returns the serving one among a projection's generations, or nil.
func FindServingGeneration(generations []Generation) *Generation {
	if i := slices.IndexFunc(generations, func(g Generation) bool { return g.State == Serving }); i >= 0 {
		return &generations[i]
	}
	return nil
}

// CreateGeneration records g as building, and creates its schema with the engine's tables and those of ddl.
func CreateGeneration(ctx context.Context, tx postgres.DB, g Generation, ddl string) (Generation, error) {
	rows, _ := tx.Query(ctx, `
		insert into freshet.generations (projection, version, fingerprint, aggregate_types, job, source_id, deployment, state, tended_at)
		values ($1, $2, $3, $4, $5, $6, $7, 'building', now()) returning `+generationColumns,
		g.Projection, g.Version, g.Fingerprint, g.AggregateTypes, g.Job, g.SourceID, g.Deployment)
	g, err := pgx.CollectExactlyOneRow(rows, pgx.RowToStructByPos[Generation])
	if err != nil {
		return g, err
	}
	engineTables, granted := sql.Generation, grants.ListGenerationGrants(g.Schema)
	if g.ReadsRows() {
		engineTables, granted = engineTables+sql.RowsGeneration, append(granted, grants.ListRowsGenerationGrants(g.Schema)...)
	}
	monitorGrants := sql.UseDeploymentRoles(g.Deployment, grants.FormatScript(granted))
	// A schema of this name remains if freshet.generations was truncated. public is on the path for extensions.
	if _, err := tx.Exec(ctx, fmt.Sprintf(`
		drop schema if exists %[1]s cascade; create schema %[1]s; set local search_path = %[1]s, public;
		%[2]s
		%[4]s
		%[3]s`, pgx.Identifier{g.Schema}.Sanitize(), engineTables, ddl, monitorGrants)); err != nil {
		return g, err
	}
	if err := EnablePolicies(ctx, tx, g); err != nil {
		return g, err
	}
	_, err = tx.Exec(ctx, `insert into `+g.QuoteTable("freshness")+` (aggregate_types) values ($1)`, g.AggregateTypes)
	return g, err
}

// SaveProjectorHeartbeat records that a projector of this version is alive.
func SaveProjectorHeartbeat(ctx context.Context, db postgres.DB, projection string, version int32) error {
	_, err := db.Exec(ctx, `
		update freshet.generations set tended_at = now() where id in (
			select id from freshet.generations where projection = $1 and version = $2 for no key update skip locked)`, projection, version)
	return err
}

// ProjectorTimeout is how long after its last [SaveProjectorHeartbeat] a projector counts as running.
const ProjectorTimeout = 4 * time.Second

// HasLiveProjector reports whether a projector of g's version runs at now, which is on the read database's clock.
func (g Generation) HasLiveProjector(now time.Time) bool {
	return now.Sub(*g.HeartbeatAt) <= ProjectorTimeout
}

// SaveFailure records that a projector cannot write g.
func SaveFailure(ctx context.Context, db postgres.DB, g Generation, failure string) error {
	_, err := db.Exec(ctx, `update freshet.generations set failure = $2, failed_at = now() where id = $1`, g.ID, failure)
	return err
}

// RetireGeneration removes g from the audit, and fences its writers. It does nothing if the stored state differs from g.State.
func RetireGeneration(ctx context.Context, db postgres.DB, g Generation) error {
	_, err := db.Exec(ctx, `
		with retired as (update freshet.generations set state = 'retired' where id = $1 and state = $2 returning id)
		delete from freshet.checkpoints where generation in (table retired)`, g.ID, string(g.State))
	return err
}

// DropGeneration deletes g with its tables, and the views on them. It fails with a lock timeout if a query still reads them.
func DropGeneration(ctx context.Context, db postgres.DB, g Generation) error {
	_, err := db.Exec(ctx, fmt.Sprintf(`
		select set_config('lock_timeout', '200ms', true); drop schema if exists %s cascade; delete from freshet.generations where id = %d`,
		pgx.Identifier{g.Schema}.Sanitize(), g.ID))
	return err
}

// ListOrphanedGenerations returns the schemas of projection's generations that have no row since freshet.generations was
// truncated.
func ListOrphanedGenerations(ctx context.Context, db postgres.DB, projection string) ([]Generation, error) {
	rows, _ := db.Query(ctx, `
		select schemaname as schema from pg_tables
		where schemaname ~ ('^' || $1 || '_g[0-9]+$') and tablename = 'inbox_messages' and tableowner = current_user
			and schemaname not in (select schema_name from freshet.generations)`, projection)
	return pgx.CollectRows(rows, pgx.RowToStructByNameLax[Generation])
}

// DropProjection deletes projection's jobs and schema. Drop its generations first.
func DropProjection(ctx context.Context, db postgres.DB, projection string) error {
	if _, err := db.Exec(ctx, `delete from freshet.jobs where projection = $1`, projection); err != nil {
		return err
	}
	_, err := db.Exec(ctx, fmt.Sprintf(`drop function if exists %[1]s.read_stamps; drop schema if exists %[1]s`, pgx.Identifier{projection}.Sanitize()))
	return err
}
