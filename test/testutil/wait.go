// Package testutil has the helpers that the test suites share: polling, running commands and building the programs.
// A function that takes a *testing.T may call t.FailNow, so it must be called from the test's goroutine.
package testutil

import (
	"testing"
	"time"
)

// Timeout is the default limit for a condition to become true, or for a request to complete.
const Timeout = 90 * time.Second

const pollInterval = 50 * time.Millisecond

// WaitUntil polls check until it returns nil. After [Timeout], it fails the test with the last error.
func WaitUntil(t *testing.T, check func() error) {
	t.Helper()
	WaitUntilWithTimeout(t, Timeout, check)
}

// WaitUntilWithTimeout is [WaitUntil] with another timeout.
func WaitUntilWithTimeout(t *testing.T, timeout time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(pollInterval)
	}
}

// RunStep runs a subtest that later ones depend on, and ends t if it fails.
func RunStep(t *testing.T, name string, step func(*testing.T)) {
	t.Helper()
	if !t.Run(name, step) {
		t.FailNow()
	}
}
