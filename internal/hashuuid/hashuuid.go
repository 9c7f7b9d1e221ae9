// Package hashuuid derives name-based UUIDs (RFC 9562) in the nil namespace, which the standard uuid package lacks.
// They are stored as order ids and dead letter identities, so their bytes must never change.
package hashuuid

import (
	"crypto/sha1"
	"crypto/sha256"
	"hash"
	"uuid"
)

// NewV5 returns the version 5 UUID of name, which uses SHA-1.
func NewV5(name []byte) uuid.UUID { return deriveUUID(sha1.New(), 5, name) }

// NewV8 returns a version 8 UUID of name, which uses SHA-256.
func NewV8(name []byte) uuid.UUID { return deriveUUID(sha256.New(), 8, name) }

func deriveUUID(digest hash.Hash, version byte, name []byte) uuid.UUID {
	namespace := uuid.Nil()
	digest.Write(namespace[:])
	digest.Write(name)
	id := uuid.UUID(digest.Sum(nil))
	id[6] = id[6]&0x0f | version<<4
	id[8] = id[8]&0x3f | 0x80 // the RFC 9562 variant
	return id
}
