package store

import (
	"bytes"
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/trace"

	"freshet.test/freshet/commandsvc/internal/order"
	"freshet.test/freshet/commandsvc/internal/outboxwrite"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/order/orderproblem"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/writedb"
)

// acceptedCommand is a command that produces an event, with the order's state before and after it.
type acceptedCommand struct {
	request       *request
	before, after order.State
}

// groupPlan lists the writes of a group.
type groupPlan struct {
	changes []acceptedCommand
	newKeys []*request
}

// commitGroup executes group in one transaction. The requests' results are valid only if it returns nil.
func (s *Store) commitGroup(ctx context.Context, group []*request, timeout lockTimeout) error {
	if plan, ok := s.planFromCache(group); ok {
		err := postgres.RunWithConnection(ctx, s.pool, func(conn *pgxpool.Conn) error { return s.writePlan(ctx, conn, newTransactionBatch(timeout), plan) })
		if err == nil || postgres.IsOutage(err) || postgres.IsLockTimeout(err) {
			return err
		}
		s.stateCache.RecordMismatch(ctx)
	}
	return postgres.RunWithConnection(ctx, s.pool, func(conn *pgxpool.Conn) error {
		reads := newTransactionBatch(timeout)
		orders := queueLockOrders(reads, group)
		// Read the keys after the orders: a transaction that sees a concurrent command's order must see its key too, or
		// it would reject a retry.
		keys := queueReadKeys(reads, group)
		if err := conn.SendBatch(ctx, reads).Close(); err != nil {
			return err
		}
		return s.writePlan(ctx, conn, &pgx.Batch{}, planGroup(group, orders, keys))
	})
}

// lockTimeout is the statement that keeps a locked order from blocking the rest of its group.
type lockTimeout string

const (
	defaultLockTimeout lockTimeout = "set local lock_timeout = '200ms'"
	// splitLockTimeout is shorter, because each half of a split group waits for the same lock again.
	splitLockTimeout lockTimeout = "set local lock_timeout = '10ms'"
)

func newTransactionBatch(timeout lockTimeout) *pgx.Batch {
	batch := postgres.BeginCommand()
	batch.Queue(string(timeout))
	return batch
}

// planFromCache plans an optimistic write, without reading: it assumes that each order is in its cached state or new,
// and that each key is unused. The writes fail if that is wrong. A rejection has no write that could fail, so ok is
// false if any command is rejected.
func (s *Store) planFromCache(group []*request) (_ groupPlan, ok bool) {
	if !s.stateCache.IsEnabled() {
		return groupPlan{}, false
	}
	orders := make(orderStates, len(group))
	for _, r := range group {
		orders[r.command.OrderID] = s.stateCache.GetValue(r.command.OrderID)
	}
	plan := planGroup(group, orders, usedKeys{})
	return plan, len(plan.changes) == len(group)
}

// planGroup sets each request's result as if the requests ran sequentially.
func planGroup(group []*request, orders orderStates, keys usedKeys) groupPlan {
	plan := groupPlan{changes: make([]acceptedCommand, 0, len(group))}
	for _, r := range group {
		r.result, r.replayed = &commandResult{}, false
		if firstUse, used := keys.findFirstUse(r); used {
			if bytes.Equal(firstUse.requestHash, r.idempotency.RequestHash) {
				r.result, r.replayed = firstUse.result, true
			} else {
				r.result.rejection = orderproblem.KeyReused.At("Idempotency-Key", "was used for a different request")
			}
			continue
		}
		if r.idempotency.Key != "" {
			keys.reserveKey(r)
			plan.newKeys = append(plan.newKeys, r)
		}
		c := acceptedCommand{request: r, before: orders[r.command.OrderID]}
		if c.after, r.result.rejection = r.command.ComputeNextState(c.before); r.result.rejection == nil {
			orders[r.command.OrderID], plan.changes = c.after, append(plan.changes, c)
		}
	}
	for _, c := range plan.changes {
		c.request.laterEventCount = orders[c.request.command.OrderID].Version - c.after.Version
	}
	return plan
}

// writePlan adds the writes of plan and the commit to batch, and sends it. The statements after the append read its
// stamps in the database.
func (s *Store) writePlan(ctx context.Context, conn *pgxpool.Conn, batch *pgx.Batch, plan groupPlan) error {
	rows, err := plan.buildOrderRows()
	if err != nil {
		return err
	}
	keys, err := plan.buildKeyRows()
	if err != nil {
		return err
	}
	events := plan.startAppend(ctx)
	rows.queueUpdates(batch)
	events.QueueAppend(batch)
	// A new order is locked after its version counter. If its id already exists, the lock timeout ends any deadlock.
	rows.queueInserts(batch)
	plan.queueHistory(batch)
	rows.queueDeletions(batch)
	keys.queueInserts(batch)
	tokens, err := events.FinishAppend(postgres.CommitBatch(ctx, conn, batch))
	if err != nil {
		return err
	}
	for i, c := range plan.changes {
		c.request.result.token = tokens[i]
		s.stateCache.PutValue(strings.Clone(c.request.command.OrderID), c.after) // the id may be a substring of a long request line
	}
	return nil
}

func (plan groupPlan) startAppend(ctx context.Context) *outboxwrite.Statement {
	entries, parentSpans := make([]writedb.Entry, len(plan.changes)), make([]trace.Span, len(plan.changes))
	for i, c := range plan.changes {
		command := c.request.command
		entries[i] = writedb.Entry{Aggregate: newOrderAggregate(command.OrderID), Type: string(command.Event.GetType()), SchemaVersion: 1, Data: c.request.data}
		parentSpans[i] = c.request.trace
	}
	return outboxwrite.StartAppend(ctx, entries, parentSpans)
}

func newOrderAggregate(id string) event.Aggregate {
	return event.Aggregate{Type: orderevent.AggregateType, ID: id}
}
