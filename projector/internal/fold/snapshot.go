package fold

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/model"
)

// snapshotSource is the Snapshot query of one aggregate type.
type snapshotSource struct {
	aggregateType string
	query         *writedb.SnapshotQuery
}

// OpenSources implements [model.EventProjection]. A Snapshot that lacks a column for a field is a [model.ErrDefinition].
func (p *Projection) OpenSources(ctx context.Context, writeDB *pgxpool.Pool) (sources []model.SnapshotSource, _ error) {
	for _, aggregateType := range p.definition.AggregateTypes {
		s := p.sources[aggregateType]
		query, err := writedb.NewSnapshotQuery(ctx, writeDB, aggregateType, s.SnapshotSQL)
		if err != nil {
			return nil, fmt.Errorf("the Snapshot of %s: %w", aggregateType, err)
		}
		s.idType.Store(&query.IDType)
		if err := s.CheckColumns(query.Columns); err != nil {
			return nil, fmt.Errorf("%w: the Snapshot of %s: %w", model.ErrDefinition, aggregateType, err)
		}
		sources = append(sources, snapshotSource{aggregateType, query})
	}
	return sources, nil
}

func (s snapshotSource) GetAggregateType() string { return s.aggregateType }

func (s snapshotSource) CountRows(ctx context.Context) (int64, error) { return s.query.CountRows(ctx) }

func (s snapshotSource) ListScans() []writedb.IDScan { return s.query.ListScans() }

// LoadSnapshots treats an id that the user's column cannot hold as having no row.
func (s snapshotSource) LoadSnapshots(ctx context.Context, ids []string, visit func(writedb.Snapshot) error) error {
	visitedCount := 0
	err := s.query.LoadSnapshots(ctx, ids, func(snapshot writedb.Snapshot) error {
		visitedCount++
		return visit(snapshot)
	})
	if !postgres.IsDataError(err) || visitedCount == len(ids) {
		return err
	}
	id := ids[visitedCount]
	if s.query.IsValidID(ctx, id) {
		return fmt.Errorf("the Snapshot of %s %q: %w", s.aggregateType, id, err)
	}
	if err := visit(writedb.Snapshot{ID: id}); err != nil {
		return err
	}
	return s.LoadSnapshots(ctx, ids[visitedCount+1:], visit)
}

func (s snapshotSource) ListCanonicalIDs(ids []string) (canonicalIDs []string) {
	for _, id := range ids {
		if canonicalID := s.query.IDType.CanonicalizeID(id); canonicalID != id && canonicalID != "" {
			canonicalIDs = append(canonicalIDs, canonicalID)
		}
	}
	slices.Sort(canonicalIDs)
	return slices.Compact(canonicalIDs)
}

func (s *Source) restoreState(snapshot writedb.Snapshot) (state *foldState, err error) {
	if state, err = s.decodeState(nil); snapshot.Row != nil {
		err = s.Restore(state.value, &event.Envelope{AggregateID: snapshot.ID, Version: snapshot.Version, OccurredAt: snapshot.OccurredAt, Data: snapshot.Row})
		state.updateExistence(s.RestoreKind)
		// Where an event can replace the state with zeros, a row can too.
		state.exists = state.exists || s.isSumsOnly() && s.hasHandler(ReplaceHandler)
	}
	return state, err
}
