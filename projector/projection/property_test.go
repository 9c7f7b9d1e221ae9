package projection_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgregory.net/rapid"

	"freshet.test/freshet/projector/internal/plan"
	"freshet.test/freshet/test/testdb"
)

func init() { _ = flag.Set("rapid.seed", "1") } // the command line overrides it

// However events are repeated, reordered and cut into batches, the tables end as a plain fold would leave them.
func TestTablesDoNotDependOnDelivery(t *testing.T) {
	db, runs := testdb.New(t), 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		name := fmt.Sprint("bank", runs)
		records, model := drawHistories(t)
		records = append(records, rapid.SliceOf(rapid.SampledFrom(records)).Draw(t, "duplicates")...)
		records = rapid.Permutation(records).Draw(t, "order")

		f := newFixture(t, db, newBank(name))
		for len(records) > 0 {
			size := rapid.IntRange(1, len(records)).Draw(t, "batch")
			f.applyRecords(records[:size]...)
			records = records[size:]
			if rapid.IntRange(0, 5).Draw(t, "prune") == 0 {
				_, err := db.Exec(t.Context(), "delete from "+f.engine.Writer.Generation.Schema+".inbox_messages")
				require.NoError(t, err)
			}
		}

		var accounts, tags, totals []string
		members, balance := map[string]int64{}, map[string]int64{}
		for _, a := range model {
			note, entries := "", fmt.Sprint(a.Entries)
			if a.Note != nil {
				note = "n" + *a.Note
			}
			accounts = append(accounts, fmt.Sprintf("(%s,%s,%s,%s)", a.ID, a.Branch, note, strings.ReplaceAll(entries, " ", "+")))
			for _, tag := range a.Tags {
				tags = append(tags, fmt.Sprintf("(%s,%s)", a.ID, tag))
			}
			members[a.Branch]++
			for _, amount := range a.Entries {
				balance[a.Branch] += amount
			}
		}
		for branch := range maps.Keys(members) {
			totals = append(totals, fmt.Sprintf("(%s,%d,%d)", branch, members[branch], balance[branch]))
		}
		sorted := func(rows []string) string { return strings.Join(slices.Sorted(slices.Values(rows)), " ") }
		f.expectRows(`select id, branch, 'n' || note, replace(entries::text, ', ', '+') from `+name+`.accounts`, sorted(accounts))
		f.expectRows(`table `+name+`.tags`, sorted(tags))
		f.expectRows(`table `+name+`.totals`, sorted(totals))
		f.expectRows(selectParked, "")
	})
}

func drawHistories(t *rapid.T) (records []plan.Record, open []account) {
	for _, id := range []string{"a", "b", "c", "d"} {
		var a account
		for version := range rapid.Int64Range(1, 6).Draw(t, "events") {
			if rapid.IntRange(0, 6).Draw(t, "closing") == 6 {
				a, records = account{}, append(records, newRecord("account", newEnvelope(id, version+1, "Closed", nil)))
				continue
			}
			c := change{
				Branch: rapid.SampledFrom([]string{"x", "y"}).Draw(t, "branch"),
				Amount: rapid.Int64Range(-3, 3).Draw(t, "amount"),
				Note:   rapid.Ptr(rapid.SampledFrom([]string{"", "é"}), true).Draw(t, "note"),
				Tags:   rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"p", "q", "r"}), 0, 2, rapid.ID).Draw(t, "tags"),
			}
			a = account{ID: id, Branch: c.Branch, Note: c.Note, Tags: c.Tags, Entries: append(a.Entries, c.Amount)}
			records = append(records, newChangeRecord(id, version+1, c))
		}
		if a.ID != "" {
			open = append(open, a)
		}
	}
	return records, open
}
