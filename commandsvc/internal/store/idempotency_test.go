package store

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"freshet.test/freshet/internal/order/orderproblem"
	"freshet.test/freshet/service"
)

var (
	alice       = service.Caller{Issuer: "https://login.example", Subject: "alice"}
	bob         = service.Caller{Issuer: "https://login.example", Subject: "bob"}
	otherAlice  = service.Caller{Issuer: "https://partner.example", Subject: "alice"}
	withoutOIDC service.Caller
)

// placeWithKey places orderID under the key "k", and returns the receipt's order id, with " replayed" if it was.
func placeWithKey(t *testing.T, s *Store, caller service.Caller, orderID string, requestHash byte) string {
	receipt, replayed, err := s.ExecuteCommand(t.Context(), newPlaceCommand(orderID), Idempotency{Key: "k", Caller: caller, RequestHash: []byte{requestHash}})
	switch {
	case isProblemKind(err, orderproblem.KeyReused):
		return "key reused"
	case err != nil:
		return err.Error()
	case replayed:
		return receipt.OrderID + " replayed"
	default:
		return receipt.OrderID
	}
}

func TestIdempotencyKeysAreScopedToCaller(t *testing.T) {
	type step struct {
		sql         string
		caller      service.Caller
		requestHash byte
		expected    string // step N places the order oN
	}
	for name, steps := range map[string][]step{
		"same request": {
			{caller: alice, expected: "o0"}, {caller: bob, expected: "o1"}, {caller: otherAlice, expected: "o2"},
			{caller: alice, expected: "o0 replayed"}, {caller: bob, expected: "o1 replayed"}, {caller: otherAlice, expected: "o2 replayed"},
		},
		"different requests": {
			{caller: alice, requestHash: 1, expected: "o0"}, {caller: bob, requestHash: 2, expected: "o1"},
			{caller: alice, requestHash: 2, expected: "key reused"}, {caller: bob, requestHash: 1, expected: "key reused"},
		},
		"the first caller's key expires": {
			{caller: alice, expected: "o0"}, {caller: bob, expected: "o1"},
			{sql: `delete from idempotency_keys where order_id = 'o0'`, caller: bob, expected: "o1 replayed"}, {caller: alice, expected: "o3"},
		},
		"a key stored without a caller": {
			{caller: withoutOIDC, expected: "o0"}, {caller: bob, requestHash: 2, expected: "o1"},
			{caller: alice, expected: "o0 replayed"}, {caller: bob, requestHash: 2, expected: "o1 replayed"},
		},
		"a retry at a service that ignores callers": {{caller: alice, expected: "o0"}, {caller: withoutOIDC, expected: "o0 replayed"}},
		"without the migration": {
			{sql: `alter table idempotency_keys drop if exists caller_key`, caller: withoutOIDC, expected: "o0"},
			{caller: withoutOIDC, expected: "o0 replayed"}, {caller: alice, expected: "run `commandsvc migrate`"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, db := newStore(t)
			for index, step := range steps {
				executeSQL(t, db, step.sql)
				s := NewStore(db) // a new store tries the optimistic write first
				startStore(t, s)
				actual := placeWithKey(t, s, step.caller, fmt.Sprint("o", index), step.requestHash)
				if summary, _, _ := strings.Cut(actual, ":"); summary != step.expected {
					t.Errorf("step %d: actual %q, expected %q", index, actual, step.expected)
				}
			}
		})
	}
}

func TestConcurrentCallersWithSameKeyPlaceOneOrderEach(t *testing.T) {
	first, db := newStore(t)
	stores := []*Store{first, NewStore(db)}
	var requests sync.WaitGroup
	for index := range 24 {
		requests.Go(func() {
			caller := []service.Caller{alice, bob, otherAlice}[index%3]
			if actual := placeWithKey(t, stores[index%2], caller, fmt.Sprint("o", index%3, "-", index), 0); !strings.HasPrefix(actual, fmt.Sprint("o", index%3, "-")) {
				t.Errorf("request %d of %v: actual %q", index, caller, actual)
			}
		})
	}
	for _, s := range stores {
		startStore(t, s)
	}
	requests.Wait()
	checkQueryResult(t, db, `select count(*) from orders`, "3")
}
