package apply

import "context"

// Limiter bounds how many of a process's projections do one kind of work at once. They share two pools, so work that holds a connection
// for long would starve the others, and work that needs two would deadlock.
type Limiter chan struct{}

// NewLimiter returns a limiter that admits two callers.
func NewLimiter() Limiter { return make(Limiter, 2) }

// RunLimited calls work once fewer than the limit are running.
func (l Limiter) RunLimited(ctx context.Context, work func() error) error {
	select {
	case l <- struct{}{}:
		defer func() { <-l }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}
