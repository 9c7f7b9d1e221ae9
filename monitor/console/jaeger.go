package console

import (
	"errors"
	"net/url"
	"strings"
)

// Jaeger is the base URL of Jaeger's UI, as a browser reaches it. It may be empty.
type Jaeger string

// Validate rejects a URL that would make links relative or expose a password in the page.
func (j Jaeger) Validate() error {
	u, err := url.Parse(string(j))
	if j != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.ContainsAny(string(j), "?#")) {
		return errors.New("FRESHET_JAEGER_URL must be an http or https URL without a user or a query, such as https://jaeger.example")
	}
	return nil
}

// BuildTraceURL returns "" if j is empty or traceID is nil.
func (j Jaeger) BuildTraceURL(traceID *string) string {
	if j == "" || traceID == nil {
		return ""
	}
	return strings.TrimSuffix(string(j), "/") + "/trace/" + *traceID
}
