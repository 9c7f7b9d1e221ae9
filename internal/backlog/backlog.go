// Package backlog determines which outbox rows a generation has not applied.
package backlog

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
)

// FindUnappliedRows returns the rows that have one of g's aggregate types and that g's stored states do not include. A row without
// a version is always unapplied.
func FindUnappliedRows(ctx context.Context, readConn *pgxpool.Conn, g readdb.Generation, rows []writedb.Row) (unapplied []*writedb.Row, _ error) {
	batch, stampsByType := postgres.BeginBatch(), map[string]map[string]event.Stamp{}
	for _, aggregateType := range g.AggregateTypes {
		ids := map[string]struct{}{}
		for _, row := range rows {
			if row.Aggregate.Type == aggregateType {
				ids[row.Aggregate.ID] = struct{}{}
			}
		}
		stampsByType[aggregateType] = readdb.QueueReadStamps(batch, g, aggregateType, slices.Sorted(maps.Keys(ids)))
	}
	if err := postgres.CommitBatch(ctx, readConn, batch); err != nil {
		return nil, err
	}
	for i, row := range rows {
		if stamps, isProjected := stampsByType[row.Aggregate.Type]; isProjected && (row.Version == 0 || !stamps[row.Aggregate.ID].Includes(row.Stamp)) {
			unapplied = append(unapplied, &rows[i])
		}
	}
	return unapplied, nil
}

// Aggregate is the backlog of one aggregate in one generation.
type Aggregate struct {
	// Unapplied has the stamps of the outbox rows that the stored state does not include, in version order.
	Unapplied []event.Stamp
	// HasConflict is true if one of them reuses a version that the state has. HasNext is true if one is the next version.
	HasConflict, HasNext bool
}

// CompareStamps compares the stamp of an aggregate's stored state with pending, the stamps of its outbox rows in version order.
func CompareStamps(stored event.Stamp, pending []event.Stamp) (a Aggregate) {
	a.Unapplied = slices.DeleteFunc(slices.Clone(pending), stored.Includes)
	for _, stamp := range a.Unapplied {
		a.HasConflict = a.HasConflict || stamp.Version <= stored.Version
		a.HasNext = a.HasNext || stamp.Version == stored.Version+1
	}
	return a
}
