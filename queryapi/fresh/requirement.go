package fresh

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/service/problem"
)

// The limits of a request.
const (
	MaxTokens   = 100
	DefaultWait = 5 * time.Second
	// MaxWait caps the wait that a request can ask for with the Prefer header.
	MaxWait = time.Minute
)

// freshnessRequirement is the freshness that a request requires of its response.
type freshnessRequirement struct {
	tokens       []event.Token
	timeout      time.Duration
	maxStaleness *float64 // seconds
}

// parseRequirement also returns r without its token parameter.
func parseRequirement(r *http.Request) (required freshnessRequirement, _ *http.Request, _ *problem.Problem) {
	queryTokens, r := extractTokens(r)
	for _, source := range [...]struct {
		field string
		lists []string
	}{{TokenHeader, r.Header.Values(TokenHeader)}, {"token", queryTokens}} {
		for _, text := range splitLists(source.lists) {
			token, err := event.ParseToken(text)
			if err != nil {
				return required, r, problem.Malformed.At(source.field, "must hold the tokens that commands returned, separated by commas")
			}
			if required.tokens = append(required.tokens, token); len(required.tokens) > MaxTokens {
				return required, r, problem.Malformed.At(source.field, "must hold at most %d tokens; an object's latest is enough", MaxTokens)
			}
		}
	}

	required.timeout = DefaultWait
	for _, preference := range splitLists(r.Header.Values("Prefer")) {
		preference, _, _ = strings.Cut(preference, ";")
		if name, value, _ := strings.Cut(preference, "="); strings.EqualFold(strings.TrimSpace(name), "wait") {
			seconds, ok := parseSeconds(value)
			if !ok {
				return required, r, problem.Malformed.At("Prefer", "must give wait in seconds, as in wait=5")
			}
			required.timeout = time.Duration(min(seconds, MaxWait.Seconds()) * float64(time.Second))
		}
	}
	if value := r.Header.Get(MaxStalenessHeader); value != "" {
		seconds, ok := parseSeconds(value)
		if !ok {
			return required, r, problem.Malformed.At(MaxStalenessHeader, "must be a number of seconds")
		}
		required.maxStaleness = &seconds
	}
	return required, r, nil
}

// extractTokens returns the values of the query parameter token, and r without it. [url.URL.Query] would drop a
// malformed value, and the request would be served without waiting.
func extractTokens(r *http.Request) (values []string, _ *http.Request) {
	if !strings.Contains(r.URL.RawQuery, "token") {
		return nil, r
	}
	var others []string
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		if name, value, _ := strings.Cut(pair, "="); name != "token" {
			others = append(others, pair)
		} else if unescaped, err := url.QueryUnescape(value); err == nil {
			values = append(values, unescaped)
		} else {
			values = append(values, value)
		}
	}
	r = r.Clone(r.Context())
	r.URL.RawQuery = strings.Join(others, "&")
	return values, r
}

// splitLists splits comma-separated lists.
func splitLists(lists []string) (all []string) {
	for _, list := range lists {
		for item := range strings.SplitSeq(list, ",") {
			if item = strings.TrimSpace(item); item != "" {
				all = append(all, item)
			}
		}
	}
	return all
}

func parseSeconds(text string) (float64, bool) {
	seconds, err := strconv.ParseFloat(strings.Trim(text, `" `), 64)
	return seconds, err == nil && seconds >= 0
}
