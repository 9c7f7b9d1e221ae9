package sqlcompiler_test

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/sqlcompiler"
	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// fixture is a write database, a read database and one generation, with triggers in the place of capture.
type fixture struct {
	t               testing.TB
	ctx             context.Context
	writeDB, readDB *pgx.Conn
	generation      sqlprogram.Generation
	// queries has each view's SELECT on the write database.
	queries map[string]string
	// projections has the select list to compare, for views whose columns depend on the evaluation order.
	projections map[string]string
}

// Creating a database takes longer than most tests, so they reuse these and reset the schemas.
var writeURL, readURL string

func newFixture(t testing.TB, schemaSQL string) *fixture {
	f := &fixture{t: t, ctx: t.Context()}
	f.writeDB, f.readDB = connectDatabase(t, &writeURL), connectDatabase(t, &readURL)
	f.resetSchemas(schemaSQL)
	return f
}

func connectDatabase(t testing.TB, url *string) *pgx.Conn {
	var err error
	if *url == "" {
		*url, err = testdb.CreateURL(t.Context())
		require.NoError(t, err)
	}
	conn, err := pgx.Connect(t.Context(), strings.Replace(*url, "&pool_max_conns=10", "&synchronous_commit=off&jit=off", 1))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func (f *fixture) resetSchemas(schemaSQL string) {
	for _, conn := range []*pgx.Conn{f.writeDB, f.readDB} {
		f.execute(conn, "drop schema if exists public, other, capture, generation cascade; create schema public")
	}
	f.execute(f.writeDB, schemaSQL)
}

func (f *fixture) execute(conn *pgx.Conn, sql string) {
	f.t.Helper()
	_, err := conn.Exec(f.ctx, sql)
	require.NoError(f.t, err, sql[:min(len(sql), 2000)])
}

func (f *fixture) queryStrings(conn *pgx.Conn, sql string, arguments ...any) []string {
	f.t.Helper()
	rows, _ := conn.Query(f.ctx, sql, append([]any{pgx.QueryExecModeExec}, arguments...)...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(f.t, err, sql)
	return values
}

func (f *fixture) runInTransaction(work func(pgx.Tx) error) {
	f.t.Helper()
	require.NoError(f.t, pgx.BeginFunc(f.ctx, f.readDB, work))
}

func (f *fixture) compile(text string) (program *sqlprogram.Program, err error) {
	file, err := sqlcompiler.Parse("shop.sql", []byte(text))
	if err != nil {
		return nil, err
	}
	f.runInTransaction(func(tx pgx.Tx) error {
		program, err = sqlcompiler.Compile(f.ctx, f.writeDB, tx, file)
		return nil
	})
	return program, err
}

// installQueries installs a materialized view for each name and query in pairs.
func (f *fixture) installQueries(pairs ...string) {
	f.t.Helper()
	var text strings.Builder
	f.queries = map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		fmt.Fprintf(&text, "create materialized view %s as %s;\n", pair[0], pair[1])
		f.queries[pair[0]] = pair[1]
	}
	require.Zero(f.t, f.install(text.String()), text.String())
}

func (f *fixture) install(text string) sqlprogram.Result {
	f.t.Helper()
	program, err := f.compile(text)
	require.NoError(f.t, err, text)
	return f.installProgram(program)
}

// installProgram uses the program as it is after a round trip through JSON.
func (f *fixture) installProgram(program *sqlprogram.Program) (result sqlprogram.Result) {
	f.t.Helper()
	encoded, err := json.Marshal(program)
	require.NoError(f.t, err)
	f.generation = sqlprogram.Generation{Schema: "generation"}
	require.NoError(f.t, json.Unmarshal(encoded, &f.generation.Program))
	f.installTriggers()
	f.runInTransaction(func(readTx pgx.Tx) error {
		if err := f.generation.Install(f.ctx, readTx); err != nil {
			return err
		}
		return pgx.BeginTxFunc(f.ctx, f.writeDB, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(writeTx pgx.Tx) error {
			result, err = f.generation.Load(f.ctx, writeTx, readTx, f.listRelations())
			return err
		})
	})
	return result
}

func (f *fixture) listRelations() (relations []string) {
	for _, source := range f.generation.Program.Sources {
		relations = append(relations, map[bool]string{false: "only "}[source.IncludesDescendants]+pgx.Identifier{source.Schema, source.Table}.Sanitize())
	}
	return relations
}

func (f *fixture) installTriggers() {
	sql := "create schema capture; create unlogged table capture.images (source integer, is_new boolean, image text);"
	for i, source := range f.generation.Program.Sources {
		formatImage := func(record string) string {
			var fields []string
			for _, c := range source.Columns {
				fields = append(fields, pgx.Identifier{record, c.Name}.Sanitize())
			}
			return "row(" + strings.Join(fields, ", ") + ")::text"
		}
		sql += fmt.Sprintf(`
			create function capture.record_%d() returns trigger language plpgsql
			set datestyle = iso set intervalstyle = postgres set extra_float_digits = 1 as $$ begin
				if tg_op <> 'INSERT' then insert into capture.images values (%[1]d, false, %s); end if;
				if tg_op <> 'DELETE' then insert into capture.images values (%[1]d, true, %[3]s); end if;
				return null;
			end $$;
			create trigger capture_%[1]d after insert or update or delete on %[4]s for each row execute function capture.record_%[1]d();
			alter table %[4]s enable always trigger capture_%[1]d;`,
			i, formatImage("old"), formatImage("new"), pgx.Identifier{source.Schema, source.Table}.Sanitize())
	}
	f.execute(f.writeDB, sql)
}

func (f *fixture) takeImages() []sqlprogram.Images {
	rows, _ := f.writeDB.Query(f.ctx, `
		with taken as (delete from capture.images returning *)
		select source, null::text[], array_agg(image) filter (where not is_new), array_agg(image) filter (where is_new) from taken group by source`)
	images, err := pgx.CollectRows(rows, pgx.RowToStructByPos[sqlprogram.Images])
	require.NoError(f.t, err)
	return images
}

// applyChange runs sql on the write database, and maintains the generation.
func (f *fixture) applyChange(sql string) (result sqlprogram.Result) {
	f.t.Helper()
	f.execute(f.writeDB, sql)
	f.runInTransaction(func(tx pgx.Tx) (err error) {
		result, err = f.generation.Maintain(f.ctx, tx, f.takeImages())
		return err
	})
	return result
}

// checkChange requires that a change is applied without a fallback, and that the views then equal their queries.
func (f *fixture) checkChange(sql string) {
	f.t.Helper()
	require.Zero(f.t, f.applyChange(sql), sql)
	f.checkViews(sql)
}

func (f *fixture) listRows(conn *pgx.Conn, sql string) []string {
	f.t.Helper()
	// The statement is prepared, since planning it takes longer than running it.
	return slices.Sorted(slices.Values(f.queryStrings(conn, `select row("$row".*)::text from (`+sql+`) "$row"`, pgx.QueryExecModeCacheStatement)))
}

func (f *fixture) readView(name string) []string {
	f.t.Helper()
	return f.listRows(f.readDB, "table generation."+name)
}

func (f *fixture) checkViews(lastChange string) {
	f.t.Helper()
	if difference := f.findDifference(); difference != "" {
		f.t.Fatalf("%s\nafter %s", difference, lastChange)
	}
}

// findDifference describes the first row in which a view differs from its query on the write database, or returns "".
func (f *fixture) findDifference() string {
	f.t.Helper()
	for name, sql := range f.queries {
		prefix := "select " + cmp.Or(f.projections[name], "*") + " from "
		expected := append(f.listRows(f.writeDB, prefix+"("+sql+") q"), "no row")
		actual := append(f.listRows(f.readDB, prefix+"generation."+name), "no row")
		for i := range min(len(expected), len(actual)) {
			if expected[i] != actual[i] {
				return fmt.Sprintf("view %s as %s\nrow %d: expected %.300s, actual %.300s", name, sql, i, expected[i], actual[i])
			}
		}
	}
	return ""
}

func (f *fixture) verify() map[string]sqlprogram.Status {
	f.t.Helper()
	statuses := map[string]sqlprogram.Status{}
	f.runInTransaction(func(tx pgx.Tx) error {
		verifications, err := f.generation.Verify(f.ctx, tx)
		for _, verification := range verifications {
			statuses[verification.View] = verification.Status
		}
		return err
	})
	return statuses
}

// getEffects returns a view's effects by table name.
func (f *fixture) getEffects(name string) map[string]sqlprogram.Effect {
	program := f.generation.Program
	effects := map[string]sqlprogram.Effect{}
	for _, effect := range program.Views[slices.IndexFunc(program.Views, func(view sqlprogram.View) bool { return view.Name == name })].Effects {
		effects[program.Sources[effect.Source].Table] = effect
	}
	return effects
}
