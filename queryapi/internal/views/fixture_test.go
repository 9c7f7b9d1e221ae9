package views_test

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/sqlcompiler"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/sqlprogram"
	"freshet.test/freshet/internal/txid"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/internal/querytest"
	"freshet.test/freshet/queryapi/querymain"
	"freshet.test/freshet/service"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/test/testdb"
	"freshet.test/freshet/test/testissuer"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const shopPath = "/v1/views/shop/"

// fixture is one database with source tables in public, and the SQL projection shop.
type fixture struct {
	t       *testing.T
	db      *pgxpool.Pool
	serving readdb.Generation
}

var createRoleOnce sync.Once

func newFixture(t *testing.T, sourceSQL, fileText string) *fixture {
	t.Parallel()
	f := &fixture{t: t, db: testdb.New(t)}
	createRoleOnce.Do(func() {
		f.executeSQL(`do $$ begin if to_regrole('freshet_query') is null then create role freshet_query; end if; end $$`)
	})
	f.executeSQL(sourceSQL)
	f.applyFile(fileText)
	return f
}

func (f *fixture) executeSQL(sql string) {
	f.t.Helper()
	_, err := f.db.Exec(f.t.Context(), sql)
	require.NoError(f.t, err)
}

// changeRows runs sql with the serving generation's tables on the search path, as the projector would.
func (f *fixture) changeRows(sql string) {
	f.t.Helper()
	f.executeSQL("set local search_path = " + f.serving.Schema + "; " + sql + "; notify " + readdb.GetNotificationChannel("shop"))
}

// applyFile builds a generation whose backfill has the transactions below 100, makes it serve, and drops the previous one.
func (f *fixture) applyFile(text string) {
	f.t.Helper()
	ctx, previous := f.t.Context(), f.serving
	file, err := sqlcompiler.Parse("shop.sql", []byte(text))
	require.NoError(f.t, err)
	require.NoError(f.t, pgx.BeginFunc(ctx, f.db, func(tx pgx.Tx) error {
		program, err := sqlcompiler.Compile(ctx, f.db, tx, file)
		require.NoError(f.t, err)
		f.serving, err = readdb.CreateGeneration(ctx, tx, readdb.Generation{Projection: "shop", AggregateTypes: []string{event.RowsType}}, "")
		require.NoError(f.t, err)
		generation := sqlprogram.Generation{Program: program, Schema: f.serving.Schema}
		require.NoError(f.t, generation.Install(ctx, tx))
		var relations []string
		for _, source := range program.Sources {
			relations = append(relations, pgx.Identifier{source.Schema, source.Table}.Sanitize())
		}
		return pgx.BeginTxFunc(ctx, f.db, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(writeTx pgx.Tx) error {
			result, err := generation.Load(ctx, writeTx, tx, relations)
			require.Zero(f.t, result)
			return errors.Join(err, readdb.SaveBackfillSnapshot(ctx, tx, f.serving, txid.Snapshot{Text: "100:100:", TakenAt: time.Now()}, []string{}))
		})
	}))
	f.retryOnLockTimeout(func(ctx context.Context, tx pgx.Tx) error {
		return errors.Join(readdb.RetireGeneration(ctx, tx, previous), readdb.PublishGeneration(ctx, tx, f.serving))
	})
	if f.serving.State = readdb.Serving; previous.ID != 0 {
		f.retryOnLockTimeout(func(ctx context.Context, tx pgx.Tx) error { return readdb.DropGeneration(ctx, tx, previous) })
	}
}

func (f *fixture) retryOnLockTimeout(work func(context.Context, pgx.Tx) error) {
	for {
		if err := pgx.BeginFunc(f.t.Context(), f.db, func(tx pgx.Tx) error { return work(f.t.Context(), tx) }); !postgres.IsContention(err) {
			require.NoError(f.t, err)
			return
		}
	}
}

// getReaderURL has defaults that would corrupt cursors or JSON if they applied.
func (f *fixture) getReaderURL() string {
	return f.db.Config().ConnString() + "&role=freshet_query&extra_float_digits=-5&DateStyle=German&TimeZone=Asia/Tokyo&search_path=pg_catalog"
}

func (f *fixture) startServer(issuer *testissuer.Issuer) querytest.Client {
	return querytest.StartServer(f.t, f.getReaderURL(), issuer, querymain.Service{})
}

type page struct {
	Items      []jsontext.Value `json:"items"`
	NextCursor *string          `json:"nextCursor"`
}

func readPage(t *testing.T, client querytest.Client, target string) (p page) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(client.ReadBody(target, http.StatusOK)), &p))
	return p
}

// readAllPages calls afterPage, which may be nil, between pages. target must have a query string.
func readAllPages(t *testing.T, client querytest.Client, target string, afterPage func(page)) (items []string) {
	t.Helper()
	for cursor := ""; ; {
		p := readPage(t, client, target+"&cursor="+cursor)
		for _, item := range p.Items {
			items = append(items, string(item))
		}
		if p.NextCursor == nil {
			return items
		}
		require.Less(t, len(items), 10_000, "paging does not end: %s", target)
		if cursor = *p.NextCursor; afterPage != nil {
			afterPage(p)
		}
	}
}

// startSingleConnectionServer also returns the server's pool, whose one connection has run all its queries.
func (f *fixture) startSingleConnectionServer(issuer *testissuer.Issuer) (querytest.Client, *pgxpool.Pool) {
	pools := make(chan *pgxpool.Pool, 1)
	client := querytest.StartServer(f.t, strings.Replace(f.getReaderURL(), "pool_max_conns=10", "pool_max_conns=1", 1), issuer, querymain.Service{
		Projection: "shop", Handler: func(pool *pgxpool.Pool, _ *fresh.Guard) http.Handler {
			pools <- pool
			a := api.New("Own queries")
			api.Register(a, huma.Operation{OperationID: "getClaims", Method: http.MethodGet, Path: "/claims"},
				func(ctx context.Context, _ *struct{}) (*struct{ Body string }, error) {
					caller, _ := service.CallerOf(ctx)
					return &struct{ Body string }{string(caller.Claims)}, nil
				})
			return a
		},
	})
	return client, <-pools
}

// sumStatistics sums an expression over pg_stat_user_tables for the views' tables. pool must have one connection.
func (f *fixture) sumStatistics(pool *pgxpool.Pool, expression string) (sum int64) {
	_, err := pool.Exec(f.t.Context(), `select pg_stat_force_next_flush()`)
	require.NoError(f.t, err)
	require.NoError(f.t, pool.QueryRow(f.t.Context(), `select sum(`+expression+`) from pg_stat_user_tables where relname like '%$rows'`).Scan(&sum))
	return sum
}
