package httpapi

import (
	"encoding/base64"
	"strings"
	"time"

	"freshet.test/freshet/queryapi/internal/queries"
	"freshet.test/freshet/service/problem"
)

func formatCursor(p queries.Position) string {
	return base64.RawURLEncoding.EncodeToString([]byte(p.PlacedAt.Format(time.RFC3339Nano) + " " + p.OrderID))
}

func parseCursor(cursor string) (*queries.Position, error) {
	if cursor == "" {
		return nil, nil
	}
	raw, decodeErr := base64.RawURLEncoding.DecodeString(cursor)
	when, id, _ := strings.Cut(string(raw), " ")
	placedAt, timeErr := time.Parse(time.RFC3339, when)
	if decodeErr != nil || timeErr != nil || id == "" || paramRule.Fault(id) != "" {
		return nil, problem.Malformed.At("cursor", "must be the nextCursor of an earlier page")
	}
	return &queries.Position{PlacedAt: placedAt, OrderID: id}, nil
}
