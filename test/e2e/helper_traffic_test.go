package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

var (
	orderStatuses      = []string{"placed", "paid", "shipped", "delivered", "cancelled"}
	allowedTransitions = []string{"placed paid", "paid shipped", "shipped delivered", "placed cancelled", "paid cancelled"}
	productNames       = []string{"Red mug", "RED lantern", "Crème brûlée dish", "", "tea-towel, blue"}
)

func generateLines(random *rand.Rand) []orderLine {
	lines := make([]orderLine, 1+random.IntN(4))
	for i := range lines {
		product := random.IntN(12)
		lines[i] = orderLine{fmt.Sprint("sku", product), productNames[product%len(productNames)], 1 + random.Int64N(5), random.Int64N(4) * 199}
	}
	return lines
}

// generateOrder uses few distinct customers, products and times, so that orders share sums and sort keys.
func (f *fixture) generateOrder(id string, random *rand.Rand) orderRequest {
	zone := time.FixedZone("", (random.IntN(25)-12)*3600)
	o := orderRequest{
		OrderID: id, Currency: f.currency, Country: f.country, Lines: generateLines(random),
		PlacedAt: time.Date(2030, 1, 1+random.IntN(3), 23*random.IntN(2), 30, 0, 0, zone),
	}
	if customer := random.IntN(6); customer > 0 {
		o.CustomerID = new(fmt.Sprint("customer/", customer))
	}
	return o
}

// generateCommand returns a valid or an invalid command for the order id, with the matching expectedStatus.
func (f *fixture) generateCommand(id string, random *rand.Rand) (c command) {
	f.mu.Lock()
	o := *f.orders[id]
	f.mu.Unlock()
	isAllowed := true
	switch choice := random.IntN(20); {
	case choice == 0:
		c = newPlaceCommand(f.generateOrder(id, random))
		c.expectedStatus = http.StatusConflict
		return c
	case choice == 1:
		c = newDeleteCommand(id)
	case choice < 7:
		c, isAllowed = newLinesCommand(id, generateLines(random)), o.Status == "placed"
	default:
		status := orderStatuses[random.IntN(len(orderStatuses))]
		if next := slices.Index(orderStatuses, o.Status) + 1; random.IntN(3) > 0 && next < 4 {
			status = orderStatuses[next]
		}
		c, isAllowed = newStatusCommand(id, status), slices.Contains(allowedTransitions, o.Status+" "+status)
	}
	expectedVersion := o.Version - int64(random.IntN(10)/9)
	if random.IntN(2) == 0 || expectedVersion != o.Version {
		c.headers = []string{"If-Match", fmt.Sprintf(`"%d"`, expectedVersion)}
	}
	switch {
	case o.Status == deletedStatus:
		c.expectedStatus = http.StatusNotFound
	case expectedVersion != o.Version:
		c.expectedStatus = http.StatusPreconditionFailed
	case !isAllowed:
		c.expectedStatus = http.StatusConflict
	}
	return c
}

// runLifecycle places an order, sends it random commands, and calls onAccepted for each accepted one. The commands
// depend only on the seed and on lifecycleCount.
func (f *fixture) runLifecycle(onAccepted func(receipt) error) error {
	n := f.lifecycleCount.Add(1)
	id, random := f.formatID(n), rand.New(rand.NewPCG(*seed, n))
	c := newPlaceCommand(f.generateOrder(id, random))
	for range 1 + random.IntN(7) {
		r, err := f.trySendCommand(c)
		if err == nil && r.Version > 0 && onAccepted != nil {
			err = onAccepted(r)
		}
		if err != nil {
			return err
		}
		c = f.generateCommand(id, random)
	}
	return nil
}

func (f *fixture) runLifecycles(orderCount int) {
	f.t.Helper()
	runConcurrently(f.t, orderCount, func(int) error { return f.runLifecycle(nil) })
}

// startTraffic runs lifecycles in 4 goroutines until stop is called or the test ends.
func (f *fixture) startTraffic() (stop func()) {
	var stopped atomic.Bool
	var clients errgroup.Group
	for range 4 {
		clients.Go(func() error {
			for ; !stopped.Load(); time.Sleep(20 * time.Millisecond) {
				if err := f.runLifecycle(nil); err != nil {
					return err
				}
			}
			return nil
		})
	}
	stop = wrapOnce(func() {
		stopped.Store(true)
		require.NoError(f.t, clients.Wait())
	})
	f.t.Cleanup(stop)
	return stop
}

func runConcurrently(t *testing.T, callCount int, work func(i int) error) {
	t.Helper()
	clients, ctx := errgroup.WithContext(t.Context())
	clients.SetLimit(32)
	for i := 0; i < callCount && ctx.Err() == nil; i++ {
		clients.Go(func() error { return work(i) })
	}
	require.NoError(t, clients.Wait())
}

// startWorkers calls work repeatedly in workerCount goroutines, until stop is called or the test fails or ends.
func (f *fixture) startWorkers(workerCount int, work func(workerIndex int)) (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	for i := range workerCount {
		running.Go(func() {
			for ctx.Err() == nil && !f.t.Failed() {
				work(i)
			}
		})
	}
	stop = func() { cancel(); running.Wait() }
	f.t.Cleanup(stop)
	return stop
}

// sendToAllPartitions sends commands for 40 orders, which is enough to cover every partition.
func (f *fixture) sendToAllPartitions(newCommand func(index int) command) {
	f.t.Helper()
	runConcurrently(f.t, 40, func(i int) error {
		_, err := f.trySendCommand(newCommand(i))
		return err
	})
}

func (f *fixture) placeOrderBatch() {
	f.t.Helper()
	f.sendToAllPartitions(func(i int) command { return newPlaceCommand(f.newOrder(i)) })
	f.waitForConvergence()
}

func (f *fixture) changeBatchStatus(status string) {
	f.t.Helper()
	f.sendToAllPartitions(func(i int) command { return newStatusCommand(f.formatID(i), status) })
}

// copyOrderSQL bulk-inserts the rows that placing copies of order $1 would write, with the id suffixes $2 to $3.
const copyOrderSQL = `
	with copies as (select $1::text || n as id, gen_random_uuid() as event, clock_timestamp() as at from generate_series($2::int, $3::int) as n),
	state as (insert into orders select c.id, version, status, customer_id, currency, country, placed_at, lines from orders o, copies c where o.id = $1),
	history as (insert into order_history select c.id, version, type, status, c.at from order_history, copies c where order_id = $1),
	versions as (insert into freshet.aggregate_versions select 'order', id, 1, at from copies),
	original as materialized (select type, (payload::json -> 'data')::text as data from outbox where aggregateid = $1 order by occurred_at limit 1)
	insert into outbox (id, aggregatetype, aggregateid, type, payload, version, occurred_at)
	select event, 'order', id, type, freshet.envelope(event, id, 1, at, type, 1, data), 1, at from copies, original`
