package projectiontest_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/projector/projection/projectiontest"
)

func TestMain(m *testing.M) { projectiontest.Main(m) }

// recorder keeps the failure that would have ended a test.
type recorder struct {
	*testing.T
	failure string
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

// cents loses its fraction when it is stored.
type cents int64

func (c cents) MarshalText() ([]byte, error) { return fmt.Append(nil, int64(c/100*100)), nil }

func (c *cents) UnmarshalText(text []byte) error {
	_, err := fmt.Sscan(string(text), (*int64)(c))
	return err
}

type wallet struct {
	ID, Owner     string
	Balance, Rate int64
	Fee           cents
}

type walletRow struct {
	ID, Owner string
	Balance   int64
}

// defects can be injected into a projection of wallets.
type defects struct {
	schema, snapshot string
	paid             func(*wallet)
}

func newWallets(f defects) projection.Projection {
	if f.snapshot == "" {
		f.snapshot = `select id, owner, balance, rate, null as fee from wallets`
	}
	return projection.Projection{
		Name: "bank", Version: 1,
		Schema: `create table owners (id text primary key);
			create table wallets (id text primary key, owner text, balance bigint, seen timestamptz default clock_timestamp());` + f.schema,
		Aggregates: []projection.Source{
			projection.Aggregate[struct{ ID string }]{
				Type: "owner", Snapshot: projection.StateFromSQL[struct{ ID string }](`table owners`),
				Fold:   projection.Handlers(projection.Replace[struct{ ID string }]("Joined")),
				Tables: projection.Tables(projection.StateRow[struct{ ID string }]("owners")),
			},
			projection.Aggregate[wallet]{
				Type: "wallet", Snapshot: projection.StateFromSQL[wallet](f.snapshot),
				Fold: projection.Handlers(
					projection.Replace[wallet]("Opened"),
					projection.Delete[wallet]("Closed"),
					projection.On("Paid", func(w *wallet, e projection.Event[int64]) error {
						if w.Balance += w.Rate * e.Data; f.paid != nil {
							f.paid(w)
						}
						return nil
					}),
				),
				Tables: projection.Tables(projection.Row("wallets", func(w *wallet) walletRow { return walletRow{w.ID, w.Owner, w.Balance} })),
			},
		},
	}
}

const (
	writeTables   = `create table owners (id text primary key); create table wallets (id text primary key, owner text, balance bigint, rate bigint);`
	selectWallets = `select id, owner, balance from bank.wallets order by id`
)

func openWallet(m *projectiontest.Model) {
	m.Exec(writeTables + `insert into owners values ('acme'); insert into wallets values ('w', 'acme', 0, 2)`)
	m.Given("owner", "acme", "Joined", struct{ ID string }{"acme"})
	m.Given("wallet", "w", "Opened", wallet{ID: "w", Owner: "acme", Rate: 2})
}

func runWalletLifecycle(m *projectiontest.Model) {
	openWallet(m)
	m.Expect(selectWallets, "w | acme | 0")
	m.Exec(`update wallets set balance = $1`, 10)
	m.Given("wallet", "w", "Paid", 2)
	m.Given("wallet", "w", "Paid", 3)
	m.Given("invoice", "i", "Sent", nil)
	m.Expect(selectWallets, "w | acme | 10")
	m.Exec(`delete from wallets`)
	m.Given("wallet", "w", "Closed", nil)
	m.Expect(selectWallets)
}

func TestEachDefectIsReported(t *testing.T) {
	var calls atomic.Int64
	for name, c := range map[string]struct {
		defects  defects
		test     func(*projectiontest.Model)
		expected []string
	}{
		"none":                   {test: runWalletLifecycle},
		"an error in the SQL":    {defects{schema: "create tabel"}, runWalletLifecycle, []string{"its Schema", "syntax error"}},
		"a wrong fold":           {defects{paid: func(w *wallet) { w.Balance++ }}, runWalletLifecycle, []string{"rebuilt from its Snapshot", `"balance":10`, `"balance":12`}},
		"an impure fold":         {defects{paid: func(w *wallet) { w.Balance = calls.Add(1) }}, runWalletLifecycle, []string{"in one batch", `wallets {"id":"w"`}},
		"a panic":                {defects{paid: func(*wallet) { panic("oops") }}, runWalletLifecycle, []string{"in order", "wallet w, version 2: panic: oops"}},
		"a lossy state":          {defects{paid: func(w *wallet) { w.Fee = 150 }}, runWalletLifecycle, []string{"changes when it is stored", "Fee"}},
		"a state that is broken": {defects{paid: func(w *wallet) { w.Owner = "\xff" }}, runWalletLifecycle, []string{"cannot be stored", "UTF-8"}},
		"a key between aggregates": {
			defects{schema: `alter table wallets add foreign key (owner) references owners`}, runWalletLifecycle, []string{"spans aggregates", "wallets_owner_fkey"}},
		"a snapshot that lacks a column": {defects{snapshot: `select id, owner, balance, null as fee from wallets`}, runWalletLifecycle, []string{"field Rate"}},
		"a snapshot that forgets what no table shows": {
			defects{snapshot: `select id, owner, balance, 0 as rate, null as fee from wallets`}, runWalletLifecycle, []string{"follow a rebuild", `"balance":0`}},
		"a write without an event": {defects{}, func(m *projectiontest.Model) {
			openWallet(m)
			m.Exec(`delete from wallets`)
			m.Deliver()
		}, []string{"rebuilt from its Snapshot, the tables have: nothing", `"id":"w"`}},
		"an event without a handler": {defects{}, func(m *projectiontest.Model) {
			m.Append(outbox.Event{Aggregate: event.Aggregate{Type: "wallet", ID: "w"}, Type: "Paid", SchemaVersion: 2})
			m.Deliver()
		}, []string{`no handler for "Paid" in schema version 2`}},
		"other rows": {defects{}, func(m *projectiontest.Model) {
			openWallet(m)
			m.Expect(selectWallets, "w | acme | 1")
		}, []string{"got:\n  w | acme | 0\nexpected:\n  w | acme | 1"}},
		"no write tables": {defects{}, (*projectiontest.Model).Deliver, []string{`"owners" does not exist`, "EventsOnly"}},
		"no dead letter": {defects{}, func(m *projectiontest.Model) {
			openWallet(m)
			m.ExpectDeadLetter("oops")
		}, []string{`expected one dead letter with "oops", got: nothing`}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &recorder{T: t}
			var test sync.WaitGroup
			test.Go(func() { c.test(projectiontest.New(r, newWallets(c.defects), "invoice")) })
			if test.Wait(); c.expected == nil && r.failure != "" {
				t.Fatal(r.failure)
			}
			for _, phrase := range c.expected {
				if !strings.Contains(r.failure, phrase) {
					t.Errorf("expected a failure with %q, got:\n%s", phrase, r.failure)
				}
			}
		})
	}
}

func TestValuesAreWrittenAsDocumented(t *testing.T) {
	projectiontest.EventsOnly(t, newWallets(defects{})).Expect(
		`select true, false, null, '', 1.50, '2030-01-31 13:00+01'::timestamptz, array['a', 'b']`,
		"true | false | NULL |  | 1.50 | 2030-01-31 12:00:00+00 | {a,b}")
}
