// Package testdb creates isolated test databases on a PostgreSQL server, which it starts on first use.
// The public package projectiontest imports it, so it must not depend on testify.
package testdb

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/service/migrate"
	"freshet.test/freshet/sql"
)

// template is the stack's database. It is migrated once, and then copied for each test.
const template = "freshet"

var (
	isMainRunning bool
	stackDir      string
	databaseCount atomic.Int32
	getServer     = sync.OnceValues(startServer)
)

func startServer() (_ *stack.Stack, err error) {
	if !isMainRunning {
		return nil, errors.New("PostgreSQL cannot be stopped after the tests without a TestMain; add `func TestMain(m *testing.M) { projectiontest.Main(m) }` to the package's tests")
	}
	if stackDir, err = os.MkdirTemp("", "freshet-testdb-"); err != nil {
		return nil, err
	}
	ctx := context.Background()
	s, err := stack.StartStack(ctx, stack.Options{Dir: stackDir, FreePorts: true, Only: []stack.Component{stack.WriteDB}})
	if err != nil {
		return nil, err
	}
	return s, errors.Join(migrate.Apply(ctx, s.WriteDB, sql.Outbox), migrate.Apply(ctx, s.WriteDB, sql.Engine))
}

// Main runs a package's tests, and then stops the server.
func Main(m *testing.M) {
	isMainRunning = true
	m.Run()
	if stackDir == "" {
		return
	}
	if err := stack.StopStack(stackDir); err != nil {
		log.Fatal(err)
	}
	_ = os.RemoveAll(stackDir) // a leftover temporary directory is no test failure
}

// New returns a database that has both the outbox, with the given aggregate types, and the engine's tables.
func New(t testing.TB, aggregateTypes ...string) *pgxpool.Pool {
	t.Helper()
	pool, err := CreatePool(t.Context(), aggregateTypes...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}

// CreatePool is [New] for examples.
func CreatePool(ctx context.Context, aggregateTypes ...string) (*pgxpool.Pool, error) {
	url, err := CreateURL(ctx, aggregateTypes...)
	if err != nil {
		return nil, err
	}
	return pgxpool.New(ctx, url)
}

// CreateURL is [CreatePool] for callers that open their own connections.
func CreateURL(ctx context.Context, aggregateTypes ...string) (string, error) {
	s, err := getServer()
	if err != nil {
		return "", err
	}
	name := fmt.Sprint("test", databaseCount.Add(1))
	if err := runWithConn(ctx, formatURL(s, "postgres"), func(admin *pgx.Conn) error {
		_, err := admin.Exec(ctx, "create database "+name+" template "+template)
		return err
	}); err != nil {
		return "", err
	}
	return formatURL(s, name) + "&pool_max_conns=10", runWithConn(ctx, formatURL(s, name), func(db *pgx.Conn) error {
		for _, aggregateType := range aggregateTypes {
			if err := writedb.RegisterType(ctx, db, writedb.AggregateType{Name: aggregateType, Partitions: 2}); err != nil {
				return err
			}
		}
		return nil
	})
}

func formatURL(s *stack.Stack, database string) string {
	return strings.Replace(s.WriteDB, "/"+template+"?", "/"+database+"?", 1)
}

func runWithConn(ctx context.Context, url string, work func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return work(conn)
}
