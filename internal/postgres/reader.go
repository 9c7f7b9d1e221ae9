package postgres

import "github.com/jackc/pgx/v5/pgconn"

// BeginReaderBatch returns a batch that opens a read-only transaction with the settings of [RunAsReader]. It prepares no statement,
// so a change of a view's columns invalidates nothing.
func BeginReaderBatch() *pgconn.Batch {
	batch := &pgconn.Batch{}
	batch.ExecParams("begin isolation level read committed read only", nil, nil, nil, nil)
	batch.ExecParams(querySettings, nil, nil, nil, nil)
	return batch
}
