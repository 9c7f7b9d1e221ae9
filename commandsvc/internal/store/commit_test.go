package store

import (
	"strings"
	"testing"
	"time"

	"freshet.test/freshet/commandsvc/internal/order"
	"freshet.test/freshet/commandsvc/outbox"
	"freshet.test/freshet/internal/order/orderproblem"
	"freshet.test/freshet/service/problem"
	"freshet.test/freshet/test/testdb"
)

func executeAndCheck(t *testing.T, s *Store, command order.Command, key string, rejection problem.Kind) (_ Receipt, replayed bool) {
	t.Helper()
	receipt, replayed, err := s.ExecuteCommand(t.Context(), command, Idempotency{Key: key, RequestHash: []byte{1}})
	if (err == nil) != (rejection == problem.Kind{}) || err != nil && !isProblemKind(err, rejection) {
		t.Fatalf("%+v: actual %v, expected %q", command, err, rejection.Name)
	}
	return receipt, replayed
}

var noRejection problem.Kind

func TestNewOrCachedOrderTakesOneRoundTrip(t *testing.T) {
	_, db := newStore(t)
	pool, counts := testdb.NewCountingPool(t, db, 2)
	s := NewStore(pool)
	startStore(t, s)
	executeAndCheck(t, s, newPlaceCommand("a"), "first", noRejection)
	executeAndCheck(t, s, newStatusCommand("a", "paid"), "second", noRejection)
	if roundTrips := counts.Batches.Load(); roundTrips != 2 {
		t.Errorf("two commands took %d round trips", roundTrips)
	}
}

func TestStaleCacheDoesNotChangeResult(t *testing.T) {
	for name, c := range map[string]struct {
		externalSQL string
		command     order.Command
		rejection   problem.Kind
	}{
		"cancelled elsewhere":        {`update orders set version = 2, status = 'cancelled'`, newStatusCommand("a", "paid"), orderproblem.Forbidden},
		"paid elsewhere":             {`update orders set version = 2, status = 'paid'`, newStatusCommand("a", "shipped"), noRejection},
		"changed elsewhere":          {`update freshet.aggregate_versions set version = 2`, order.Command{OrderID: "a", IfMatch: []int64{1}, Event: newStatusCommand("a", "paid").Event}, orderproblem.VersionChanged},
		"same version, other status": {`update orders set status = 'cancelled'`, newStatusCommand("a", "paid"), orderproblem.Forbidden},
		"lost in a restore":          {`delete from orders`, newStatusCommand("a", "paid"), orderproblem.NotFound},
		"id is available again":      {`delete from orders`, newPlaceCommand("a"), noRejection},
		"an id was taken elsewhere":  {`insert into orders values ('b', 0, 'placed')`, newPlaceCommand("b"), orderproblem.IDTaken},
	} {
		t.Run(name, func(t *testing.T) {
			s, db := newStore(t)
			startStore(t, s)
			executeAndCheck(t, s, newPlaceCommand("a"), "", noRejection)
			executeSQL(t, db, c.externalSQL)
			executeAndCheck(t, s, c.command, "", c.rejection)
			checkQueryResult(t, db, `select count(*) from outbox`, map[bool]string{true: "2", false: "1"}[c.rejection == noRejection])
		})
	}
}

func TestKeyReplaysReceiptOrRejection(t *testing.T) {
	s, db := newStore(t)
	startStore(t, s)
	executeAndCheck(t, s, newStatusCommand("a", "paid"), "early", orderproblem.NotFound)
	first, _ := executeAndCheck(t, s, newPlaceCommand("a"), "placing", noRejection)
	if _, replayed := executeAndCheck(t, s, newStatusCommand("a", "paid"), "early", orderproblem.NotFound); !replayed {
		t.Error("the rejection was not replayed")
	}
	executeAndCheck(t, s, newStatusCommand("a", "paid"), "", noRejection)
	if again, replayed := executeAndCheck(t, s, newPlaceCommand("a"), "placing", noRejection); again != first || !replayed {
		t.Errorf("actual %v, %v; expected %v again", again, replayed, first)
	}
	checkQueryResult(t, db, `select count(*) from outbox`, "2")
}

func TestReceiptVersionMatchesAfterExternalAppend(t *testing.T) {
	s, db := newStore(t)
	startStore(t, s)
	executeAndCheck(t, s, newPlaceCommand("a"), "", noRejection)
	executeSQL(t, db, `update freshet.aggregate_versions set version = 2`)
	paid, _ := executeAndCheck(t, s, newStatusCommand("a", "paid"), "", noRejection)
	ship := newStatusCommand("a", "shipped")
	ship.IfMatch = []int64{paid.Version}
	executeAndCheck(t, s, ship, "", noRejection)
	checkQueryResult(t, db, `select version from orders`, "4")
}

func TestIfMatchDetectsEventCommittedDuringLockWait(t *testing.T) {
	s, db := newStore(t)
	startStore(t, s)
	executeAndCheck(t, s, newPlaceCommand("a"), "", noRejection)
	other, err := db.Begin(t.Context())
	if err == nil {
		_, err = outbox.Append(t.Context(), other, outbox.Event{Aggregate: newOrderAggregate("a"), Type: "Noted"})
	}
	if err != nil {
		t.Fatal(err)
	}
	time.AfterFunc(100*time.Millisecond, func() { _ = other.Commit(t.Context()) })
	pay := newStatusCommand("a", "paid")
	pay.IfMatch = []int64{1}
	executeAndCheck(t, s, pay, "", orderproblem.VersionChanged)
	pay.IfMatch = []int64{2}
	executeAndCheck(t, s, pay, "", noRejection)
	checkQueryResult(t, db, `select version from orders`, "3")
}

func TestMissingOutboxErrorNamesFix(t *testing.T) {
	s, db := newStore(t)
	startStore(t, s)
	executeSQL(t, db, `drop table outbox`)
	if _, _, err := s.ExecuteCommand(t.Context(), newPlaceCommand("a"), Idempotency{}); err == nil || !strings.Contains(err.Error(), "run freshet migrate") {
		t.Errorf("actual %v, expected the fix", err)
	}
}
