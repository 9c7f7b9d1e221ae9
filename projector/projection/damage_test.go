package projection_test

import (
	"encoding/json/jsontext"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/projector/internal/plan"
	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/test/testdb"
)

// removeDigests leaves the states as a projector that stores no digest writes them.
const removeDigests = `update bank_g1.aggregate_states set state = rtrim(state, E' \t\r\n'::bytea)`

func (f *fixture) execSQL(sql string) {
	f.t.Helper()
	_, err := f.db.Exec(f.t.Context(), sql)
	require.NoError(f.t, err)
}

// expectDamage checks that r fails with cause, moves no checkpoint, and makes no dead letter.
func (f *fixture) expectDamage(cause string, r plan.Record) {
	f.t.Helper()
	f.execSQL(`create table public.expected_checkpoints as select sum(next_offset) from freshet.checkpoints`)
	if err := f.tryApply(r); err == nil || !strings.Contains(err.Error(), cause) {
		f.t.Fatalf("expected an error with %q, got %v", cause, err)
	}
	f.expectRows(selectParked, "")
	f.expectRows(`select sum(next_offset) from freshet.checkpoints except table public.expected_checkpoints`, "")
}

func TestEditedTablesFailTheBatch(t *testing.T) {
	closeAccount := newRecord("account", newEnvelope("a", 2, "Closed", nil))
	for name, c := range map[string]struct {
		edit   string
		record plan.Record
		cause  string
	}{
		"update of a missing row": {`delete from bank.accounts`, newDeposit("a", 2), `"accounts": a row to update is missing`},
		"delete of a missing row": {`delete from bank.accounts`, closeAccount, `"accounts": a row to delete is missing`},
		"insert of an extra row":  {`insert into bank.accounts values ('b', 'y', 'red')`, newDeposit("b", 1), "table accounts, key (b)"},
		"missing sum, decreased":  {`delete from bank.totals`, closeAccount, "table totals, key (x)"},
		"missing sum, increased":  {`delete from bank.totals`, newDeposit("a", 2), "table totals, key (x)"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newBankFixture(t)
			f.applyRecords(newDeposit("a", 1))
			f.execSQL(c.edit)
			f.expectDamage(c.cause, c.record)
		})
	}
}

type ledger struct {
	ID, Key string
	Amount  int64
	Extra   jsontext.Value `json:",omitzero"`
}

type ledgerSum struct {
	Key    string
	Amount int64
}

// newLedgers sums what computeAmount returns for each ledger.
func newLedgers(computeAmount func(*ledger) int64) projection.Projection {
	p := newBank("bank")
	p.Schema += `create table sums (key text primary key, amount bigint not null)`
	p.Aggregates[0] = projection.Aggregate[ledger]{
		Type: "account", Snapshot: projection.StateFromSQL[ledger](`table ledgers`),
		Fold:   projection.Handlers(projection.Replace[ledger]("Saved")),
		Tables: projection.Tables(projection.Sum("sums", func(l *ledger) ledgerSum { return ledgerSum{l.Key, computeAmount(l)} })),
	}
	return p
}

func getAmount(l *ledger) int64 { return l.Amount }

func newLedgerRecord(id string, version, amount int64) plan.Record {
	return newRecord("account", newEnvelope(id, version, "Saved", map[string]any{"id": id, "key": "k", "amount": amount}))
}

func TestChangedSumFunctionFailsTheBatch(t *testing.T) {
	for cause, prepareSQL := range map[string]string{`account "a" contributes`: "", "table sums, key (k)": removeDigests} {
		t.Run(cause, func(t *testing.T) {
			original := newFixture(t, testdb.New(t), newLedgers(getAmount))
			original.applyRecords(newLedgerRecord("a", 1, 100))
			original.execSQL(prepareSQL)
			doubled := newFixture(t, original.db, newLedgers(func(l *ledger) int64 { return 2 * l.Amount }))
			doubled.expectDamage(cause, newLedgerRecord("a", 2, 0))
			doubled.expectRows(`table bank.sums`, "(k,100)")
		})
	}
}

func TestStatesWithoutDigestsAreAccepted(t *testing.T) {
	f := newBankFixture(t)
	for version := range int64(3) {
		f.applyRecords(newDeposit("a", version+1))
		f.execSQL(removeDigests)
	}
	f.expectRows(`table bank.totals`, "(x,1,6)")
}

func TestSumThatCancelsOutIsNoDamage(t *testing.T) {
	f := newFixture(t, testdb.New(t), newLedgers(getAmount))
	f.applyRecords(newLedgerRecord("a", 1, 5), newLedgerRecord("b", 1, -5))
	f.expectRows(`table bank.sums`, "")
	restarted := newFixture(t, f.db, newLedgers(getAmount))
	restarted.applyRecords(newLedgerRecord("a", 2, 1))
	f.expectRows(`table bank.sums`, "(k,-4)")
}

func TestStateThatStorageReformatsIsNoDamage(t *testing.T) {
	f := newFixture(t, testdb.New(t), newLedgers(func(l *ledger) int64 { return int64(len(l.Extra)) }))
	spaced := newRecord("account", newEnvelope("a", 1, "Saved", map[string]any{"id": "a", "key": "k", "amount": 1, "extra": []int{1, 2}}))
	spaced.Value = []byte(strings.Replace(string(spaced.Value), "[1,2]", "[1, 2]", 1))
	f.applyRecords(spaced)
	f.applyRecords(newLedgerRecord("a", 2, 1))
	f.expectRows(selectParked, "")
}

// A rebuild would correct neither of these two.
func TestKeyOfTwoAggregatesIsADeadLetter(t *testing.T) {
	p := newLedgers(getAmount)
	ledgers := p.Aggregates[0].(projection.Aggregate[ledger])
	ledgers.Tables = projection.Tables(projection.Row("sums", func(l *ledger) ledgerSum { return ledgerSum{l.Key, l.Amount} }))
	p.Aggregates[0] = ledgers
	f := newFixture(t, testdb.New(t), p)
	f.applyRecords(newLedgerRecord("a", 1, 1), newLedgerRecord("b", 1, 2))
	f.expectRows(selectParked, "(b,1,failed)")
}

func TestNondeterministicFunctionIsADeadLetter(t *testing.T) {
	var callCount atomic.Int64
	f := newFixture(t, testdb.New(t), newLedgers(func(*ledger) int64 { return callCount.Add(1) }))
	f.applyRecords(newLedgerRecord("a", 1, 1))
	f.applyRecords(newLedgerRecord("a", 2, 1))
	f.expectRows(`select version, error ~ 'not deterministic' from freshet.parked`, "(2,t)")
}
