// Package ctxtime has the context-aware sleep that package time lacks.
package ctxtime

import (
	"context"
	"time"
)

// SleepForDuration returns nil after duration, or the cause of ctx's cancellation if that comes first.
func SleepForDuration(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}
