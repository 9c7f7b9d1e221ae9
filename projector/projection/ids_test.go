package projection_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/projector/internal/harness"
	"freshet.test/freshet/projector/internal/plan"
	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/test/testdb"
)

func TestNoncanonicalIDIsRejectedOrRepaired(t *testing.T) {
	const uuid = "c4ca4238-a0b9-2382-0dcc-509a6f75849b"
	for _, c := range []struct {
		idType, id, alias string
		isDeadLetter      bool
	}{
		{"bigint", "7", "007", true},
		{"uuid", uuid, strings.ToUpper(uuid), true},
		{"date", "2030-01-31", "2030-1-31", true},
		{"numeric", "7.5", "07.5", false},
	} {
		t.Run(c.idType, func(t *testing.T) {
			ctx, db := t.Context(), testdb.New(t, "item")
			openEngine := func(name string) *harness.Harness {
				aggregate := items.Aggregates[0].(projection.Aggregate[item])
				aggregate.Fold = projection.Handlers(projection.On("Resized", func(i *item, e projection.Event[int64]) error {
					*i = item{e.AggregateID, e.Version, e.Data}
					return nil
				}))
				e, err := openHarness(t, db, projection.Projection{Name: name, Version: 1, Schema: items.Schema, Aggregates: []projection.Source{aggregate}})
				require.NoError(t, err)
				return e
			}
			expectTotal := func(name, expected string) {
				t.Helper()
				var total string
				require.NoError(t, db.QueryRow(ctx, `select items || ' ' || size from `+name+`.totals`).Scan(&total))
				if total != expected {
					t.Errorf("%s: expected the item count and size %s, got %s", name, expected, total)
				}
			}
			_, err := db.Exec(ctx, fmt.Sprintf(`create table things (id %s primary key, size bigint); insert into things values ('%s', 1)`, c.idType, c.id))
			require.NoError(t, err)
			// An engine that has not read the id type applies any id.
			unchecked := openEngine("unchecked")
			require.NoError(t, openEngine("unchecked").RunBackfill(ctx))
			// The other starts after the write database has gone down.
			require.NoError(t, openEngine("checked").RunBackfill(ctx))
			require.NoError(t, openEngine("checked").Writer.PrepareWrites(ctx))
			checked := openEngine("checked")
			closedDB, err := pgxpool.NewWithConfig(ctx, db.Config())
			require.NoError(t, err)
			closedDB.Close()
			checked.Env.WriteDB = closedDB
			require.NoError(t, checked.Writer.PrepareWrites(ctx))

			require.NoError(t, pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, `update things set size = 5`)
				for _, id := range []string{c.alias, "T-17"} {
					require.NoError(t, err)
					_, err = outbox.Append(ctx, tx, outbox.Event{Aggregate: event.Aggregate{Type: "item", ID: id}, Type: "Resized", Data: 5})
				}
				return err
			}))
			payloads, err := writedb.DrainOutbox(ctx, db)
			require.NoError(t, err)
			for _, e := range []*harness.Harness{checked, unchecked} {
				for _, p := range payloads {
					require.NoError(t, e.ApplyRecords(ctx, plan.Record{AggregateType: "item", Value: p.Envelope}))
				}
			}
			if c.isDeadLetter {
				expectTotal("checked", "1 1")
				letters, err := checked.ListDeadLetters(ctx)
				require.NoError(t, err)
				if len(letters) != 2 || !strings.Contains(letters[0].Error+letters[1].Error, fmt.Sprintf("expected %q", c.id)) {
					t.Errorf("expected two dead letters, one naming the id %s, got %+v", c.id, letters)
				}
			}

			expectTotal("unchecked", "3 11")
			for _, repair := range []bool{true, false} {
				result, err := unchecked.CompareWithWriteModel(ctx, repair)
				require.NoError(t, err)
				if result.Drift > 0 != repair {
					t.Errorf("with repair = %t, got the differences %+v", repair, result.Differences)
				}
			}
			expectTotal("unchecked", "1 5")
			require.NoError(t, openEngine("rebuilt").RunBackfill(ctx))
			expectTotal("rebuilt", "1 5")
		})
	}
}
