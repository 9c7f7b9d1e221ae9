package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"freshet.test/freshet/internal/bisect"
	"freshet.test/freshet/internal/postgres"
)

// lockedOrder is an order that another transaction has locked. err is set before done is closed.
type lockedOrder struct {
	done chan struct{}
	err  error
}

// commitWithBisection completes every request. It bisects a group that the database rejects until the failing command,
// or the commands of the locked order, are isolated.
func (s *Store) commitWithBisection(ctx context.Context, requests []*request, timeout lockTimeout) {
	_ = bisect.Strategy[*request]{Split: splitGroup, IsConcurrent: true}.RunAttempts(requests, func(group []*request) (shouldSplit bool, _ error) {
		groupTimeout := timeout
		if len(group) < len(requests) {
			groupTimeout = splitLockTimeout
		}
		err := s.commitGroup(ctx, group, groupTimeout)
		isSingleOrder := !slices.ContainsFunc(group, func(r *request) bool { return r.command.OrderID != group[0].command.OrderID })
		if isSingleOrder && isWriteConflict(err) {
			err = s.retryLockedOrder(ctx, group)
		}
		if err != nil && !postgres.IsOutage(err) && len(group) > 1 && !errors.Is(err, errOrderBusy) {
			return true, nil
		}
		for _, r := range group {
			r.done <- err
		}
		return false, nil
	})
}

// splitGroup splits group in two. It keeps each order's commands together unless group has only one order.
func splitGroup(group []*request) (first, second []*request) {
	slices.SortStableFunc(group, func(a, b *request) int { return cmp.Compare(a.command.OrderID, b.command.OrderID) })
	middle := len(group) / 2
	for _, splitIndex := range [...]int{
		slices.IndexFunc(group, func(r *request) bool { return r.command.OrderID == group[middle].command.OrderID }),
		slices.IndexFunc(group, func(r *request) bool { return r.command.OrderID > group[middle].command.OrderID }),
	} {
		if splitIndex > 0 {
			return group[:splitIndex], group[splitIndex:]
		}
	}
	return group[:middle], group[middle:]
}

// isWriteConflict includes unique violations: an order or a key that does not exist yet has no row to lock, so only the
// unique index detects a concurrent insert.
func isWriteConflict(err error) bool {
	return postgres.IsContention(err) || postgres.IsUniqueViolation(err)
}

// retryLockedOrder retries the commands of one order. At most one group per order holds a connection while it waits, so
// a hot order cannot exhaust the pool.
func (s *Store) retryLockedOrder(ctx context.Context, group []*request) error {
	id, entry := group[0].command.OrderID, &lockedOrder{done: make(chan struct{})}
	for {
		if _, isLoaded := s.lockedOrders.LoadOrStore(id, entry); !isLoaded {
			break
		}
		if err := s.waitForOrder(ctx, id); err != nil {
			return err
		}
	}
	defer close(entry.done)
	defer s.lockedOrders.Delete(id)

	const maxAttempts, firstRetryDelay = 6, 25 * time.Millisecond // about three seconds in total
	for attempt := range maxAttempts {
		if err := s.commitGroup(ctx, group, defaultLockTimeout); !isWriteConflict(err) {
			return err
		}
		select {
		case <-ctx.Done(): // the next commit then fails immediately
		case <-time.After(firstRetryDelay << attempt):
		}
	}
	entry.err = errOrderBusy
	return entry.err
}

// waitForOrder returns immediately unless the order is known to be locked.
func (s *Store) waitForOrder(ctx context.Context, id string) error {
	found, ok := s.lockedOrders.Load(id)
	if !ok {
		return nil
	}
	select {
	case <-found.(*lockedOrder).done:
		return found.(*lockedOrder).err
	case <-ctx.Done():
		return errOrderBusy
	}
}
