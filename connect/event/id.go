package event

import (
	"errors"
	"uuid"
)

// ID identifies an event. It is a UUID, and a UUIDv7 when the outbox generated it.
type ID uuid.UUID

// String returns the UUID's canonical form.
func (id ID) String() string { return uuid.UUID(id).String() }

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return uuid.UUID(id).MarshalText() }

// UnmarshalText reads any form that [uuid.Parse] accepts. It leaves id unchanged on an error.
func (id *ID) UnmarshalText(text []byte) error {
	parsed, err := uuid.Parse(string(text))
	if err != nil {
		return errors.New("not a UUID")
	}
	*id = ID(parsed)
	return nil
}
