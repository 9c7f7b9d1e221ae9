package writedb

import (
	"regexp"
	"strconv"
	"strings"
	"time"
	"uuid"
)

// IDType is the PostgreSQL type of a [SnapshotQuery]'s id column, or the base type if that is a domain.
type IDType string

// CanonicalizeID returns id as PostgreSQL prints it, or "" if it is no value of t. It needs no database, and so returns
// any id unchanged unless t is an integer type, uuid, date or bpchar.
func (t IDType) CanonicalizeID(id string) string {
	switch t {
	case "smallint":
		return canonicalizeInteger(id, 16)
	case "integer":
		return canonicalizeInteger(id, 32)
	case "bigint":
		return canonicalizeInteger(id, 64)
	case "uuid":
		if parsed, err := uuid.Parse(id); err == nil {
			return parsed.String()
		}
		return ""
	case "date":
		return canonicalizeDate(id)
	case "bpchar":
		return strings.TrimRight(id, " ")
	default:
		return id
	}
}

func canonicalizeInteger(id string, bitSize int) string {
	n, err := strconv.ParseInt(strings.TrimSpace(id), 10, bitSize)
	if err != nil {
		return ""
	}
	return strconv.FormatInt(n, 10)
}

// extendedDatePattern matches how PostgreSQL prints the dates that package time does not parse.
var extendedDatePattern = regexp.MustCompile(`^(-?infinity|\d{4}-\d\d-\d\d BC|[1-9]\d{4,6}-\d\d-\d\d)$`)

// canonicalizeDate treats a spelling that depends on DateStyle as no value.
func canonicalizeDate(id string) string {
	if extendedDatePattern.MatchString(id) {
		return id
	}
	if parsed, err := time.Parse("2006-1-2", strings.TrimSpace(id)); err == nil {
		return parsed.Format(time.DateOnly)
	}
	return ""
}
