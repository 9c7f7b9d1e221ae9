package readdb_test

import (
	"encoding/json/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/test/testdb"
)

func TestFailedJobsBackOffExponentially(t *testing.T) {
	const day = 24 * time.Hour
	db := testdb.New(t)
	for _, c := range []struct {
		failureCount             int
		sinceLastFailure, uptime time.Duration
		expectedQueued           bool
	}{
		{1, 20 * time.Second, day, false},
		{1, 31 * time.Second, day, true},
		{2, 50 * time.Second, day, false},
		{2, 61 * time.Second, day, true},
		{5, 7 * time.Minute, day, false},
		{5, 8*time.Minute + time.Second, day, true},
		{200, 59 * time.Minute, day, false},
		{200, 61 * time.Minute, day, true},
		{5, 10 * time.Second, 5 * time.Second, true},
	} {
		_, err := db.Exec(t.Context(), `
			with deleted as (delete from freshet.jobs)
			insert into freshet.jobs (projection, version, kind, request, state, renewed_at)
			select 'orders', 2, 'rebuild', '{"why": "test"}', 'failed', now() - $2::interval from generate_series(1, $1)`,
			c.failureCount, c.sinceLastFailure)
		require.NoError(t, err)
		isQueued, err := readdb.RequestAutomaticJob(t.Context(), db, "orders", 2, readdb.Rebuild, readdb.JobRequest{Cause: "test"}, c.uptime)
		if err != nil || isQueued != c.expectedQueued {
			t.Errorf("%+v: got %t, %v", c, isQueued, err)
		}
	}
}

func TestInterruptedJobsBackOff(t *testing.T) {
	for _, c := range []struct {
		attempt         int
		lastError       string
		sinceRenewal    time.Duration
		expectedClaimed bool
	}{
		{3, "interrupted", 6 * time.Second, true},
		{5, "interrupted", 12 * time.Second, false},
		{5, "", 6 * time.Second, true},
		{2000, "interrupted", 41 * time.Second, true},
	} {
		db := testdb.New(t)
		_, err := db.Exec(t.Context(), `
			insert into freshet.jobs (projection, version, kind, request, state, attempt, error, renewed_at)
			values ('orders', 1, 'verify', '{}', 'running', $1, $2, now() - $3::interval)`,
			c.attempt, c.lastError, c.sinceRenewal)
		require.NoError(t, err)
		job, err := readdb.ClaimJob(t.Context(), db, "orders", 1)
		if err != nil || (job != nil) != c.expectedClaimed {
			t.Errorf("%+v: got %+v, %v", c, job, err)
		}
	}
}

func TestRevertedStatesAreSavedOnceAndOutliveTheirGeneration(t *testing.T) {
	ctx, db := t.Context(), testdb.New(t)
	var g readdb.Generation
	require.NoError(t, pgx.BeginFunc(ctx, db, func(tx pgx.Tx) (err error) {
		g, err = readdb.CreateGeneration(ctx, tx, readdb.Generation{Projection: "orders", Version: 1, AggregateTypes: []string{"order"}}, "")
		return err
	}))
	_, err := db.Exec(ctx, `
		insert into orders_g1.aggregate_states values ('order', 'paid', 2, now(), '{"Status": "paid"} '), ('order', 'deleted', 3, now(), null);
		insert into freshet.parked (generation, identity, reason, error, aggregate_type, aggregate_id, version, partition, kafka_offset, value)
		values (1, 'a', 'gap', '', 'order', 'paid', 4, 0, 0, '{"version": 4}')`)
	require.NoError(t, err)
	for _, expectedCount := range []int64{2, 0} {
		savedCount, err := readdb.SaveRevertedStates(ctx, db, g, "order", []string{"paid", "deleted", "unknown"})
		require.NoError(t, err)
		if savedCount != expectedCount {
			t.Errorf("expected %d saved states, got %d", expectedCount, savedCount)
		}
	}
	require.NoError(t, readdb.DropGeneration(ctx, db, g))

	var exported []string
	require.NoError(t, readdb.ReadRevertedStates(ctx, db, func(s readdb.RevertedState) error {
		line, err := json.Marshal([]any{s.AggregateID, s.Version, s.State, s.ParkedEvents})
		exported = append(exported, string(line))
		return err
	}))
	if expected := []string{`["paid",2,{"Status":"paid"},[{"version":4}]]`, `["deleted",3,null,[]]`}; !slices.Equal(exported, expected) {
		t.Errorf("expected %q, got %q", expected, exported)
	}
	for _, ids := range [][]int64{{1}, nil} {
		deletedCount, err := readdb.DeleteRevertedStates(ctx, db, ids)
		require.NoError(t, err)
		if deletedCount != 1 {
			t.Errorf("with the ids %v, expected 1 deleted state, got %d", ids, deletedCount)
		}
	}
}

func TestOldJobsExpireUnlessTheirFailureIsUnresolved(t *testing.T) {
	ctx, db := t.Context(), testdb.New(t)
	batch := &pgx.Batch{}
	batch.Queue(`
		insert into freshet.jobs (projection, version, kind, request, state, result, renewed_at) values
			('orders', 2, 'rebuild', '{"why": "test"}', 'failed', '{}', now() - interval '9 days'),
			('orders', 3, 'rebuild', '{"why": "test"}', 'failed', '{}', now() - interval '9 days'),
			('orders', 2, 'rebuild', '{}', 'done', '{}', now() - interval '8 days'),
			('orders', 2, 'verify', '{}', 'done', '{"drift":1,"differences":[{}]}', now() - interval '2 minutes'),
			('orders', 2, 'verify', '{}', 'done', '{"drift":1,"differences":[{}]}', now())`)
	readdb.QueueExpireJobs(batch)
	var remaining string
	batch.Queue(`select string_agg(id || ' ' || result::jsonb, '; ' order by id) from freshet.jobs`).QueryRow(func(row pgx.Row) error { return row.Scan(&remaining) })
	const expected = `2 {}; 4 {"drift": 1}; 5 {"drift": 1, "differences": [{}]}`
	if err := db.SendBatch(ctx, batch).Close(); err != nil || remaining != expected {
		t.Errorf("expected %s, got %s (error: %v)", expected, remaining, err)
	}
	if _, summary, err := readdb.ReadJobs(ctx, db); err != nil || len(summary.Failures) != 1 || summary.Failures[0].Version != 3 {
		t.Errorf("expected only the failure of version 3, got %+v (error: %v)", summary.Failures, err)
	}
}
