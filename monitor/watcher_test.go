package monitor

import (
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/monitor/audit"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestConcurrentLookupsDoNotExhaustPool(t *testing.T) {
	ctx, db := t.Context(), testdb.New(t, "order")
	w := &Watcher{
		pipeline: &Pipeline{Write: db, Read: db},
		auditor:  &audit.Auditor{StaleAfter: time.Second}, lookupLimiter: semaphore.NewWeighted(maxConcurrentLookups),
	}
	w.latest.write, w.latest.read = w.pipeline.pollWriteDB(ctx), w.pipeline.pollReadDB(ctx, 0)

	var consoles sync.WaitGroup
	for range 50 {
		consoles.Go(func() {
			if _, err := w.ExplainAggregate(ctx, event.Aggregate{Type: "order", ID: "order-1"}); err != nil {
				t.Error(err)
			}
		})
		consoles.Go(func() {
			if _, err := w.ListOldestDeadLetters(ctx, 10, 100); err != nil {
				t.Error(err)
			}
		})
	}
	consoles.Wait()
	if stat := db.Stat(); stat.NewConnsCount() > maxConcurrentLookups || stat.MaxConns() <= maxConcurrentLookups {
		t.Errorf("the lookups opened %d of %d connections", stat.NewConnsCount(), stat.MaxConns())
	}
}
