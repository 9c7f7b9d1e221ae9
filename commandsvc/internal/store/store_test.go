package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"freshet.test/freshet/commandsvc/internal/order"
	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/order/orderproblem"
	"freshet.test/freshet/service/migrate"
	"freshet.test/freshet/service/problem"
	"freshet.test/freshet/sql"
	"freshet.test/freshet/test/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func newStore(t *testing.T) (*Store, *pgxpool.Pool) {
	db := testdb.New(t, orderevent.AggregateType)
	if err := migrate.Apply(t.Context(), db.Config().ConnString(), sql.OrdersWrite); err != nil {
		t.Fatal(err)
	}
	return NewStore(db), db
}

func startStore(t *testing.T, s *Store) {
	var running sync.WaitGroup
	running.Go(func() { s.RunWorkers(t.Context()) })
	t.Cleanup(running.Wait)
}

func newPlaceCommand(id string) order.Command {
	return order.Command{OrderID: id, Event: orderevent.Placed{Currency: "GBP", Lines: []orderevent.Line{{SKU: "a", Quantity: 1}}}}
}

func newStatusCommand(id string, status orderevent.Status) order.Command {
	return order.Command{OrderID: id, Event: orderevent.StatusChanged{Status: status}}
}

// executeAsOneGroup queues commands in order, and then starts the store.
func executeAsOneGroup(t *testing.T, s *Store, commands ...order.Command) (results []chan error) {
	for i, command := range commands {
		results = append(results, make(chan error, 1))
		go func(result chan<- error) {
			_, _, err := s.ExecuteCommand(t.Context(), command, Idempotency{})
			result <- err
		}(results[i])
		for len(s.queue) <= i {
			time.Sleep(time.Millisecond)
		}
	}
	startStore(t, s)
	return results
}

func checkQueryResult(t *testing.T, db *pgxpool.Pool, query, expected string) {
	t.Helper()
	var actual string
	if err := db.QueryRow(t.Context(), "select coalesce(("+query+")::text, '')").Scan(&actual); err != nil || actual != expected {
		t.Errorf("%s: actual %q, %v; expected %q", query, actual, err, expected)
	}
}

func executeSQL(t *testing.T, db *pgxpool.Pool, statements string) {
	t.Helper()
	if _, err := db.Exec(t.Context(), statements); err != nil {
		t.Fatal(err)
	}
}

func isProblemKind(err error, kind problem.Kind) bool {
	p, ok := errors.AsType[*problem.Problem](err)
	return ok && p.Type == kind.Type()
}

func TestGroupCommitsInOneTransactionInArrivalOrder(t *testing.T) {
	s, db := newStore(t)
	results := executeAsOneGroup(t, s, newPlaceCommand("a"), newStatusCommand("a", "paid"), newStatusCommand("a", "delivered"), newPlaceCommand("a"), newStatusCommand("a", "shipped"),
		newPlaceCommand("b"), order.Command{OrderID: "b", Event: orderevent.Deleted{}}, newPlaceCommand("b"))
	for i, rejection := range []problem.Kind{2: orderproblem.Forbidden, 3: orderproblem.IDTaken, 7: orderproblem.IDTaken} {
		if err := <-results[i]; (err == nil) != (rejection == problem.Kind{}) || err != nil && !isProblemKind(err, rejection) {
			t.Errorf("command %d: actual %v, expected %q", i, err, rejection.Name)
		}
	}
	checkQueryResult(t, db, `select count(distinct xmin::text) || ' ' || count(*) from outbox`, "1 5")
	checkQueryResult(t, db, `select string_agg(concat_ws(' ', id, version, status, currency), ', ' order by id) from orders`, "a 3 shipped GBP, b 2 deleted")
	checkQueryResult(t, db, `select string_agg(order_id || ' ' || status, ', ' order by version) from order_history`, "a placed, a paid, a shipped")
	checkQueryResult(t, db, `select count(*) from order_history h join outbox o on (order_id, h.version, at) = (aggregateid, o.version, occurred_at)`, "3")
}

