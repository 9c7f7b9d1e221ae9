package projectiontest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/service/migrate"
	"freshet.test/freshet/test/testdb"
)

// Main runs a package's tests, and then stops their PostgreSQL. Call it from TestMain.
func Main(m *testing.M) { testdb.Main(m) }

// T is the part of [testing.TB] that a [Model] uses.
type T interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Model is a projection under test. Its methods end the test at the first failure, so call them from its goroutine.
type Model struct {
	// WriteDB has the outbox. What is appended there arrives with the next [Model.Deliver] or [Model.Expect].
	WriteDB *pgxpool.Pool
	// ReadDB has the projection's views, in the schema of its name.
	ReadDB *pgxpool.Pool

	t          T
	replicas   *replicaSet
	eventsOnly bool
}

// New returns an empty model of p, whose write tables the test must create. Its outbox accepts the aggregate types
// that p reads, and otherTypes.
func New(t T, p projection.Projection, otherTypes ...string) *Model {
	t.Helper()
	m, spec := &Model{t: t}, p.Spec()
	m.ReadDB = m.createDatabase()
	var err error
	m.replicas, err = newReplicaSet(t.Context(), m.ReadDB, spec)
	m.failOnError(err)
	m.WriteDB = m.createDatabase(slices.Concat(m.replicas.listAggregateTypes(), otherTypes)...)
	return m
}

// EventsOnly is [New] for a test without write tables. It leaves the projection's Snapshot unchecked.
func EventsOnly(t T, p projection.Projection) *Model {
	t.Helper()
	m := New(t, p)
	m.eventsOnly = true
	return m
}

func (m *Model) createDatabase(aggregateTypes ...string) *pgxpool.Pool {
	m.t.Helper()
	url, err := testdb.CreateURL(m.t.Context(), aggregateTypes...)
	m.failOnError(err)
	// The owner has the name of Freshet's schema, and would create its tables there.
	pool, err := pgxpool.New(m.t.Context(), url+"&search_path=public&synchronous_commit=off")
	m.failOnError(err)
	m.t.Cleanup(pool.Close)
	return pool
}

// Migrate creates the write model's tables.
func (m *Model) Migrate(tables migrate.Tables) {
	m.t.Helper()
	m.failOnError(migrate.Apply(m.t.Context(), m.WriteDB.Config().ConnString(), tables))
}

// Exec runs SQL on the write database. Without args it may hold several statements.
func (m *Model) Exec(sql string, args ...any) {
	m.t.Helper()
	_, err := m.WriteDB.Exec(m.t.Context(), sql, args...)
	m.failOnError(err)
}

// Given appends an aggregate's next event, in schema version 1.
func (m *Model) Given(aggregateType, id, eventType string, data any) {
	m.t.Helper()
	m.Append(outbox.Event{Aggregate: event.Aggregate{Type: aggregateType, ID: id}, Type: eventType, Data: data})
}

// Append appends events in one transaction, and returns their versions and times.
func (m *Model) Append(events ...outbox.Event) (tokens []event.Token) {
	m.t.Helper()
	m.failOnError(pgx.BeginFunc(m.t.Context(), m.WriteDB, func(tx pgx.Tx) (err error) {
		tokens, err = outbox.Append(m.t.Context(), tx, events...)
		return err
	}))
	return tokens
}

// Backfill reads the write tables through the projection's Snapshot, as a projector does when it first starts.
func (m *Model) Backfill() {
	m.t.Helper()
	m.failOnError(m.replicas.runBackfills(m.t.Context(), m.WriteDB))
}

// Deliver applies the events that were appended since the last delivery, and makes the package's checks.
// Call it before running your own queries on ReadDB.
func (m *Model) Deliver() {
	m.t.Helper()
	m.failOnError(m.replicas.deliverEvents(m.t.Context(), m.WriteDB))
	if !m.eventsOnly {
		m.failOnError(m.replicas.rebuildAndCompare(m.t.Context(), m.WriteDB))
	}
}

// Rows calls [Model.Deliver], and then runs a query on the read database. A row is its values as PostgreSQL prints
// them, joined by " | ", but with true, false and NULL spelt so. Times are in UTC.
func (m *Model) Rows(query string) []string {
	m.t.Helper()
	m.Deliver()
	result, _ := m.ReadDB.Query(m.t.Context(), query, pgx.QueryExecModeSimpleProtocol)
	rows, err := pgx.CollectRows(result, formatRow)
	if err != nil {
		m.t.Fatalf("%s: %v", query, err)
	}
	return rows
}

// Expect checks that [Model.Rows] gives exactly rows, in that order.
func (m *Model) Expect(query string, rows ...string) {
	m.t.Helper()
	if actual := m.Rows(query); !slices.Equal(actual, rows) {
		m.t.Fatalf("%s\ngot:%s\nexpected:%s", query, indentLines(actual), indentLines(rows))
	}
}

// ExpectDeadLetter checks that one of the events since the last delivery is rejected, with an error that has phrase.
// It must be the last call on m.
func (m *Model) ExpectDeadLetter(phrase string) {
	m.t.Helper()
	records, err := m.replicas.drainOutbox(m.t.Context(), m.WriteDB)
	m.failOnError(err)
	m.failOnError(m.replicas.inOrder.applyRecords(m.t.Context(), records))
	letters, err := m.replicas.inOrder.formatDeadLetters(m.t.Context())
	m.failOnError(err)
	if len(letters) != 1 || !strings.Contains(letters[0], phrase) {
		m.t.Fatalf("expected one dead letter with %q, got:%s", phrase, indentLines(letters))
	}
}

func (m *Model) failOnError(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatalf("%v", err)
	}
}

func formatRow(row pgx.CollectableRow) (string, error) {
	var cells []string
	for i, value := range row.RawValues() {
		switch {
		case value == nil:
			cells = append(cells, "NULL")
		case row.FieldDescriptions()[i].DataTypeOID == pgtype.BoolOID:
			cells = append(cells, fmt.Sprint(string(value) == "t"))
		default:
			cells = append(cells, string(value))
		}
	}
	return strings.Join(cells, " | "), nil
}

func indentLines(lines []string) string {
	if len(lines) == 0 {
		return " nothing"
	}
	return "\n  " + strings.Join(lines, "\n  ")
}
