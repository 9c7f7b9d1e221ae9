package projection_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"
	"uuid"

	"github.com/stretchr/testify/require"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/projector/internal/harness"
	"freshet.test/freshet/projector/internal/plan"
	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// The tests' domain has two aggregate types, which share a table of sums.
const bankSchema = `
create type mood as enum ('black', 'red');
create table accounts (id text primary key, branch text not null, mood mood not null, note text, entries jsonb, check (note <> 'forbidden'));
create table tags (account text references accounts, tag text, primary key (account, tag));
create table branches (id text primary key, name text not null, created timestamptz not null default now());
create table totals (branch text primary key, members bigint not null, balance numeric not null);`

type account struct {
	ID, Branch string
	Note       *string
	Entries    []int64
	Tags       []string
}

type change struct {
	Branch string
	Amount int64
	Note   *string
	Tags   []string
}

func (a *account) applyChangedEvent(e projection.Event[change]) error {
	a.ID, a.Branch, a.Note, a.Tags = e.AggregateID, e.Data.Branch, e.Data.Note, e.Data.Tags
	a.Entries = append(a.Entries, e.Data.Amount)
	switch e.Data.Branch {
	case "error":
		return errors.New("no such branch\x00\xff")
	case "panic":
		panic("lost branch")
	}
	return nil
}

func (a *account) applyClosedEvent(projection.Event[struct{}]) error {
	*a = account{}
	return nil
}

type accountRow struct {
	ID, Branch string
	Colour     string `db:"mood"`
	Note       *string
	Entries    []int64
}

func (a *account) buildRow() accountRow {
	if a.Branch == "row panic" {
		panic("no row")
	}
	row := accountRow{ID: a.ID, Branch: a.Branch, Colour: "black", Note: a.Note, Entries: a.Entries}
	if a.Entries[len(a.Entries)-1] < 0 {
		row.Colour = "red"
	}
	return row
}

type tagRow struct{ Account, Tag string }

func (a *account) listTags() (rows []tagRow) {
	for _, tag := range a.Tags {
		rows = append(rows, tagRow{a.ID, tag})
	}
	return rows
}

type total struct {
	Branch           string
	Members, Balance int64
}

func (a *account) listTotals() []total {
	totals := []total{{Branch: a.Branch, Members: 1}}
	for _, amount := range a.Entries {
		totals = append(totals, total{Branch: a.Branch, Balance: amount})
	}
	return totals
}

type branch struct{ ID, Name string }

func newBank(name string) projection.Projection {
	return projection.Projection{
		Name: name, Version: 1, Schema: bankSchema,
		Aggregates: []projection.Source{
			projection.Aggregate[account]{
				Type: "account", Snapshot: projection.FromSQL("table accounts", (*account).applyChangedEvent),
				Fold: projection.Handlers(
					projection.On("Changed", (*account).applyChangedEvent),
					projection.OnVersion("Changed", 2, func(a *account, e projection.Event[int64]) error {
						a.Entries = append(a.Entries, e.Data)
						return nil
					}),
					projection.On("Closed", (*account).applyClosedEvent),
					projection.Ignore[account]("Viewed"),
				),
				Tables: projection.Tables(
					projection.Row("accounts", (*account).buildRow),
					projection.Rows("tags", (*account).listTags),
					projection.Sums("totals", (*account).listTotals),
				),
			},
			projection.Aggregate[branch]{
				Type: "branch", Snapshot: projection.FromSQL("table branches", func(b *branch, e projection.Event[branch]) error {
					*b = e.Data
					return nil
				}),
				Fold: projection.Handlers(projection.On("Named", func(b *branch, e projection.Event[string]) error {
					*b = branch{e.AggregateID, e.Data}
					return nil
				})),
				Tables: projection.Tables(
					projection.Row("branches", func(b *branch) branch { return *b }),
					projection.Sum("totals", func(b *branch) total { return total{Branch: b.ID, Members: 1} }),
				),
			},
		},
	}
}

// testT is a *testing.T or a *rapid.T.
type testT interface {
	require.TestingT
	Helper()
	Fatalf(format string, args ...any)
	Context() context.Context
}

type fixture struct {
	t      testT
	db     *pgxpool.Pool
	engine *harness.Harness
}

func newFixture(t testT, db *pgxpool.Pool, p projection.Projection) *fixture {
	t.Helper()
	engine, err := openHarness(t, db, p)
	require.NoError(t, err)
	return &fixture{t, db, engine}
}

func openHarness(t testT, db *pgxpool.Pool, p projection.Projection) (*harness.Harness, error) {
	return harness.OpenHarness(t.Context(), db, p.Spec(), 2)
}

func (f *fixture) reopenCursor() { require.NoError(f.t, f.engine.ReopenCursor(f.t.Context())) }

func (f *fixture) tryApply(records ...plan.Record) error {
	return f.engine.ApplyRecords(f.t.Context(), records...)
}

func (f *fixture) applyRecords(records ...plan.Record) {
	f.t.Helper()
	require.NoError(f.t, f.tryApply(records...))
}

// expectRows compares a query's rows, sorted and joined by spaces.
func (f *fixture) expectRows(query, expected string) {
	f.t.Helper()
	var actual string
	require.NoError(f.t, f.db.QueryRow(f.t.Context(),
		`select coalesce(string_agg(r::text, ' ' order by r::text collate "C"), '') from (`+query+`) r`).Scan(&actual))
	require.Equal(f.t, expected, actual, query)
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newEnvelope(id string, version int64, eventType string, data any) event.Envelope {
	raw, _ := json.Marshal(data)
	return event.Envelope{
		EventID: event.ID(uuid.New()), AggregateID: id, Version: version, OccurredAt: epoch.Add(time.Duration(version) * time.Second),
		Type: eventType, SchemaVersion: 1, Data: raw,
	}
}

func newRecord(aggregateType string, e event.Envelope) plan.Record {
	value, _ := json.Marshal(e)
	return plan.Record{
		AggregateType: aggregateType, Partition: int32(e.AggregateID[0] % 2), Key: []byte(e.AggregateID), Value: value, IDHeader: fmt.Append(nil, e.EventID),
	}
}

func newChangeRecord(id string, version int64, c change) plan.Record {
	return newRecord("account", newEnvelope(id, version, "Changed", c))
}

func newDeposit(id string, version int64) plan.Record {
	return newChangeRecord(id, version, change{Branch: "x", Amount: version})
}
