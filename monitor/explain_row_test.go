package monitor

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/cmd/freshet/sqlcompiler"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/internal/txid"
	"freshet.test/freshet/test/testdb"
)

const (
	shopTables = `
		create type size as enum ('S', 'M');
		create table items (id integer primary key, name text, unused text);
		create table "Stock" (shelf varchar(9), size size, counted_at timestamptz, amount numeric, primary key (shelf, size, counted_at));
		create table visits (page text);
		create table "order" (id integer primary key);
		create schema archive create table notes (id integer primary key);
		create table notes (id integer primary key);
		insert into items values (1, 'mug'), (2, 'pot'), (3, null);
		insert into "Stock" values ('a,"b"', 'S', '2030-01-31 12:00+00', 1)`
	shopFile = `
		set timezone = 'Asia/Tokyo';
		create materialized view names as select name from items;
		create materialized view amounts as select amount from "Stock";
		create materialized view pages as select page from visits;
		create materialized view ids as select id from "order" union select id from notes union select id from archive.notes;`
	stockKey = `"a,""b""",S,2030-01-31T13:00+01`
)

// shopFixture has a backfilled SQL projection, and no projector: captured rows stay unapplied.
type shopFixture struct {
	*Pipeline
	t          *testing.T
	generation readdb.Generation
}

func newShopFixture(t *testing.T) *shopFixture {
	ctx := t.Context()
	f := &shopFixture{Pipeline: &Pipeline{Write: testdb.New(t, "order", event.RowsType), Read: testdb.New(t)}, t: t}
	f.executeSQL(f.Write, shopTables)
	file, err := sqlcompiler.Parse("shop.sql", []byte(shopFile))
	require.NoError(t, err)
	readTx, err := f.Read.Begin(ctx)
	require.NoError(t, err)
	defer func() { _ = readTx.Rollback(ctx) }()
	program, err := sqlcompiler.Compile(ctx, f.Write, readTx, file)
	require.NoError(t, err)
	definition := capture.Definition{Name: "shop", Version: 1, FilePath: "shop.sql", Program: program}
	require.NoError(t, f.Write.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return capture.Install(ctx, conn.Conn(), definition, nil) }))

	f.generation, err = readdb.CreateGeneration(ctx, readTx, readdb.Generation{Projection: "shop", Version: 1, AggregateTypes: []string{event.RowsType}}, "")
	require.NoError(t, err)
	require.NoError(t, pgx.BeginTxFunc(ctx, f.Write, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(writeTx pgx.Tx) error {
		installed := sqlprogram.Generation{Program: program, Schema: f.generation.Schema}
		require.NoError(t, installed.Install(ctx, readTx))
		_, loadErr := installed.Load(ctx, writeTx, readTx, definition.ListRelations())
		fingerprints, err := capture.ReadFingerprints(ctx, writeTx, "shop", 1)
		return errors.Join(loadErr, err, readdb.SaveBackfillSnapshot(ctx, readTx, f.generation, txid.Snapshot{Text: "1:1:"}, fingerprints))
	}))
	require.NoError(t, readdb.PublishGeneration(ctx, readTx, f.generation))
	require.NoError(t, readTx.Commit(ctx))
	return f
}

func (f *shopFixture) executeSQL(db *pgxpool.Pool, statements string) {
	f.t.Helper()
	_, err := db.Exec(f.t.Context(), statements)
	require.NoError(f.t, err)
}

// explainObject has a status without reasons.
func (f *shopFixture) explainObject(name, key string) (Explanation, error) {
	o := observation{write: f.pollWriteDB(f.t.Context()), read: f.pollReadDB(f.t.Context(), 0)}
	require.NoError(f.t, errors.Join(o.write.err, o.read.err))
	return f.buildObjectExplanation(f.t.Context(), event.Aggregate{Type: name, ID: key}, o, Status{})
}

func (f *shopFixture) requireVerdict(expected ObjectStatus, name, key string) Explanation {
	f.t.Helper()
	e, err := f.explainObject(name, key)
	require.NoError(f.t, err)
	require.Equal(f.t, expected, e.Verdict, "%s %s: %s", name, key, e.Message)
	return e
}

// changeItem runs statement on the write database, and returns SQL that marks its transaction as applied.
func (f *shopFixture) changeItem(ctx context.Context, statement string) (transactionID, markApplied string, err error) {
	var startedAt string
	err = f.Write.QueryRow(ctx, statement+` returning pg_current_xact_id()::text, now()::text`).Scan(&transactionID, &startedAt)
	return transactionID, fmt.Sprintf(`insert into %s values ('%s', '%s', 1)`, f.generation.QuoteTable("$engine_inbox"), transactionID, startedAt), err
}

