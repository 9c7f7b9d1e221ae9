package projection_test

import (
	"encoding/json/jsontext"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/projector/projection/projectiontest"
	"freshet.test/freshet/test/testdb"
)

type (
	address struct {
		City string
		Zip  *string
	}
	identity struct{ ID int64 }
	customer struct {
		identity
		FullName string
		Email    *string
		Nickname string `json:"nick,omitempty"`
		Home     address
		Offices  []address
	}
	customerRow struct {
		ID             int64
		Name, Nickname string
		Email, Zip     *string
	}
)

// newSingleTable returns the projection "p" of the aggregate type "a".
func newSingleTable[S any](columns string, aggregate projection.Aggregate[S]) projection.Projection {
	aggregate.Type = "a"
	return projection.Projection{Name: "p", Version: 1, Schema: "create table t (" + columns + ")", Aggregates: []projection.Source{aggregate}}
}

func newCustomers(snapshot projection.Snapshot[customer]) projection.Projection {
	return newSingleTable(`id bigint primary key, name text, nickname text, email text, zip text`, projection.Aggregate[customer]{
		Snapshot: snapshot,
		Fold: projection.Handlers(projection.Replace[customer]("Saved"),
			projection.On("Renamed", func(c *customer, e projection.Event[struct{ Name string }]) error {
				c.FullName = e.Data.Name
				return nil
			})),
		Tables: projection.Tables(projection.Row("t", func(c *customer) customerRow {
			return customerRow{c.ID, c.FullName, c.Nickname, c.Email, c.Home.Zip}
		})),
	})
}

func TestMissingMemberIsADeadLetter(t *testing.T) {
	p := newCustomers(projection.StateFromSQL[customer](""))
	e, err := openHarness(t, testdb.New(t), p)
	require.NoError(t, err)
	for i, c := range []struct{ eventType, data, expectedField string }{
		{"Saved", `{"id": 1, "home": {"city": ""}, "offices": []}`, "FullName"},
		{"Saved", `{"id": 1, "fulname": "Ada", "home": {"city": ""}, "offices": []}`, "FullName"},
		{"Saved", `{"full_name": "Ada", "home": {"city": ""}, "offices": []}`, "ID"},
		{"Saved", `{"id": 1, "full_name": "Ada", "home": {"zip": "1"}, "offices": []}`, "Home.City"},
		{"Saved", `{"id": 1, "full_name": "Ada", "home": {"city": "Ulm"}, "offices": [{"city": "Ulm"}, {}]}`, "Offices.City"},
		{"Saved", `null`, "FullName"},
		{"Renamed", `{"label": "Ada"}`, "Name"},
	} {
		require.NoError(t, e.ApplyRecords(t.Context(), newRecord("a", newEnvelope(string(rune('a'+i)), 1, c.eventType, jsontext.Value(c.data)))))
		letters, err := e.ListDeadLetters(t.Context())
		require.NoError(t, err)
		if len(letters) != i+1 || !strings.Contains(letters[i].Error, "field "+c.expectedField) {
			t.Fatalf("%s: expected a dead letter that names %s, got %+v", c.data, c.expectedField, letters)
		}
	}
}

func TestOptionalMembersMayBeOmitted(t *testing.T) {
	m := projectiontest.EventsOnly(t, newCustomers(projection.StateFromSQL[customer]("")))
	for _, step := range [][2]string{
		{`"fullName": "Ada", "nick": "A", "email": "a@b", "home": {"city": "Ulm", "zip": "1"}, "unknown": 1`, "Ada | A | a@b | 1"},
		{`"fullName": "", "home": {"city": ""}`, " |  | a@b | 1"},
		{`"fullName": null, "email": null, "home": {"city": "", "zip": null}`, " |  | NULL | NULL"},
	} {
		m.Given("a", "1", "Saved", jsontext.Value(`{"id": 1, "offices": null, `+step[0]+`}`))
		m.Expect(`select name, nickname, email, zip from p.t`, step[1])
	}
}

// The steps are those of docs/adopting.md.
func TestColumnIsAddedWhileOldWritersRun(t *testing.T) {
	type oldCustomer struct {
		ID   int64
		Name string
	}
	type newCustomer struct {
		ID    int64
		Name  string
		Email *string
	}
	for expectedRows, p := range map[string]projection.Projection{
		"1 | Ada L | 2 | Bob | 3 | Cy": newSingleTable(`id bigint primary key, name text not null`, projection.Aggregate[oldCustomer]{
			Snapshot: projection.StateFromSQL[oldCustomer](`select id, name from customers`),
			Fold:     projection.Handlers(projection.Replace[oldCustomer]("Saved")), Tables: projection.Tables(projection.StateRow[oldCustomer]("t")),
		}),
		"1 | Ada L | ada@x | 2 | Bob | NULL | 3 | Cy | NULL": newSingleTable(`id bigint primary key, name text not null, email text`, projection.Aggregate[newCustomer]{
			Snapshot: projection.StateFromSQL[newCustomer](`select id, name, email from customers`),
			Fold:     projection.Handlers(projection.Replace[newCustomer]("Saved")), Tables: projection.Tables(projection.StateRow[newCustomer]("t")),
		}),
	} {
		m := projectiontest.New(t, p)
		m.Exec(`create table customers (id bigint primary key, name text not null, email text);
			insert into customers values (1, 'Ada', 'ada@x'), (2, 'Bob', 'bob@x')`)
		m.Backfill()
		m.Exec(`update customers set name = 'Ada L' where id = 1; update customers set email = null where id = 2; insert into customers values (3, 'Cy')`)
		m.Given("a", "1", "Saved", oldCustomer{1, "Ada L"})
		m.Given("a", "2", "Saved", newCustomer{2, "Bob", nil})
		m.Given("a", "3", "Saved", oldCustomer{3, "Cy"})
		if rows := strings.Join(m.Rows(`table p.t order by id`), " | "); rows != expectedRows {
			t.Errorf("expected %s, got %s", expectedRows, rows)
		}
	}
}