func TestFailedCommandDoesNotFailItsGroup(t *testing.T) {
	s, db := newStore(t)
	executeSQL(t, db, `alter table orders add check (id <> 'o5')`)
	var commands []order.Command
	for i := range 20 {
		commands = append(commands, newPlaceCommand(fmt.Sprint("o", i)))
	}
	for i, result := range executeAsOneGroup(t, s, commands...) {
		if err := <-result; (err != nil) != (i == 5) {
			t.Errorf("command %d: actual %v", i, err)
		}
	}
	checkQueryResult(t, db, `select count(*) || ' ' || max(version) from outbox`, "19 1")
}

func TestLockedOrderDoesNotBlockOtherOrders(t *testing.T) {
	s, db := newStore(t)
	executeSQL(t, db, `insert into orders (id, version, status) values ('locked', 1, 'placed')`)
	lockTx, err := db.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = lockTx.Rollback(context.WithoutCancel(t.Context())) }()
	if _, err := lockTx.Exec(t.Context(), `select from orders for update`); err != nil {
		t.Fatal(err)
	}
	results := executeAsOneGroup(t, s, append(slices.Repeat([]order.Command{newStatusCommand("locked", "paid")}, 300), newPlaceCommand("a"), newPlaceCommand("z"))...)
	if err := errors.Join(<-results[300], <-results[301]); err != nil {
		t.Error(err)
	}
	for _, result := range results[:300] {
		if err := <-result; !isProblemKind(err, orderproblem.Busy) {
			t.Fatalf("actual %v, expected %s", err, orderproblem.Busy.Name)
		}
	}
	if acquireCount := db.Stat().AcquireCount(); acquireCount > 30 {
		t.Errorf("the commands took a connection %d times", acquireCount)
	}
}

func TestConcurrentStoresReturnSameReceiptForKey(t *testing.T) {
	first, db := newStore(t)
	stores := []*Store{first, NewStore(db), NewStore(db)}
	for _, s := range stores {
		startStore(t, s)
	}
	for round := range 40 {
		receipts := make([]Receipt, len(stores))
		var all sync.WaitGroup
		for i, s := range stores {
			all.Go(func() {
				// In odd rounds each generates its own id, as for a request without one.
				command, err := newPlaceCommand(fmt.Sprint(round, "-", i*(round%2))), error(nil)
				if receipts[i], _, err = s.ExecuteCommand(t.Context(), command, Idempotency{Key: fmt.Sprint(round), RequestHash: []byte{1}}); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		if receipts[0] != receipts[1] || receipts[0] != receipts[2] {
			t.Fatalf("one key, and the receipts %v", receipts)
		}
	}
	checkQueryResult(t, db, `select count(*) from outbox`, "40")
}

func TestOnlyExpiredKeysAreDeleted(t *testing.T) {
	s, db := newStore(t)
	executeSQL(t, db, `insert into idempotency_keys (key, request_hash, order_id, created_at) select n::text, '', 'a', now() - interval '24:01' from generate_series(1, 12000) n;
		insert into idempotency_keys (key, request_hash, order_id, created_at) values ('recent', '', 'a', now() - interval '23:59')`)
	startStore(t, s)
	for keyCount := 2; keyCount > 1; time.Sleep(10 * time.Millisecond) {
		if err := db.QueryRow(t.Context(), `select count(*) from idempotency_keys`).Scan(&keyCount); err != nil {
			t.Fatal(err)
		}
	}
	checkQueryResult(t, db, `select key from idempotency_keys`, "recent")
}

func TestFullQueueRejectsImmediately(t *testing.T) {
	s, _ := newStore(t)
	s.queueBytes.TryAcquire(maxQueueBytes)
	if _, _, err := s.ExecuteCommand(t.Context(), newPlaceCommand("a"), Idempotency{}); !isProblemKind(err, problem.Overloaded) {
		t.Errorf("actual %v, expected %s", err, problem.Overloaded.Name)
	}
}
