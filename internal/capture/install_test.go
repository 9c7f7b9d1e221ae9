package capture_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/internal/capture"
)

func getErrorDetail(t *testing.T, err error) string {
	t.Helper()
	var serverErr *pgconn.PgError
	require.ErrorAs(t, err, &serverErr)
	return serverErr.Detail
}

func (f *fixture) listVersions() []capture.Version {
	f.t.Helper()
	versions, err := capture.ListVersions(f.t.Context(), f.projector)
	require.NoError(f.t, err)
	return versions
}

func TestCaptureHasTheColumnsOfAllDefinitions(t *testing.T) {
	f := newFixture(t, `create table items (id int, note text, total int, secret text)`)
	requireColumns := func(expected ...string) {
		t.Helper()
		f.execute(f.owner, `insert into items default values`)
		require.Equal(t, &capture.Header{SourceID: f.queryStrings(`select source_id from freshet.deployment`)[0], Schema: "public", Table: "items", Columns: expected},
			f.pruneRecords()[0].Header)
	}
	first := f.install(newDefinition("shop", 1, newSource("public.items", "id", "total")))
	second := f.install(newDefinition("shop", 2, newSource("public.items", "id", "note")))
	requireColumns("id", "note", "total")
	require.NoError(t, capture.Install(t.Context(), f.owner, first, func(message string) { t.Errorf("a second installation reported %q", message) }))
	conflicting := second
	conflicting.Version = 1
	require.ErrorContains(t, capture.Install(t.Context(), f.owner, conflicting, nil), "already stored")

	require.NoError(t, capture.RemoveVersions(t.Context(), f.owner, "shop", []int32{2}))
	requireColumns("id", "note")
	require.Equal(t, []capture.Version{{Name: "shop", Number: 2, Fingerprint: second.Program.Fingerprint, FilePath: "shop.sql"}}, f.listVersions())
	_, err := capture.ReadDefinition(t.Context(), f.projector, "shop", 1)
	require.ErrorIs(t, err, pgx.ErrNoRows)

	require.NoError(t, capture.RemoveVersions(t.Context(), f.owner, "shop", nil))
	require.Empty(t, f.queryStrings(`select tgname::text from pg_trigger where tgrelid = 'items'::regclass`))
	f.execute(f.owner, `drop table items`)
}

func TestInstallWaitsForAnOpenTransactionWithoutBlockingWriters(t *testing.T) {
	f := newFixture(t, `create table first (id int); create table items (id int, note text)`)
	f.install(newDefinition("shop", 1, newSource("public.items", "id")))
	blocker, writer := f.connect(writerRole), f.connect(writerRole)
	f.execute(blocker, `begin; insert into items values (1)`)
	d := newDefinition("shop", 2, newSource("public.items", "id", "note"))
	d.Program.Sources = append(d.Program.Sources, d.Program.Sources[0])
	d.Program.Sources[0] = newSource("public.first", "id")

	// The first attempt is interrupted after it has installed one table.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var messages []string
	var group errgroup.Group
	group.Go(func() error {
		defer cancel()
		return capture.Install(ctx, f.owner, d, func(message string) {
			if messages = append(messages, message); strings.HasPrefix(message, "waiting") {
				cancel()
			}
		})
	})
	f.execute(writer, `set lock_timeout = '100ms'`)
	for ctx.Err() == nil {
		f.execute(writer, `insert into items values (2); select pg_sleep(0.02)`)
	}
	require.ErrorIs(t, group.Wait(), context.Canceled)
	require.ErrorContains(t, group.Wait(), "waiting for session")
	require.Len(t, messages, 2)
	require.Contains(t, messages[1], fmt.Sprint("session ", blocker.PgConn().PID()))
	require.Len(t, f.listVersions(), 1)

	require.NoError(t, capture.Install(t.Context(), f.connect(ownerRole), d, func(string) { _, _ = blocker.Exec(t.Context(), `commit`) }))
	require.NoError(t, f.checkDefinition(d))
	f.pruneRecords()
	f.execute(blocker, `insert into items values (3, 'wide')`)
	require.Equal(t, []string{"+(3,wide)"}, listBodies(f.pruneRecords()))
}

func TestConcurrentInstallationsAndRemovalsSucceed(t *testing.T) {
	f := newFixture(t, `create table items (c0 int, c1 int, c2 int); create table events (c0 int, c1 int, c2 int) partition by list (c0);
		create table events_1 partition of events default`)
	var group errgroup.Group
	var definitions []capture.Definition
	for i := range 6 {
		column := fmt.Sprint("c", i/2)
		d, conn := newDefinition("shop_"+column, 1, newSource("public.items", column), newSource("public.events*", column)), f.connect(ownerRole)
		f.execute(conn, `set default_transaction_isolation = serializable`)
		definitions = append(definitions, d)
		group.Go(func() error {
			return errors.Join(capture.Install(t.Context(), conn, d, nil), capture.RemoveVersions(t.Context(), conn, d.Name, []int32{1}))
		})
	}
	require.NoError(t, group.Wait())
	for _, d := range definitions {
		require.NoError(t, f.checkDefinition(d))
	}
}

func TestInstallScriptHasTheEffectOfInstall(t *testing.T) {
	f := newFixture(t, `create table items (id int) partition by list (id); create table items_1 partition of items default`)
	d := newDefinition("shop", 1, newSource("public.items*", "id"))
	script, err := capture.FormatInstallScript(t.Context(), f.projector, d)
	require.NoError(t, err)
	require.Empty(t, f.listVersions())
	f.runClient("psql", f.admin.Config().ConnConfig.Database, "set role shop_owner; set default_transaction_isolation = serializable;\n"+script, "-X", "-v", "ON_ERROR_STOP=1")

	require.NoError(t, f.checkDefinition(d))
	stored, err := capture.ReadDefinition(t.Context(), f.projector, d.Name, d.Version)
	require.NoError(t, err)
	require.Equal(t, d.FileText, stored.FileText)
	require.Equal(t, d.Program.Sources[0].Columns, stored.Program.Sources[0].Columns)
	f.requireCaptured(d, func() { f.execute(f.owner, `insert into items values (1)`) })

	f.execute(f.projector, `begin; lock table `+d.ListRelations()[0]+` in access share mode`)
	_, err = f.owner.Exec(t.Context(), `begin; lock table items_1 nowait`)
	require.ErrorContains(t, err, "could not obtain lock")
}

func TestSourcesThatCannotBeCapturedAreRefused(t *testing.T) {
	f := newFixture(t, `create table items (id int) partition by list (id); create unlogged table items_1 partition of items default`)
	f.executeAsAdmin(`create table unowned (id int)`)
	for table, expected := range map[string]string{
		"public.items*": "public.items_1 is unlogged", "public.unowned": "the owner of table public.unowned", "public.absent": "table public.absent does not exist",
	} {
		d := newDefinition("shop", 1, newSource(table, "id"))
		require.ErrorContains(t, capture.CheckSources(t.Context(), f.owner, d.Program), expected)
		require.ErrorContains(t, capture.Install(t.Context(), f.owner, d, nil), expected)
	}
	require.ErrorContains(t, capture.CheckSources(t.Context(), f.projector, newDefinition("shop", 1).Program), "the owner of schema freshet")
	require.Empty(t, f.listVersions())
}
