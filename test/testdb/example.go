package testdb

import (
	"context"
	"fmt"
)

// ExampleT replaces *testing.T in examples. It prints a failure, which makes the example's output check fail.
type ExampleT struct{}

// Helper does nothing.
func (ExampleT) Helper() {}

// Cleanup does nothing: [Main] stops the server.
func (ExampleT) Cleanup(func()) {}

// Context returns a context that is never canceled.
func (ExampleT) Context() context.Context { return context.Background() }

// Fatalf prints the message and returns.
func (ExampleT) Fatalf(format string, args ...any) { fmt.Printf(format+"\n", args...) }
