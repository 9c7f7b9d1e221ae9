// Package order is the order state machine. It depends on neither HTTP routes nor SQL.
package order

import (
	"slices"

	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/order/orderproblem"
	"freshet.test/freshet/service/problem"
)

// StatusDeleted exists only in the write model, where it keeps the id reserved.
const StatusDeleted orderevent.Status = "deleted"

// MaxLineChanges bounds an order's history, which every read of the order returns in full.
const MaxLineChanges = 10_000

var nextStatuses = map[orderevent.Status][]orderevent.Status{
	orderevent.StatusPlaced:  {orderevent.StatusPaid, orderevent.StatusCancelled},
	orderevent.StatusPaid:    {orderevent.StatusShipped, orderevent.StatusCancelled},
	orderevent.StatusShipped: {orderevent.StatusDelivered},
}

// State is the part of an order that the rules depend on. Status is empty if the order was never placed.
type State struct {
	Version int64
	Status  orderevent.Status
}

// Command requests one event.
type Command struct {
	OrderID string
	// IfMatch lists the versions on which the command may act. Empty means any.
	IfMatch []int64
	Event   orderevent.Event
}

// ComputeNextState returns the state after c, or the problem with which an order in state s rejects c.
func (c Command) ComputeNextState(s State) (State, *problem.Problem) {
	if _, isPlacement := c.Event.(orderevent.Placed); isPlacement {
		if s.Status != "" {
			return s, orderproblem.IDTaken.At("orderId", "%q is taken", c.OrderID)
		}
		return State{Version: s.Version + 1, Status: orderevent.StatusPlaced}, nil
	}
	if s.Status == "" || s.Status == StatusDeleted {
		return s, orderproblem.NotFound.New("there is no order %q", c.OrderID)
	}
	if len(c.IfMatch) > 0 && !slices.Contains(c.IfMatch, s.Version) {
		return s, orderproblem.VersionChanged.At("If-Match", "does not name the order's version, which is %d", s.Version)
	}

	next := State{Version: s.Version + 1, Status: s.Status}
	switch e := c.Event.(type) {
	case orderevent.LinesChanged:
		if s.Status != orderevent.StatusPlaced {
			return s, orderproblem.LinesFrozen.At("lines", "can change only while the order is placed, and it is %s", s.Status)
		}
		if s.Version > MaxLineChanges {
			return s, orderproblem.LinesFrozen.At("lines", "can change at most %d times", MaxLineChanges)
		}
	case orderevent.StatusChanged:
		if !slices.Contains(nextStatuses[s.Status], e.Status) {
			return s, orderproblem.Forbidden.At("status", "cannot go from %s to %s", s.Status, e.Status)
		}
		next.Status = e.Status
	case orderevent.Deleted:
		next.Status = StatusDeleted
	}
	return next, nil
}
