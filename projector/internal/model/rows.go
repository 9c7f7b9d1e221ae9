package model

import (
	"context"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
)

// RowProjection is a projection of captured rows. It receives whole transactions, each once.
type RowProjection interface {
	Projection
	// ListRelations returns the write database's relation for each source, quoted.
	ListRelations() []string
	// FindSource returns the index of the source that header names, or -1.
	FindSource(header *capture.Header) int
	// CreateTables fills a new generation's schema.
	CreateTables(ctx context.Context, tx pgx.Tx, g readdb.Generation) error
	// CheckTables fails if one of g's tables is gone.
	CheckTables(ctx context.Context, db postgres.DB, g readdb.Generation) error
	// LoadTables copies the sources from writeTx, which has locked them, and computes the views. It fails if a view does.
	LoadTables(ctx context.Context, writeTx, readTx pgx.Tx, g readdb.Generation) (rowCount int64, _ error)
	// BeginChanges starts the changes of tx.
	BeginChanges(tx postgres.DB, g readdb.Generation) RowChanges
	// BeginComparison starts a comparison between the snapshots of the two transactions.
	BeginComparison(ctx context.Context, writeTx, readTx pgx.Tx, g readdb.Generation) (RowComparison, error)
}

// RecordSink takes records in bounded memory. Those of one transaction must come in the order of their ids.
type RecordSink interface {
	AddRecord(ctx context.Context, r capture.Record) error
}

// RowChanges collects the records that one transaction of the read database applies. Its methods may fail with [ErrRowMismatch].
type RowChanges interface {
	RecordSink
	// ApplyRecords updates the mirrors and, unless it returns a failure, the views.
	ApplyRecords(ctx context.Context) (readdb.ViewFailure, error)
}

// RowComparison first takes the records that the sources have and the mirrors lack.
type RowComparison interface {
	RecordSink
	// CompareSource calls visit with each page of the differences that remain. visit may use readTx.
	CompareSource(ctx context.Context, source int, visit func(SourceDifferences) error) (rowCount int64, _ error)
	// CompareViews calls report for each view that differs from its query, with an example and the number of such rows. It compares
	// nothing while a view fails.
	CompareViews(ctx context.Context, report func(example readdb.Difference, rowCount int64)) error
}

// SourceDifferences has rows as record text.
type SourceDifferences struct {
	Header capture.Header
	// Surplus rows are only in the mirror, and Missing ones only in the source.
	Surplus, Missing []string
}
