package projection_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/projector/internal/plan"
	"freshet.test/freshet/test/testdb"
)

func TestConsecutiveEventsTakeOneRoundTrip(t *testing.T) {
	db, counts := testdb.NewCountingPool(t, testdb.New(t), 2)
	f := newFixture(t, db, newBank("bank"))
	before := counts.Batches.Load()
	f.applyRecords(newDeposit("a", 1), newDeposit("a", 2))
	f.applyRecords(newDeposit("a", 3), newDeposit("b", 1), newRecord("branch", newEnvelope("x", 1, "Named", "X")))
	if trips := counts.Batches.Load() - before; trips != 2 {
		t.Errorf("two batches took %d round trips", trips)
	}
	f.expectRows(selectEntries, "(a,[1+2+3]) (b,[1])")
	f.expectRows(`table bank.totals`, "(x,3,7)")
}

func TestRepairedStateOverridesTheCache(t *testing.T) {
	f := newBankFixture(t)
	f.applyRecords(newDeposit("a", 1))
	_, err := f.db.Exec(t.Context(), `
		update bank_g1.aggregate_states set state = convert_to(replace(rtrim(convert_from(state, 'utf8'), E' \t\r\n'), '[1]', '[7]'), 'utf8');
		update bank.accounts set entries = '[7]';
		update bank.totals set balance = 7`)
	require.NoError(t, err)
	f.applyRecords(newDeposit("a", 2))
	f.expectRows(selectEntries, "(a,[7+2])")
	f.expectRows(`table bank.totals`, "(x,1,9)")
}

func TestOptimisticWriteAppliesParkedEvents(t *testing.T) {
	f := newBankFixture(t)
	f.applyRecords(newDeposit("a", 1))
	f.applyRecords(newDeposit("a", 3))
	f.applyRecords(newDeposit("a", 2))
	f.expectRows(selectParked, "")
	f.expectRows(selectEntries, "(a,[1+2+3])")
}

func TestUncachedFirstEventCountsOnce(t *testing.T) {
	f := newBankFixture(t)
	var openings []plan.Record
	for n := range 101 { // too many to be cached
		openings = append(openings, newDeposit(fmt.Sprint(n), 1))
	}
	f.applyRecords(openings...)
	f.applyRecords(newDeposit("0", 1))
	f.expectRows(selectParked, "")
	f.expectRows(`table bank.totals`, "(x,101,101)")
}
