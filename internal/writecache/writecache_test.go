package writecache_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"freshet.test/freshet/internal/writecache"
)

func TestCacheEvictsOldestValues(t *testing.T) {
	cache := writecache.NewCache[int, string](3)
	for key := range 7 {
		cache.PutValue(key, "first")
	}
	cache.PutValue(4, "second")
	for key, expected := range []string{"", "", "", "first", "second", "first", "first"} {
		if actual := cache.GetValue(key); actual != expected {
			t.Errorf("%d: got %q, expected %q", key, actual, expected)
		}
	}
}

func TestBackoffDoublesOnlyForRepeatedMismatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := writecache.NewCache[int, string](1)
		var backoffs []int
		for _, timeWithoutMismatch := range []time.Duration{0, 0, 0, 0, 0, 0, 0, 0, time.Minute} {
			time.Sleep(timeWithoutMismatch)
			cache.RecordMismatch(t.Context())
			seconds := 0
			for ; !cache.IsEnabled(); seconds++ {
				time.Sleep(time.Second)
			}
			backoffs = append(backoffs, seconds)
		}
		if expected := []int{1, 2, 4, 8, 16, 32, 60, 60, 1}; !slices.Equal(backoffs, expected) {
			t.Errorf("got backoffs of %v s, expected %v", backoffs, expected)
		}
	})
}
