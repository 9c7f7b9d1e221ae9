package outbox_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func newEvent(aggregateType, id string) outbox.Event {
	return outbox.Event{Aggregate: event.Aggregate{Type: aggregateType, ID: id}, Type: "Changed", Data: map[string]string{"id": id}}
}

func commitEvents(t *testing.T, db *pgxpool.Pool, events ...outbox.Event) (tokens []event.Token, err error) {
	err = pgx.BeginFunc(t.Context(), db, func(tx pgx.Tx) error {
		// Neither setting may affect an envelope.
		if _, err := tx.Exec(t.Context(), `set local timezone = 'Asia/Kathmandu'; set local datestyle = 'German'`); err != nil {
			return err
		}
		tokens, err = outbox.Append(t.Context(), tx, events...)
		return err
	})
	return tokens, err
}

// readEnvelopes returns the outbox's envelopes in the order in which Debezium would publish them.
func readEnvelopes(t *testing.T, db *pgxpool.Pool) []event.Envelope {
	t.Helper()
	rows, _ := db.Query(t.Context(), `select payload::json from outbox order by ctid`)
	all, err := pgx.CollectRows(rows, pgx.RowTo[event.Envelope])
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestEventsAreNumberedPerAggregate(t *testing.T) {
	db := testdb.New(t, "ticket", "customer")
	const unusualID = `Z"\ é` + "\n"
	events := []outbox.Event{newEvent("ticket", "b"), newEvent("ticket", unusualID), newEvent("customer", "b"), newEvent("ticket", "b"), newEvent("ticket", "é"), newEvent("ticket", "b")}
	first, err := commitEvents(t, db, events[:4]...)
	if err != nil {
		t.Fatal(err)
	}
	second, err := commitEvents(t, db, events[4:]...)
	if err != nil {
		t.Fatal(err)
	}
	tokens, stored := slices.Concat(first, second), readEnvelopes(t, db)
	last := map[event.Aggregate]time.Time{}
	for i, version := range []int64{1, 1, 1, 2, 1, 3} {
		token, e := tokens[i], stored[i]
		var data map[string]string
		if err := errors.Join(e.Validate(), json.Unmarshal(e.Data, &data)); err != nil {
			t.Fatal(err)
		}
		if token.Aggregate != events[i].Aggregate || token.Version != version || token.Stamp != e.Stamp() ||
			e.AggregateID != token.ID || data["id"] != token.ID || e.SchemaVersion != 1 || e.EventID[6]>>4 != 7 {
			t.Errorf("event %d: expected version %d, actual the token %+v and the envelope %+v", i, version, token, e)
		}
		if !e.OccurredAt.After(last[token.Aggregate]) || time.Since(e.OccurredAt).Abs() > time.Hour {
			t.Errorf("event %d occurred at %v, after %v", i, e.OccurredAt, last[token.Aggregate])
		}
		last[token.Aggregate] = e.OccurredAt
	}
}

func TestOccurredAtIncreasesWhenClockStepsBack(t *testing.T) {
	db := testdb.New(t, "ticket")
	future := time.Now().Add(time.Hour).Truncate(time.Microsecond)
	if _, err := db.Exec(t.Context(), `insert into freshet.aggregate_versions values ('ticket', 'a', 7, $1)`, future); err != nil {
		t.Fatal(err)
	}
	tokens, err := commitEvents(t, db, newEvent("ticket", "a"), newEvent("ticket", "a"))
	if err != nil || tokens[0].Version != 8 || !tokens[0].OccurredAt.After(future) || !tokens[1].OccurredAt.After(tokens[0].OccurredAt) {
		t.Errorf("actual %v, %v", tokens, err)
	}
}

func TestOppositeAppendOrdersDoNotDeadlock(t *testing.T) {
	db := testdb.New(t, "ticket")
	const writers, rounds = 4, 50
	var all errgroup.Group
	for writer := range writers {
		all.Go(func() error {
			for range rounds {
				if _, err := commitEvents(t, db, newEvent("ticket", fmt.Sprint(writer%2)), newEvent("ticket", fmt.Sprint(1-writer%2))); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
	var distinct, highest int
	err := db.QueryRow(t.Context(), `select count(distinct (aggregateid, version)), max(version) from outbox`).Scan(&distinct, &highest)
	if err != nil || distinct != 2*writers*rounds || highest != writers*rounds {
		t.Errorf("actual %d versions up to %d, %v", distinct, highest, err)
	}
}

func TestInvalidEventsAreRejected(t *testing.T) {
	db := testdb.New(t, "ticket")
	largest := newEvent("ticket", strings.Repeat("\x01", event.MaxAggregateIDBytes))
	largest.Type, largest.Data = strings.Repeat("\x01", 128), strings.Repeat("x", outbox.MaxDataBytes-2)
	tooLarge, heartbeat := largest, newEvent("ticket", "a")
	tooLarge.Data, heartbeat.Type = strings.Repeat("x", outbox.MaxDataBytes-1), event.MarkType

	for expected, e := range map[string]outbox.Event{
		outbox.ErrTooLarge.Error(): tooLarge, "invoice or ticket: " + outbox.ErrUnregistered.Error(): newEvent("invoice", "a"),
		"aggregate type": newEvent("no topic!", "a"), "aggregateId": newEvent("ticket", "a\x00"), "reserved": heartbeat,
	} {
		if _, err := commitEvents(t, db, newEvent("ticket", "valid"), e); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("actual %v, expected %q", err, expected)
		}
	}
	conn, err := db.Acquire(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Release()
	if _, err := outbox.Append(t.Context(), conn, newEvent("ticket", "a")); !errors.Is(err, outbox.ErrNoTransaction) {
		t.Errorf("outside a transaction: actual %v", err)
	}
	_, err = db.Exec(t.Context(), `insert into outbox (id, aggregatetype, aggregateid, type, payload)
		values (gen_random_uuid(), 'ticket', 'a', 'T', repeat('x', $1))`, event.MaxEnvelopeBytes+1)
	if err == nil || !strings.Contains(err.Error(), "outbox_payload_size") {
		t.Errorf("an oversized row inserted directly: actual %v", err)
	}
	if stored := readEnvelopes(t, db); len(stored) > 0 {
		t.Fatalf("%d events were stored", len(stored))
	}
	if _, err := commitEvents(t, db, largest); err != nil {
		t.Errorf("the largest event: %v", err)
	}
}

func TestErrorNamesMissingSetupStep(t *testing.T) {
	db := testdb.New(t, "ticket")
	for setupSQL, expected := range map[string]string{
		`set local role pg_monitor`:   "grant freshet_command",
		`drop schema freshet cascade`: "no outbox: run freshet migrate",
	} {
		err := pgx.BeginFunc(t.Context(), db, func(tx pgx.Tx) (err error) {
			if _, err = tx.Exec(t.Context(), setupSQL); err == nil {
				_, err = outbox.Append(t.Context(), tx, newEvent("ticket", "a"))
			}
			return err
		})
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("after %s: actual %v, expected %q", setupSQL, err, expected)
		}
	}
}
