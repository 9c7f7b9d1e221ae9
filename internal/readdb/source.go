package readdb

import (
	"context"
	"errors"
	"fmt"

	"freshet.test/freshet/internal/postgres"
)

// ErrSourceMismatch means that a read database was built from another write database than the one that it is paired with.
var ErrSourceMismatch = errors.New("the read database belongs to another write database")

// CheckSource fails with [ErrSourceMismatch] if one of generations was built from a write database other than sourceID's.
func CheckSource(generations []Generation, sourceID string) error {
	for _, g := range generations {
		if g.State != Retired && g.IsForeign(sourceID) {
			return fmt.Errorf("%w: %s was built from source %s, and FRESHET_WRITE_DB is source %s; correct FRESHET_WRITE_DB or FRESHET_READ_DB, "+
				"or discard that read model with `freshet projection drop %s`", ErrSourceMismatch, g.Schema, g.SourceID, sourceID, g.Projection)
		}
	}
	return nil
}

// IsForeign reports whether sourceID is not g's. Data of format version 1 has no source id, and matches any.
func (g Generation) IsForeign(sourceID string) bool {
	return sourceID != g.SourceID && sourceID != "" && g.SourceID != ""
}

// BindSource records the write database and the deployment of every generation. Call [CheckSource] first.
func BindSource(ctx context.Context, db postgres.DB, sourceID, deployment string) error {
	_, err := db.Exec(ctx, `update freshet.generations set source_id = $1, deployment = $2 where (source_id, deployment) <> ($1, $2)`, sourceID, deployment)
	return err
}

// SaveForeignRecord records that g has skipped a record of the write database sourceID.
func SaveForeignRecord(ctx context.Context, db postgres.DB, g Generation, sourceID string) error {
	_, err := db.Exec(ctx, `update freshet.generations set foreign_source_id = $2, foreign_seen_at = now() where id = $1`, g.ID, sourceID)
	return err
}
