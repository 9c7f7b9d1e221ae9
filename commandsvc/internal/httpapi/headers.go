package httpapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/json/v2"
	"regexp"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/labstack/echo/v4"

	"freshet.test/freshet/commandsvc/internal/order"
	"freshet.test/freshet/commandsvc/internal/store"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

// versionTag accepts a weak ETag, which a compressing proxy produces, and one whose quotes a shell has removed.
const versionTag = `[ \t]*(W/)?"?[0-9]{1,18}"?[ \t]*`

var (
	keyRule        = api.Text{Max: 255}
	ifMatchPattern = regexp.MustCompile(`^(\*|` + versionTag + `(,` + versionTag + `)*)$`)
	ifMatchSchema  = &huma.Schema{Type: huma.TypeString, Pattern: ifMatchPattern.String()}
)

// IdempotencyHeader is the header that every command accepts.
type IdempotencyHeader struct {
	IdempotencyKey string `header:"Idempotency-Key" doc:"Up to 255 characters. For 24 hours the same request with this key, from the same caller, gets the first response again."`
}

// buildIdempotency hashes command instead of the body, so that a retry may differ in whitespace and field order.
func (h IdempotencyHeader) buildIdempotency(command order.Command) (store.Idempotency, error) {
	if h.IdempotencyKey == "" {
		return store.Idempotency{}, nil
	}
	if violation := keyRule.Fault(h.IdempotencyKey); violation != "" {
		return store.Idempotency{}, problem.Invalid.At("Idempotency-Key", "%s", violation)
	}
	hash := sha256.New()
	err := json.MarshalWrite(hash, []any{command.OrderID, command.IfMatch, command.Event.GetType(), command.Event})
	return store.Idempotency{Key: h.IdempotencyKey, RequestHash: hash.Sum(nil)}, err
}

// TargetOrder identifies the order that a command changes.
type TargetOrder struct {
	IdempotencyHeader
	ID      string `path:"id" doc:"The order's id."`
	IfMatch string `header:"If-Match" doc:"The ETag of the version on which the command may act."`
}

// joinIfMatch joins the If-Match header lines into one list. An empty header becomes an empty tag, which is rejected:
// it is more likely a client bug than a request to overwrite any version.
func joinIfMatch(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		if lines := c.Request().Header.Values("If-Match"); len(lines) > 0 {
			c.Request().Header.Set("If-Match", cmp.Or(strings.Join(lines, ","), `""`))
		}
		return next(c)
	}
}

func (t TargetOrder) parseIfMatch() (versions []int64, err error) {
	if t.IfMatch == "" || t.IfMatch == "*" {
		return nil, nil
	}
	if !ifMatchPattern.MatchString(t.IfMatch) {
		return nil, problem.Malformed.At("If-Match", `must be an order's ETag, such as "3"`)
	}
	for tag := range strings.SplitSeq(t.IfMatch, ",") {
		version, _ := strconv.ParseInt(strings.Trim(tag, "W/\" \t"), 10, 64) // ifMatchPattern guarantees that the digits fit in an int64
		versions = append(versions, version)
	}
	return versions, nil
}
