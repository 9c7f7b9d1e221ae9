package readdb

import (
	"context"
	"encoding/json/jsontext"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// RevertedState is an aggregate as a read model had it, with events that the write database has lost.
type RevertedState struct {
	ID                int64     `json:"id"`
	Projection        string    `json:"projection"`
	ProjectionVersion int32     `json:"projectionVersion"`
	AggregateType     string    `json:"aggregateType"`
	AggregateID       string    `json:"aggregateId"`
	Version           int64     `json:"version"`
	OccurredAt        time.Time `json:"occurredAt"`
	// State is the projection's state type as JSON. It is null if the aggregate was deleted.
	State jsontext.Value `json:"state"`
	// ParkedEvents are the envelopes that the aggregate had parked.
	ParkedEvents []jsontext.Value `json:"parkedEvents"`
	SavedAt      time.Time        `json:"savedAt"`
}

// SaveRevertedStates copies g's states of ids to freshet.reverted_states, and returns the number of new rows.
func SaveRevertedStates(ctx context.Context, db postgres.DB, g Generation, aggregateType string, ids []string) (int64, error) {
	saved, err := db.Exec(ctx, `
		insert into freshet.reverted_states (projection, projection_version, aggregate_type, aggregate_id, version, occurred_at, state, parked_events)
		select $3, $4, aggregate_type, aggregate_id, version, occurred_at, state, array(
			select value from freshet.parked p
			where (generation, p.aggregate_type, p.aggregate_id) = ($5, a.aggregate_type, a.aggregate_id) and p.version is not null order by p.version)
		from `+g.formatAggregateLookup("")+` on conflict do nothing`, aggregateType, ids, g.Projection, g.Version, g.ID)
	return saved.RowsAffected(), err
}

// ListUnmatchedAggregates lists the aggregates of serving that building lacks, or has at another event.
func ListUnmatchedAggregates(ctx context.Context, db postgres.DB, serving, building Generation) ([]event.Aggregate, error) {
	rows, _ := db.Query(ctx, `
		select aggregate_type, aggregate_id from `+serving.QuoteTable("aggregate_states")+` s where not exists (
			select from `+building.QuoteTable("aggregate_states")+` b
			where (b.aggregate_type, b.aggregate_id, b.version, b.occurred_at) = (s.aggregate_type, s.aggregate_id, s.version, s.occurred_at))`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[event.Aggregate])
}

// ReadRevertedStates calls visit with each state, oldest first.
func ReadRevertedStates(ctx context.Context, db postgres.DB, visit func(RevertedState) error) error {
	rows, _ := db.Query(ctx, `
		select id, projection, projection_version, aggregate_type, aggregate_id, version, occurred_at, coalesce(state, 'null'), parked_events, saved_at
		from freshet.reverted_states order by id`)
	var s RevertedState
	_, err := pgx.ForEachRow(rows, []any{
		&s.ID, &s.Projection, &s.ProjectionVersion, &s.AggregateType, &s.AggregateID, &s.Version, &s.OccurredAt, &s.State, &s.ParkedEvents, &s.SavedAt,
	}, func() error {
		s.OccurredAt, s.SavedAt = s.OccurredAt.UTC(), s.SavedAt.UTC()
		return visit(s)
	})
	return err
}

// DeleteRevertedStates deletes the states with ids, or all if ids is empty, and returns their count.
func DeleteRevertedStates(ctx context.Context, db postgres.DB, ids []int64) (int64, error) {
	deleted, err := db.Exec(ctx, `delete from freshet.reverted_states where coalesce(cardinality($1::bigint[]), 0) = 0 or id = any($1)`, pgx.QueryExecModeCacheDescribe, ids)
	return deleted.RowsAffected(), err
}
