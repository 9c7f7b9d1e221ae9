// Package writecache caches what a process last wrote, so that its next transaction can skip the read and take one round trip.
// That optimistic write must validate each cached value in the database.
package writecache

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
)

// A cache mismatch costs a transaction, and disables the cache for a backoff. If several processes write the same rows, most
// optimistic writes mismatch, so the backoff doubles until none has mismatched for backoffResetInterval.
const (
	minBackoff           = time.Second
	maxBackoff           = time.Minute
	backoffResetInterval = 10 * time.Second
)

// Cache holds at least the latest size values, and at most twice as many.
type Cache[K comparable, V any] struct {
	size            int
	mismatchCounter metric.Int64Counter

	mu                sync.Mutex
	current, previous map[K]V
	backoff           time.Duration
	enabledAt         time.Time
}

// NewCache returns a cache for size values.
func NewCache[K comparable, V any](size int) *Cache[K, V] {
	// The name is valid, and nothing else can fail.
	mismatchCounter, _ := otel.Meter("freshet.test/freshet/internal/writecache").Int64Counter("freshet.wrong_guesses",
		metric.WithUnit("{transaction}"), metric.WithDescription("Transactions that were repeated, because a cached state differed from the stored one."))
	mismatchCounter.Add(context.Background(), 0)
	return &Cache[K, V]{size: size, mismatchCounter: mismatchCounter, current: map[K]V{}, previous: map[K]V{}}
}

// PutValue stores a committed value.
func (c *Cache[K, V]) PutValue(key K, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.current) >= c.size {
		clear(c.previous)
		c.current, c.previous = c.previous, c.current
	}
	c.current[key] = value
}

// GetValue returns the zero value if key is not cached.
func (c *Cache[K, V]) GetValue(key K) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	if value, ok := c.current[key]; ok {
		return value
	}
	return c.previous[key]
}

// RecordMismatch counts a cached value that differed from the database, and disables the cache for the backoff.
func (c *Cache[K, V]) RecordMismatch(ctx context.Context) {
	c.mismatchCounter.Add(ctx, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.enabledAt) > backoffResetInterval {
		c.backoff = 0
	}
	c.backoff = min(max(minBackoff, 2*c.backoff), maxBackoff)
	c.enabledAt = time.Now().Add(c.backoff)
}

// IsEnabled reports whether the backoff has elapsed.
func (c *Cache[K, V]) IsEnabled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !time.Now().Before(c.enabledAt)
}
