package capture_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/sql"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const (
	ownerRole  = "shop_owner"
	writerRole = "shop_writer"
	superuser  = "none"
)

var createRolesOnce sync.Once

// fixture is a database whose owner, who is no superuser, has run the migrations.
type fixture struct {
	t *testing.T
	// admin is a superuser.
	admin            *pgxpool.Pool
	owner, projector *pgx.Conn
}

func newFixture(t *testing.T, schemaSQL string) *fixture {
	t.Helper()
	t.Parallel()
	f := &fixture{t: t, admin: testdb.New(t)}
	createRolesOnce.Do(func() {
		f.execute(f.connect(superuser), `create role shop_owner; create role shop_writer; create role shop_heir`)
	})
	_, err := f.admin.Exec(t.Context(), `drop schema freshet cascade; drop table outbox; drop publication freshet_outbox;
		alter database `+f.admin.Config().ConnConfig.Database+` owner to shop_owner`)
	require.NoError(t, err)
	f.owner, f.projector = f.connect(ownerRole), f.connect("freshet_projector")
	// Default privileges must not extend to capture's objects.
	f.execute(f.owner, `alter default privileges grant all on tables to shop_writer; alter default privileges grant all on functions to shop_writer;`+
		sql.Outbox.Script()+schemaSQL)
	return f
}

// runSubtest calls test with a fixture on the same database, without the previous subtest's tables and definitions.
func (f *fixture) runSubtest(name, schemaSQL string, test func(*fixture)) {
	f.t.Run(name, func(t *testing.T) {
		sub := *f
		sub.t = t
		require.NoError(t, capture.RemoveVersions(t.Context(), f.owner, "shop", nil))
		sub.executeAsAdmin(`drop schema if exists app cascade`)
		sub.execute(f.owner, `create schema app; grant all on schema app to public; set search_path = app;`+schemaSQL)
		test(&sub)
	})
}

func (f *fixture) connect(role string) *pgx.Conn {
	t := f.t
	t.Helper()
	config := f.admin.Config().ConnConfig
	config.RuntimeParams["role"], config.RuntimeParams["search_path"] = role, "app, public"
	conn, err := pgx.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.WithoutCancel(t.Context())) })
	return conn
}

func (f *fixture) execute(conn *pgx.Conn, statements ...string) {
	f.t.Helper()
	for _, statement := range statements {
		_, err := conn.Exec(f.t.Context(), statement)
		require.NoError(f.t, err, "%.300s", statement)
	}
}

func (f *fixture) executeAsAdmin(statements string) {
	f.t.Helper()
	_, err := f.admin.Exec(f.t.Context(), "set local search_path = app, public;"+statements)
	require.NoError(f.t, err, statements)
}

