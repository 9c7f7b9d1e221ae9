package queries

import (
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/jackc/pgx/v5/pgtype"
)

// Total holds the digits of a sum, which can exceed 64 bits.
type Total string

// MarshalJSON writes a number.
func (t Total) MarshalJSON() ([]byte, error) { return []byte(t), nil }

// Schema documents a number.
func (Total) Schema(huma.Registry) *huma.Schema { return &huma.Schema{Type: huma.TypeInteger} }

// Stored is a T that the read model holds as JSON, and that is passed on without being decoded.
type Stored[T any] string

// MarshalJSON returns s unchanged.
func (s Stored[T]) MarshalJSON() ([]byte, error) { return []byte(s), nil }

// Schema documents a T.
func (Stored[T]) Schema(registry huma.Registry) *huma.Schema {
	return registry.Schema(reflect.TypeFor[T](), true, "")
}

// Instant is a time in UTC, regardless of the time zones of the process and the database.
type Instant struct{ time.Time }

// ScanTimestamptz implements [pgtype.TimestamptzScanner].
func (i *Instant) ScanTimestamptz(value pgtype.Timestamptz) error {
	i.Time = value.Time.UTC()
	return nil
}

// Schema documents an RFC 3339 time.
func (Instant) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeString, Format: "date-time"}
}
