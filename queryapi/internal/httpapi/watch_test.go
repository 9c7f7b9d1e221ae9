package httpapi

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/queryapi/fresh"
	"freshet.test/freshet/queryapi/internal/queries"
	"freshet.test/freshet/sql"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// orderReadCounter counts the queries that read an order.
type orderReadCounter struct{ atomic.Int64 }

func (c *orderReadCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	if strings.Contains(query.SQL, "from orders.orders") {
		c.Add(1)
	}
	return ctx
}

func (*orderReadCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestWatchersShareOneReadForEachVersion(t *testing.T) {
	const watcherCount = 200
	ctx, db, readCount := t.Context(), testdb.New(t), &orderReadCounter{}
	require.NoError(t, pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		generation, err := readdb.CreateGeneration(ctx, tx, readdb.Generation{Projection: "orders", AggregateTypes: []string{"order"}}, sql.OrdersRead)
		require.NoError(t, err)
		return readdb.PublishGeneration(ctx, tx, generation)
	}))
	applyVersion := func(version int) {
		_, err := db.Exec(ctx, fmt.Sprintf(`
			set local search_path = orders_g1; delete from orders; delete from aggregate_states;
			insert into orders values ('a', %[1]d, 'placed', null, 'GBP', null, now(), 0, '[]', '[]');
			insert into aggregate_states values ('order', 'a', %[1]d, now())`, version))
		require.NoError(t, err)
	}
	applyVersion(1)

	config := db.Config()
	config.ConnConfig.Tracer = readCount
	pool, err := pgxpool.NewWithConfig(ctx, config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	guard := fresh.New(pool, "orders")
	var running sync.WaitGroup
	running.Go(func() { guard.Run(ctx) })
	t.Cleanup(running.Wait)
	server := httptest.NewServer(NewHandler(queries.NewQueries(pool), guard, ""))
	t.Cleanup(server.Close)

	streams, openedAt := make([]*bufio.Scanner, watcherCount), time.Now()
	for i := range streams {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/v1/orders/a/watch", nil)
		response, err := server.Client().Do(request) //nolint:bodyclose // ctx closes it
		require.NoError(t, err)
		streams[i] = bufio.NewScanner(response.Body)
	}
	if actual, limit := readCount.Swap(0), 1+int64(time.Since(openedAt).Seconds()); actual > limit {
		t.Errorf("opening %d streams took %d reads, expected at most %d", watcherCount, actual, limit)
	}
	for version := 2; version <= 3; version++ {
		applyVersion(version)
		var readers errgroup.Group
		for _, stream := range streams {
			readers.Go(func() error {
				for stream.Scan() {
					if strings.Contains(stream.Text(), fmt.Sprintf(`"version":%d,`, version)) {
						return nil
					}
				}
				return fmt.Errorf("a stream ended before version %d: %w", version, stream.Err())
			})
		}
		require.NoError(t, readers.Wait())
		if actual := readCount.Swap(0); actual != 1 {
			t.Errorf("version %d took %d reads, expected 1", version, actual)
		}
	}
}
