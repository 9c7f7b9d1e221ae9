// Package model is the interface between the engine and a kind of projection.
//
// The engine owns order, transactions, checkpoints and generations. A model owns the contents of a generation's tables:
// it receives changes that are in order and free of duplicates, and may write any rows for them. An [EventProjection] receives
// runs of one aggregate's events, and a [RowProjection] whole transactions of captured rows.
package model

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

// Definition identifies one version of a projection.
type Definition struct {
	Name    string
	Version int32
	// Fingerprint changes with anything that makes a generation's stored data unusable.
	Fingerprint string
	// Schema is the DDL that creates TableNames in a new generation's schema. A [RowProjection] has none.
	Schema     string
	TableNames []string
	// AggregateTypes is sorted, which is the lock order.
	AggregateTypes []string
}

// MatchesGeneration reports whether g was built from this definition.
func (d Definition) MatchesGeneration(g readdb.Generation) bool {
	return g.Version == d.Version && g.Fingerprint == d.Fingerprint
}

// Projection is one version of a projection: an [EventProjection] or a [RowProjection]. It is safe for concurrent use.
type Projection interface {
	GetDefinition() Definition
	// CheckWriteModel fails if the projection cannot be built or verified from writeDB.
	CheckWriteModel(ctx context.Context, writeDB *pgxpool.Pool) error
}

// EventProjection is a projection of aggregates' events.
type EventProjection interface {
	Projection
	// ValidateEvent fails if the event cannot be applied to any state. It does no I/O.
	ValidateEvent(aggregateType string, e *event.Envelope) error
	// OpenSources returns a source for each of [Definition].AggregateTypes, in that order.
	OpenSources(ctx context.Context, writeDB *pgxpool.Pool) ([]SnapshotSource, error)
	// BindTables reads the catalog through db, and fails unless g's tables fit the projection.
	BindTables(ctx context.Context, db postgres.DB, g readdb.Generation) (Tables, error)
}

// SnapshotSource reads the current state of one aggregate type from the write model.
type SnapshotSource interface {
	GetAggregateType() string
	CountRows(ctx context.Context) (int64, error)
	// ListScans returns scans that together list every aggregate.
	ListScans() []writedb.IDScan
	// LoadSnapshots passes one snapshot for each of ids to visit, in order.
	LoadSnapshots(ctx context.Context, ids []string, visit func(writedb.Snapshot) error) error
	// ListCanonicalIDs returns the canonical spelling of each of ids that is spelled otherwise.
	ListCanonicalIDs(ids []string) []string
}

// Tables is the contents of one generation. It is safe for concurrent use.
type Tables interface {
	// PrepareWrites makes the checks that precede a process's first event. It succeeds while writeDB is down.
	PrepareWrites(ctx context.Context, readDB, writeDB *pgxpool.Pool) error
	// RunBackgroundTask runs beside a consumer, and is repeated after a transient error.
	RunBackgroundTask(ctx context.Context, readDB *pgxpool.Pool) error
	// BeginChanges starts the changes of a transaction on conn.
	BeginChanges(conn *pgx.Conn) Changes
	// BeginComparison starts a comparison in conn's open transaction. aggregateID is empty for a difference that
	// belongs to no aggregate.
	BeginComparison(ctx context.Context, conn *pgx.Conn, report func(aggregateID string, d readdb.Difference)) (Comparison, error)
	// CheckIntegrity fails with [ErrDamaged] unless the tables match the stored states. suspicion is the error that
	// prompted the check.
	CheckIntegrity(ctx context.Context, readDB *pgxpool.Pool, suspicion error) error
}

// Changes collects what one transaction does to the tables. Its Apply methods replace the State and Digest of stored,
// and the engine saves it. An error that this package does not define makes the engine bisect the batch.
type Changes interface {
	// ApplyEvents applies consecutive events of one aggregate. After an [*EventError] nothing has changed.
	ApplyEvents(aggregateType string, stored *readdb.AggregateState, events []*event.Envelope) error
	ApplySnapshot(aggregateType string, stored *readdb.AggregateState, snapshot writedb.Snapshot) error
	// QueueChunk moves the statements that need not wait for the commit to batch, which bounds memory.
	QueueChunk(batch *pgx.Batch)
	// QueueRemainingStatements moves all other statements to batch. The commit follows.
	QueueRemainingStatements(batch *pgx.Batch)
	Close()
}

// Comparison checks the tables, page by page, against everything that should be in them.
type Comparison interface {
	// NewPage is safe for concurrent use, and so is filling different pages.
	NewPage() ComparisonPage
	// ReportRemainingDifferences reports the differences that no single page shows, such as unexpected rows and wrong sums.
	ReportRemainingDifferences(ctx context.Context) error
}

// ComparisonPage is the expected contents for some aggregates.
type ComparisonPage interface {
	// ExpectStoredState expects what the stored state contributes.
	ExpectStoredState(aggregateType string, stored readdb.AggregateState) error
	// ExpectSnapshot expects what snapshot contributes. It returns a mismatch if stored, which has the same version,
	// contributes something else.
	ExpectSnapshot(aggregateType string, stored readdb.AggregateState, snapshot writedb.Snapshot) (mismatch *readdb.Difference, _ error)
	// ReportDifferences uses the comparison's connection.
	ReportDifferences(ctx context.Context) error
}
