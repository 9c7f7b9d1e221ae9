package bisect_test

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/internal/bisect"
)

func TestRunIsolatesTheFailingItem(t *testing.T) {
	errInvalid := errors.New("item 3 is invalid")
	for isConcurrent, expected := range map[bool][]int{false: {1, 2}, true: {1, 2, 4, 5}} {
		var mutex sync.Mutex
		var committed []int
		err := bisect.Strategy[int]{IsConcurrent: isConcurrent}.RunAttempts([]int{1, 2, 3, 4, 5}, func(items []int) (bool, error) {
			if slices.Contains(items, 3) {
				return len(items) > 1, errInvalid
			}
			mutex.Lock()
			defer mutex.Unlock()
			committed = append(committed, items...)
			return false, nil
		})
		require.ErrorIs(t, err, errInvalid)
		require.ElementsMatch(t, expected, committed, "IsConcurrent: %v", isConcurrent)
	}
}
