package event

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"strings"
	"time"
)

// Token is a consistency token. It identifies one event, so that a reader can require a read model that includes it.
type Token struct {
	Aggregate
	Stamp
}

// ErrMalformedToken is the error of [ParseToken].
var ErrMalformedToken = errors.New("not a consistency token")

// Tokens never expire, so both formats are parsed. Only format 2 is written.
//
//	format 1: base64url(0x01, stamp, type, NUL, id)
//	format 2: "2." and base64url(type, NUL, id, NUL, stamp, checksum)
//
// The stamp is the version and the Unix microseconds. The checksum is a prefix of the SHA-256 of the bytes before it.
const (
	format1Marker = 1
	// Neither character can start a format 1 token, so a damaged format 2 token does not parse as one.
	format2Prefix  = "2."
	stampBytes     = 8 + 8
	checksumBytes  = 6
	maxTokenLength = 800
	maxYear        = 9999
)

// String returns the token's opaque, URL-safe form.
func (t Token) String() string {
	raw := append(append(make([]byte, 0, 96), t.Type...), 0)
	raw = append(append(raw, t.ID...), 0)
	raw = binary.BigEndian.AppendUint64(raw, uint64(t.Version))
	raw = binary.BigEndian.AppendUint64(raw, uint64(t.OccurredAt.UnixMicro()))
	checksum := sha256.Sum256(raw)
	return format2Prefix + base64.RawURLEncoding.EncodeToString(append(raw, checksum[:checksumBytes]...))
}

// ParseToken reads what [Token.String] wrote. It rejects such a token if it has been truncated or altered.
func ParseToken(text string) (Token, error) {
	if len(text) > maxTokenLength {
		return Token{}, ErrMalformedToken
	}
	encoded, isFormat2 := strings.CutPrefix(text, format2Prefix)
	raw, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	decode := decodeFormat1
	if isFormat2 {
		decode = decodeFormat2
	}
	t := decode(raw)
	// Encoding t again verifies the checksum.
	if err != nil || isFormat2 && t.String() != text || t.Version < 1 || t.OccurredAt.Unix() < 0 || t.OccurredAt.Year() > maxYear ||
		ValidateAggregateType(t.Type) != nil || ValidateAggregateID(t.ID) != nil {
		return Token{}, ErrMalformedToken
	}
	return t, nil
}

// decodeFormat1 returns the zero Token if raw has another layout.
func decodeFormat1(raw []byte) Token {
	if len(raw) < 1+stampBytes || raw[0] != format1Marker {
		return Token{}
	}
	aggregateType, id, _ := strings.Cut(string(raw[1+stampBytes:]), "\x00")
	return Token{Aggregate{aggregateType, id}, decodeStamp(raw[1:])}
}

// decodeFormat2 returns the zero Token if raw has another layout.
func decodeFormat2(raw []byte) Token {
	fields := bytes.SplitN(raw, []byte{0}, 3)
	if len(fields) < 3 || len(fields[2]) != stampBytes+checksumBytes {
		return Token{}
	}
	return Token{Aggregate{string(fields[0]), string(fields[1])}, decodeStamp(fields[2])}
}

func decodeStamp(raw []byte) Stamp {
	return Stamp{
		Version:    int64(binary.BigEndian.Uint64(raw)),
		OccurredAt: time.UnixMicro(int64(binary.BigEndian.Uint64(raw[8:]))).UTC(),
	}
}
