package sqlcompiler_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/test/sampledata"
)

func (f *fixture) installSampleViews(views []sampledata.View) {
	var pairs []string
	for _, view := range views {
		pairs = append(pairs, view.Name, view.Query)
	}
	f.installQueries(pairs...)
	f.projections = map[string]string{}
	for _, view := range views {
		f.queries[view.Name], f.projections[view.Name] = cmp.Or(view.ExpectedQuery, view.Query), view.ComparedColumns
	}
}

// checkRandomChanges changes every source in each round.
func (f *fixture) checkRandomChanges(defaultRoundCount int) {
	f.checkViews("the load")
	random := rand.New(rand.NewPCG(1, 2))
	for range getIntegerVariable(f.t, "FRESHET_SQLVIEW_ROUNDS", defaultRoundCount) {
		f.checkChange(sampledata.GenerateTransaction(random, f.generation.Program.Sources))
	}
}

// listRecomputations returns "view: table" for each table of which a change recomputes a whole stage of the view: first where
// it is the view's largest table, and then the others.
func (f *fixture) listRecomputations() (forLargest, forOthers []string) {
	for _, name := range slices.Sorted(maps.Keys(f.queries)) {
		effects := f.getEffects(name)
		tables := f.queryStrings(f.writeDB, `
			select relname from pg_class c where relname = any ($1) and relnamespace = 'public'::regnamespace
			order by greatest(reltuples, (select sum(reltuples) from pg_partition_tree(c.oid) join pg_class on oid = relid where isleaf)) desc, 1`, slices.Collect(maps.Keys(effects)))
		f.t.Logf("%s, %s: %s (%s)", name, tables[0], effects[tables[0]].Scope, effects[tables[0]].Reason)
		for i, table := range tables {
			if isFull := effects[table].Scope == sqlprogram.ScopeEverything; isFull && i == 0 {
				forLargest = append(forLargest, name+": "+table)
			} else if isFull {
				forOthers = append(forOthers, name+": "+table)
			}
		}
	}
	return forLargest, forOthers
}

func TestPagila(t *testing.T) {
	f := newFixture(t, "")
	f.installSampleViews(sampledata.LoadPagila(t, f.writeDB, "public"))
	assert.Len(t, f.queries, 8)
	assert.Empty(t, slices.Concat(f.listRecomputations()))
	f.checkRandomChanges(4)
	for name, status := range f.verify() {
		assert.Contains(t, []sqlprogram.Status{sqlprogram.StatusEqual, sqlprogram.StatusEquivalent}, status, name)
	}
}

func TestNorthwind(t *testing.T) {
	f := newFixture(t, "")
	f.installSampleViews(sampledata.LoadNorthwind(t, f.writeDB, "public"))
	assert.Empty(t, slices.Concat(f.listRecomputations()))
	f.checkRandomChanges(10)
}

func TestTPCH(t *testing.T) {
	f := newFixture(t, "")
	f.installSampleViews(sampledata.LoadTPCH(t, f.writeDB))
	forLargest, forOthers := f.listRecomputations()
	assert.Equal(t, []string{"q11: partsupp", "q15: lineitem"}, forLargest)
	assert.Equal(t, []string{"q11: supplier", "q11: nation", "q16: supplier", "q22: customer"}, forOthers)
	initial := map[string][]string{}
	for name := range f.queries {
		initial[name] = f.readView(name)
	}
	f.checkRandomChanges(5)
	for _, change := range sampledata.TPCHBulkChanges {
		f.checkChange(change)
	}
	for name := range f.queries {
		assert.NotEqual(t, initial[name], f.readView(name), "view %s never changed", name)
	}
}
