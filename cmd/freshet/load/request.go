package load

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"regexp"

	"freshet.test/freshet/internal/hashuuid"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

// orderRequest is a request body that contains its order id, which makes it idempotent without a time limit.
type orderRequest struct {
	id        string
	isDerived bool // id was derived from the body's content
	body      []byte
	// sourceID scopes the idempotency key of a derived id, so that only the same file's request is replayed.
	sourceID string
}

// occurrenceCounter counts the lines without an id by content hash: two identical lines are two orders.
type occurrenceCounter map[uint64]uint32

// buildRequest derives an id for a line without an orderId. The id depends on neither the line's position nor its
// whitespace. An error is the reason to reject the line.
func (occurrences occurrenceCounter) buildRequest(line Line, batch string) (orderRequest, error) {
	if line.TooLong {
		return orderRequest{}, problem.TooLarge.At("body", "is longer than %d bytes", maxLineBytes)
	}
	var members map[string]jsontext.Value
	if err := api.Decode(line.Text, &members); err != nil {
		return orderRequest{}, err
	}
	if members == nil {
		return orderRequest{}, problem.Invalid.At("body", "must be an object")
	}
	timeChanged := normalizePlacedAt(members)
	if orderID, ok := members["orderId"]; ok && orderID.Kind() != 'n' {
		r := orderRequest{body: line.Text}
		var err error
		if json.Unmarshal(orderID, &r.id) != nil {
			return orderRequest{}, problem.Invalid.At("orderId", "must be a string")
		}
		if timeChanged {
			r.body, err = json.Marshal(members)
		}
		return r, err
	}

	delete(members, "orderId")
	content, err := json.Marshal(members, json.Deterministic(true), jsontext.ReorderRawObjects(true))
	if err != nil {
		return orderRequest{}, err
	}
	hash := sha256.Sum256(append(content, batch...))
	hashPrefix := binary.BigEndian.Uint64(hash[:])
	occurrences[hashPrefix]++
	id := hashuuid.NewV8(binary.BigEndian.AppendUint32(hash[:], occurrences[hashPrefix])).String()
	members["orderId"] = fmt.Appendf(nil, "%q", id)
	body, err := json.Marshal(members)
	return orderRequest{id: id, isDerived: true, body: body}, err
}

// timeRewrites convert the ISO 8601 and SQL formats of a time to RFC 3339. They match no time that is RFC 3339
// already, whose bytes are part of stored ids.
var timeRewrites = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	{regexp.MustCompile(`^("\d{4}-\d\d-\d\d) (\d)`), `${1}T$2`},
	{regexp.MustCompile(`(T[\d:.]+[+-]\d\d)(\d\d")$`), `$1:$2`},
	{regexp.MustCompile(`(T[\d:.]+[+-]\d\d)"$`), `$1:00"`},
}

func normalizePlacedAt(members map[string]jsontext.Value) (changed bool) {
	for _, rewrite := range timeRewrites {
		if placedAt := members["placedAt"]; rewrite.pattern.Match(placedAt) {
			members["placedAt"], changed = rewrite.pattern.ReplaceAll(placedAt, []byte(rewrite.replacement)), true
		}
	}
	return changed
}
