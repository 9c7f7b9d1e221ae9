package readdb

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

// Digest is a hash of the rows and sums that a state contributes. 0 means unknown.
//
// It is stored after the state's JSON, as base-4 digits that are JSON whitespace. So it needs no column in an existing
// generation, and a projector that predates digests ignores it when reading and drops it when writing, where a column
// would keep a stale value.
type Digest uint32

const (
	digestDigits = " \t\r\n"
	digestLength = 16
)

// encodeStateColumn returns the value of the column state.
func (a AggregateState) encodeStateColumn() []byte {
	if a.Digest == 0 {
		return a.State
	}
	var suffix [digestLength]byte
	for i := range suffix {
		suffix[i] = digestDigits[a.Digest>>(2*i)&3]
	}
	return slices.Concat(a.State, suffix[:])
}

// decodeStateColumn is the inverse of [AggregateState.encodeStateColumn].
func (a *AggregateState) decodeStateColumn(column []byte) {
	a.State, a.Digest = bytes.TrimRight(column, digestDigits), 0
	if suffix := column[len(a.State):]; len(suffix) == digestLength {
		for i, digit := range suffix {
			a.Digest |= Digest(strings.IndexByte(digestDigits, digit)) << (2 * i)
		}
	}
}

// QueueAddDigests stores the Digest of each of states whose stored column equals its State and has no digest.
func QueueAddDigests(batch *pgx.Batch, g Generation, aggregateType string, states []AggregateState) {
	ids, _, _, columns := toStateColumns(states)
	batch.Queue(`
		update `+g.QuoteTable("aggregate_states")+` as s set state = a.state from (select unnest($2::text[]), unnest($3::bytea[])) as a (id, state)
		where aggregate_type = $1 and aggregate_id = a.id and s.state = substr(a.state, 1, length(a.state) - $4::int)`,
		aggregateType, ids, columns, digestLength)
}

// SampleAggregates returns up to limit of g's aggregates, from about 64 random pages of their table.
func SampleAggregates(ctx context.Context, db postgres.DB, g Generation, aggregateType string, limit int) ([]AggregateState, error) {
	table := g.QuoteTable("aggregate_states")
	return queryAggregates(ctx, db, `
		select * from `+table+` tablesample system (least(100, 100.0 * 64 * 8192 / (1 + pg_relation_size($3::text::regclass))))
		where aggregate_type = $1 and state is not null limit $2`, aggregateType, limit, table)
}
