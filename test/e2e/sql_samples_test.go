package e2e

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/test/sampledata"
)

// checkRandomChanges applies the file, and compares the views after each round of transactions that change every source.
func (s sqlFixture) checkRandomChanges(roundCount int) {
	s.applyFile()
	require.NoError(s.t, s.compareViews())
	definition, err := capture.ReadDefinition(s.t.Context(), s.writeDB, s.name, 1)
	require.NoError(s.t, err)
	random := rand.New(rand.NewPCG(*seed, 0))
	for range roundCount {
		s.commitChange(sampledata.GenerateTransaction(random, definition.Program.Sources))
		s.checkChange(sampledata.GenerateTransaction(random, definition.Program.Sources))
	}
	s.mustRunCLI(s.t, "verify", s.name)
}

// chooseSize returns fullSize with -chaos, and otherwise defaultSize.
func chooseSize(defaultSize, fullSize int) int {
	if *withChaos {
		return fullSize
	}
	return defaultSize
}

func TestSQLSampleViewsEqualWriteDatabase(t *testing.T) {
	f := newFixture(t)
	// Both are dropped at the end, so that the connector is reconfigured only twice.
	pagila, northwind := f.newSQLFixture("pagila"), f.newSQLFixture("northwind")
	f.runStep(t, "Pagila", func(t *testing.T, f *fixture) {
		pagila.views = sampledata.LoadPagila(t, connectSession(t, f.WriteDB), pagila.getSourceSchema())
		pagila.bindFixture(f).checkRandomChanges(chooseSize(2, 20))
	})
	f.runStep(t, "Northwind", func(t *testing.T, f *fixture) {
		northwind.views = sampledata.LoadNorthwind(t, connectSession(t, f.WriteDB), northwind.getSourceSchema())
		northwind.bindFixture(f).checkRandomChanges(chooseSize(5, 50))
	})
}

func TestSQLTPCHViewsEqualWriteDatabase(t *testing.T) {
	t.Parallel()
	s := startIsolatedPipelineWithOptions(t, stack.Options{Empty: true}).newFixture(t).newSQLFixture("tpch")
	s.views = sampledata.LoadTPCH(t, connectSession(t, s.WriteDB))
	s.checkRandomChanges(10)
	for _, change := range sampledata.TPCHBulkChanges {
		s.checkChange("set local search_path = public; " + change)
	}
	s.mustRunCLI(t, "verify")
	s.waitUntilHealthy()
}
