// Package bisect isolates the items that make a batch fail, so that the others still commit.
package bisect

import (
	"errors"

	"golang.org/x/sync/errgroup"
)

// Strategy is how a batch is divided. The zero value splits at the middle, and runs the halves in order.
type Strategy[T any] struct {
	// Split divides two or more items into two nonempty halves.
	Split func(items []T) (first, second []T)
	// IsConcurrent runs both halves at once. Otherwise an error in the first skips the second.
	IsConcurrent bool
}

// RunAttempts calls attempt with items, and recursively with both halves for as long as attempt returns shouldSplit, which it
// must not do for a single item. RunAttempts returns the errors of the attempts that were not split.
func (s Strategy[T]) RunAttempts(items []T, attempt func(items []T) (shouldSplit bool, err error)) error {
	if shouldSplit, err := attempt(items); !shouldSplit {
		return err
	}
	first, second := items[:len(items)/2], items[len(items)/2:]
	if s.Split != nil {
		first, second = s.Split(items)
	}
	if s.IsConcurrent {
		var firstHalf errgroup.Group
		firstHalf.Go(func() error { return s.RunAttempts(first, attempt) })
		return errors.Join(s.RunAttempts(second, attempt), firstHalf.Wait())
	}
	if err := s.RunAttempts(first, attempt); err != nil {
		return err
	}
	return s.RunAttempts(second, attempt)
}
