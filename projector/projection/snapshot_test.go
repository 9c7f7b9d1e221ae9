package projection_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/test/testdb"
)

type item struct {
	Key           string
	Version, Size int64
}

type itemTotal struct {
	Name        string
	Items, Size int64
}

var items = projection.Projection{
	Name: "shelf", Version: 1,
	Schema: `create table items (key text primary key, version bigint not null, size bigint not null check (size >= 0));
		create table totals (name text primary key, items bigint not null, size bigint not null)`,
	Aggregates: []projection.Source{projection.Aggregate[item]{
		Type: "item",
		Snapshot: projection.FromSQL(`select id, size from things`, func(i *item, e projection.Event[struct{ Size int64 }]) error {
			*i = item{e.AggregateID, e.Version, e.Data.Size}
			return nil
		}),
		Tables: projection.Tables(
			projection.Row("items", func(i *item) item { return *i }),
			projection.Sum("totals", func(i *item) itemTotal { return itemTotal{"all", 1, i.Size} }),
		),
	}},
}

func TestSnapshotReadsEachIDType(t *testing.T) {
	for idType, idOf := range map[string]string{"integer": "n - 10", "uuid": "md5(n::text)::uuid", `text collate "POSIX"`: "'Id ' || n"} {
		t.Run(idType, func(t *testing.T) {
			db := testdb.New(t, "item")
			query := func(sql string) (text string) {
				t.Helper()
				require.NoError(t, db.QueryRow(t.Context(), strings.ReplaceAll(sql, "ID", idOf)).Scan(&text))
				return text
			}
			// More than two pages. Even rows are older than the outbox, and the last 1,000 ids were deleted for good.
			_, err := db.Exec(t.Context(), fmt.Sprintf(`
				create table things (id %s primary key, size bigint);
				insert into things select %[2]s, n from generate_series(1, 9000) as n;
				insert into freshet.aggregate_versions select 'item', %[2]s, 3, now() from generate_series(1, 10000) as n where n %% 2 = 1 or n > 9000;
				analyze things, freshet.aggregate_versions`,
				idType, idOf))
			require.NoError(t, err)
			e, err := openHarness(t, db, items)
			require.NoError(t, err)
			expectDrift := func(repair bool, objects ...string) {
				t.Helper()
				result, err := e.CompareWithWriteModel(t.Context(), repair)
				require.NoError(t, err)
				var actual []string
				for _, d := range result.Differences {
					if d.Object != "" {
						actual = append(actual, strings.TrimPrefix(d.Object, "item "))
					}
				}
				if slices.Sort(actual); !slices.Equal(actual, slices.Sorted(slices.Values(objects))) || len(objects) == 0 && result.Drift > 0 {
					t.Fatalf("expected differences in %q, got %+v", objects, result.Differences)
				}
			}

			require.NoError(t, e.RunBackfill(t.Context()))
			const summary = `select concat_ws(' ', items, size, (select count(*) from shelf.items where version = 0),
				(select count(*) from shelf_g1.aggregate_states where state is null and version = 3)) from shelf.totals`
			if actual, expected := query(summary), "9000 40504500 4500 1000"; actual != expected {
				t.Fatalf("got the items, size, rows of version 0 and deleted ids %s, expected %s", actual, expected)
			}
			expectDrift(false)

			changed := []string{
				query(`delete from things using (values (2)) as v (n) where id = ID returning id::text`),
				query(`update things set size = 0 from (values (3)) as v (n) where id = ID returning id::text`),
				query(`insert into things select ID, 5 from (values (20000)) as v (n) returning id::text`),
				// A corrupted record can leave an id that the column cannot hold.
				query(`insert into shelf_g1.aggregate_states values ('item', 'garbled', 1, now(), null) returning aggregate_id`),
			}
			expectDrift(true, changed...)
			expectDrift(false)
			if actual, expected := query(summary), "9000 40504500 4500 1000"; actual != expected {
				t.Fatalf("after the repair, got %s, expected %s", actual, expected)
			}

			rejectedID := query(`update things set size = -1 from (values (7000)) as v (n) where id = ID returning id::text`)
			if err := e.RunBackfill(t.Context()); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("item %q", rejectedID)) {
				t.Errorf("with a row that the read table rejects, got %v", err)
			}
		})
	}
}