func TestSnapshotColumnsAreMatched(t *testing.T) {
	const otherColumns = `select 1 as id, null as nick, null as home, null as offices, `
	copyState := func(c *customer, e projection.Event[customer]) error {
		*c = e.Data
		return nil
	}
	ignoreRow := func(*customer, projection.Event[address]) error { return nil }
	for _, c := range []struct {
		snapshot      projection.Snapshot[customer]
		expectedField string // empty if the snapshot must be accepted
	}{
		{projection.StateFromSQL[customer](otherColumns + `null as email, 'Ada' as full_name, 1 as unused`), ""},
		{projection.StateFromSQL[customer](otherColumns + `null as email, 'Ada' as customer_name`), "FullName"},
		{projection.StateFromSQL[customer](otherColumns + `'Ada' as full_name`), "Email"},
		{projection.FromSQL(`select 1 as id, 'Ulm' as city`, ignoreRow), "Zip"},
		{projection.FromSQL(otherColumns+`null as email, 'Ada' as customer_name`, copyState), "FullName"},
		{projection.FromSQL(otherColumns+`'Ada' as full_name`, copyState), ""},
	} {
		db := testdb.New(t)
		e, err := openHarness(t, db, newCustomers(c.snapshot))
		require.NoError(t, err)
		err = e.RunBackfill(t.Context())
		if isRejected := errors.Is(err, projection.ErrDefinition) && strings.Contains(err.Error(), "field "+c.expectedField); c.expectedField == "" && err != nil || c.expectedField != "" && !isRejected {
			t.Errorf("expected a rejection of the field %q, got %v", c.expectedField, err)
		}
	}
}

func TestSnapshotReadsPostgreSQLTypes(t *testing.T) {
	type values struct {
		ID                string
		Day, Local, Zoned time.Time
		Days              []time.Time
		Absent            *time.Time
		Bytes             []byte
		Price, Document   string
		Count             int64
	}
	m := projectiontest.New(t, newSingleTable(
		`id text primary key, day date, local timestamp, zoned timestamptz, days date[], absent date, bytes bytea, price text, document jsonb, count bigint`,
		projection.Aggregate[values]{
			Snapshot: projection.StateFromSQL[values](`select 7 as id, date '2030-01-31' as day, timestamp '2030-01-31 12:00:00.5' as local,
				timestamptz '2030-01-31 13:00+01' as zoned, array[date '2030-02-01'] as days, null::date as absent, '\x00ff'::bytea as bytes,
				1.50 as price, '{"a": 1}'::jsonb as document, 12.00 as count`),
			Tables: projection.Tables(projection.StateRow[values]("t")),
		}))
	m.Backfill()
	m.Expect(`table p.t`, `7 | 2030-01-31 | 2030-01-31 12:00:00.5 | 2030-01-31 12:00:00+00 | {2030-02-01} | NULL | \x00ff | 1.50 | {"a": 1} | 12`)
}

type priority struct{ Level int64 }

type priorityCount struct{ Level, Tickets int64 }

func newPriorities(handlers ...projection.Handler[priority]) projection.Projection {
	return newSingleTable(`level bigint primary key, tickets bigint not null`, projection.Aggregate[priority]{
		Snapshot: projection.StateFromSQL[priority](`table tickets`), Fold: handlers,
		Tables: projection.Tables(projection.Sum("t", func(p *priority) priorityCount { return priorityCount{p.Level, 1} })),
	})
}

func TestZeroStateIsCounted(t *testing.T) {
	m := projectiontest.New(t, newPriorities(projection.Replace[priority]("Saved"), projection.Ignore[priority]("Viewed"), projection.Delete[priority]("Deleted")))
	m.Exec(`create table tickets (id int primary key, level int); insert into tickets values (1, 0), (2, 3)`)
	m.Backfill()
	m.Exec(`update tickets set level = 0`)
	m.Given("a", "1", "Viewed", nil)
	m.Given("a", "2", "Saved", priority{})
	m.Expect(`table p.t`, "0 | 2")
	m.Exec(`delete from tickets where id = 1`)
	m.Given("a", "1", "Deleted", nil)
	m.Given("a", "1", "Viewed", nil)
	m.Expect(`table p.t`, "0 | 1")
}

func TestAmbiguousZeroStateIsRejected(t *testing.T) {
	_, err := openHarness(t, testdb.New(t), newPriorities(projection.On("Lowered", func(p *priority, _ projection.Event[struct{}]) error {
		p.Level--
		return nil
	})))
	if !errors.Is(err, projection.ErrDefinition) || !strings.Contains(err.Error(), "add an ID field") {
		t.Errorf("expected a rejection of the state type, got %v", err)
	}
}