func (f *shopFixture) formatMirrorName(table string) string {
	definition, err := capture.ReadDefinition(f.t.Context(), f.Write, "shop", 1)
	require.NoError(f.t, err)
	for _, source := range definition.Program.Sources {
		if source.Table == table {
			return f.generation.QuoteTable(source.Mirror)
		}
	}
	return ""
}

func TestExplainComparesSourceRowWithMirror(t *testing.T) {
	f := newShopFixture(t)
	require.Equal(t, "public.items", f.requireVerdict(Fresh, "items", "1").Type)
	f.requireVerdict(Fresh, "public.items", "3")
	f.requireVerdict(NotFound, "items", "4")
	f.requireVerdict(Fresh, `public."Stock"`, stockKey)
	require.NotNil(t, f.requireVerdict(Unknown, "order", "1").WriteVersion, "the aggregate type has precedence")
	require.Nil(t, f.requireVerdict(NotFound, "public.order", "1").WriteVersion)

	transactionID, markApplied, err := f.changeItem(t.Context(), `update items set name = 'cup' where id = 1`)
	require.NoError(t, err)
	// The new item is large enough to be captured in fragments.
	f.executeSQL(f.Write, `update "Stock" set amount = 1.0; delete from items where id = 3; insert into items values (4, repeat('é(', 700000));
		update items set unused = 'x' where id = 2`)
	require.NotNil(t, f.requireVerdict(Waiting, "items", "01").Since)
	f.requireVerdict(Waiting, "items", "3")
	f.requireVerdict(Waiting, "items", "4")
	f.requireVerdict(Waiting, "Stock", stockKey)
	f.requireVerdict(Waiting, event.RowsType, transactionID)
	f.requireVerdict(NotFound, event.RowsType, transactionID+"000")

	f.executeSQL(f.Read, markApplied)
	f.requireVerdict(Fresh, event.RowsType, transactionID)
	require.Equal(t, "freshet verify --repair shop", *f.requireVerdict(Drifted, "items", "1").Fix)
	f.executeSQL(f.Read, `update `+f.formatMirrorName("items")+` set name = 'cup' where id = 1; insert into `+f.formatMirrorName("items")+` values (5, 'lid')`)
	f.requireVerdict(Fresh, "items", "1")
	f.requireVerdict(Drifted, "items", "5")
	f.executeSQL(f.Write, `truncate items`)
	f.requireVerdict(Waiting, "items", "5")
}

func TestExplainDoesNotReportChangingRowAsDrifted(t *testing.T) {
	f := newShopFixture(t)
	mirror := f.formatMirrorName("items")
	ctx, stop := context.WithCancel(t.Context())
	var traffic errgroup.Group
	traffic.Go(func() error {
		for i := 0; ctx.Err() == nil; i++ { // two alternating values make a row seem unchanged
			update := fmt.Sprintf(` set name = '%d' where id = 1`, i%2)
			_, markApplied, err := f.changeItem(t.Context(), `update items`+update)
			if err == nil {
				_, err = f.Read.Exec(t.Context(), `update `+mirror+update+`; `+markApplied)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	defer func() { stop(); require.NoError(t, traffic.Wait()) }()
	for range 40 {
		e, err := f.explainObject("items", "1")
		require.NoError(t, err)
		require.Contains(t, []ObjectStatus{Fresh, Waiting}, e.Verdict, e.Message)
	}
}

func TestExplainRejectsInvalidTableOrKey(t *testing.T) {
	f := newShopFixture(t)
	for _, c := range [][3]string{
		{"item", "1", "neither an aggregate type nor a table that a serving projection reads; the types are: freshet_rows, order; the tables are: archive.notes, "},
		{"notes", "1", "ambiguous; name one of: archive.notes, public.notes"},
		{"visits", "1", "public.visits has no primary key"},
		{"items", "one", `"one" is not a value of the key (id) of public.items`},
		{"Stock", "a,S", "must be 3 values in CSV form (shelf,size,counted_at)"},
		{"Stock", `a,"S`, "must be 3 values"},
		{"Stock", "a,XL,2030-01-31", "is not a value of the key (shelf, size, counted_at)"},
		{event.RowsType, "-1", "must be a transaction id"},
	} {
		_, err := f.explainObject(c[0], c[1])
		require.ErrorContains(t, err, c[2])
	}
}