func (f *fixture) queryStrings(query string, args ...any) []string {
	f.t.Helper()
	rows, _ := f.admin.Query(f.t.Context(), query, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(f.t, err)
	return values
}

// newSource takes a table as SCHEMA.TABLE, with the suffix * if its descendants belong to the source.
func newSource(table string, columns ...string) sqlprogram.Source {
	table, includesDescendants := strings.CutSuffix(table, "*")
	schema, table, _ := strings.Cut(table, ".")
	source := sqlprogram.Source{Schema: schema, Table: table, IncludesDescendants: includesDescendants}
	for _, column := range columns {
		source.Columns = append(source.Columns, sqlprogram.Column{Name: column})
	}
	return source
}

func newDefinition(name string, version int32, sources ...sqlprogram.Source) capture.Definition {
	return capture.Definition{
		Name: name, Version: version, FilePath: name + ".sql", FileText: `select '$definition$ \ é $install$'`,
		Program: &sqlprogram.Program{Name: name, Fingerprint: fmt.Sprint(sources), Sources: sources},
	}
}

func (f *fixture) install(d capture.Definition) capture.Definition {
	f.t.Helper()
	require.NoError(f.t, capture.Install(f.t.Context(), f.owner, d, nil))
	require.NoError(f.t, f.checkDefinition(d))
	return d
}

func (f *fixture) checkDefinition(d capture.Definition) error {
	return capture.CheckDefinition(f.t.Context(), f.projector, d.Name, d.Version)
}

func (f *fixture) readFingerprint(d capture.Definition) string {
	f.t.Helper()
	fingerprints, err := capture.ReadFingerprints(f.t.Context(), f.projector, d.Name, d.Version)
	require.NoError(f.t, err)
	require.Len(f.t, fingerprints, len(d.Program.Sources))
	return fingerprints[0]
}

func (f *fixture) needsComparison(d capture.Definition, before string) bool {
	f.t.Helper()
	isNeeded, err := capture.NeedsComparison(f.t.Context(), f.projector, before, f.readFingerprint(d))
	require.NoError(f.t, err)
	return isNeeded
}

// pruneRecords deletes the records as the audit does, and returns them in the order of their ids.
func (f *fixture) pruneRecords() (records []capture.Record) {
	f.t.Helper()
	require.NoError(f.t, pgx.BeginFunc(f.t.Context(), f.projector, func(tx pgx.Tx) error {
		f.execute(tx.Conn(), `update freshet.prunes set number = number + 1`)
		rows, _ := tx.Query(f.t.Context(), `delete from freshet.captured_rows returning payload, transaction_id, (extract(epoch from started_at) * 1e6)::bigint`)
		var payload string
		var transactionID uint64
		var startMicros int64
		_, err := pgx.ForEachRow(rows, []any{&payload, &transactionID, &startMicros}, func() error {
			record, err := capture.ParseRecord([]byte(payload))
			require.LessOrEqual(f.t, len(payload), 900_000)
			require.Equal(f.t, transactionID, record.Transaction.Number)
			require.Equal(f.t, startMicros, record.Transaction.StartMicros)
			records = append(records, record)
			return err
		})
		return err
	}))
	slices.SortFunc(records, func(a, b capture.Record) int { return int(a.ID - b.ID) })
	for i := 1; i < len(records); i++ {
		require.False(f.t, records[i-1].ID == records[i].ID && records[i-1].Transaction == records[i].Transaction, "duplicate record id")
	}
	return records
}

func hasTruncation(records []capture.Record) bool {
	return slices.ContainsFunc(records, func(r capture.Record) bool { return r.IsTruncation })
}

// readRows returns the rows of d's first source as record text.
func (f *fixture) readRows(d capture.Definition) []string {
	f.t.Helper()
	rows, _ := f.projector.Query(f.t.Context(), `select row(r.*)::text from `+d.ListRelations()[0]+` r`)
	images, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(f.t, err)
	return images
}

// requireCaptured asserts that the signed sum of the images that write sends equals the change of d's first source.
func (f *fixture) requireCaptured(d capture.Definition, write func()) []capture.Record {
	f.t.Helper()
	f.pruneRecords()
	oldRows, fingerprint := f.readRows(d), f.readFingerprint(d)
	write()
	records := f.pruneRecords()
	require.False(f.t, hasTruncation(records))
	require.Equal(f.t, fingerprint, f.readFingerprint(d))

	var body []byte
	for _, record := range records {
		if record.Header.Table == d.Program.Sources[0].Table {
			body = append(body, record.Images...)
		}
	}
	images := map[bool][]string{}
	for isNew, image := range capture.SplitImages(body) {
		images[isNew] = append(images[isNew], string(image))
	}
	counts := map[string]int{}
	addRows := func(rows []string, sign int) {
		for _, row := range rows {
			if counts[row] += sign; counts[row] == 0 {
				delete(counts, row)
			}
		}
	}
	// The cast parses each image, and prints it with default settings.
	normalize := `select image::` + d.ListRelations()[0] + `::text from unnest($1::text[]) as image`
	addRows(oldRows, 1)
	addRows(f.queryStrings(normalize, images[true]), 1)
	addRows(f.queryStrings(normalize, images[false]), -1)
	addRows(f.readRows(d), -1)
	require.Zero(f.t, len(counts), "%.500s", fmt.Sprint(counts))
	return records
}
