package model

import "errors"

var (
	// ErrDefinition marks the errors that only a change to the projection's code can fix.
	ErrDefinition = errors.New("the projection cannot run as it is defined")
	// ErrDamaged is never caused by an event, so it makes no dead letter. The runner rebuilds the generation.
	ErrDamaged = errors.New("the read tables do not match the projection")
	// ErrDamageSuspected makes the engine call [Tables.CheckIntegrity], and retry if that passes.
	ErrDamageSuspected = errors.New("the read tables may not match the projection")
	// ErrRowMismatch means that captured rows do not fit the mirrors, as when an earlier transaction is missing.
	ErrRowMismatch = errors.New("the captured rows do not match the mirrors")
	// ErrCodeChanged accompanies [ErrDamaged] if a projector with other code may have written the tables.
	ErrCodeChanged = errors.New("a function in Tables may have changed while Version did not")
)

// EventError rejects one of the events passed to [Changes.ApplyEvents], which makes it a dead letter.
type EventError struct {
	Index int
	Err   error
}

func (e *EventError) Error() string { return e.Err.Error() }
