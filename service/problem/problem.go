package problem

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
)

// MediaType is the content type of a [Problem].
const MediaType = "application/problem+json"

// Kind is one cause of failure.
type Kind struct {
	Status int
	// Name is the suffix of the problem's type, urn:freshet:problem:NAME.
	Name  string
	Title string
}

// The kinds that all APIs share.
var (
	Malformed   = Kind{http.StatusBadRequest, "malformed-request", "The request cannot be read"}
	NoRoute     = Kind{http.StatusNotFound, "no-route", "There is no such path"}
	WrongMethod = Kind{http.StatusMethodNotAllowed, "wrong-method", "The path does not take this method"}
	Timeout     = Kind{http.StatusRequestTimeout, "request-timeout", "The request arrived too slowly"}
	TooLarge    = Kind{http.StatusRequestEntityTooLarge, "too-large", "The request is too large"}
	Invalid     = Kind{http.StatusUnprocessableEntity, "invalid-value", "A value is not acceptable"}
	Unknown     = Kind{http.StatusUnprocessableEntity, "unknown-field", "The request has an unknown field"}
	Internal    = Kind{http.StatusInternalServerError, "internal", "The service failed"}
	Overloaded  = Kind{http.StatusServiceUnavailable, "overloaded", "Too many requests are waiting"}
	Unavailable = Kind{http.StatusServiceUnavailable, "unavailable", "The service cannot answer now"}
)

// Type is the URI that identifies k.
func (k Kind) Type() string { return "urn:freshet:problem:" + k.Name }

// New returns a problem of this kind with a formatted detail.
func (k Kind) New(format string, args ...any) *Problem {
	return &Problem{Type: k.Type(), Title: k.Title, Status: k.Status, Detail: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// At returns a problem about one field, parameter or header. The detail is the field's name and then the message.
func (k Kind) At(field, format string, args ...any) *Problem {
	p := k.New("%s %s", field, fmt.Sprintf(format, args...))
	p.Field = strings.ToValidUTF8(field, "\uFFFD")
	return p
}

// Problem is an error and the body of its HTTP response.
type Problem struct { //nolint:errname // RFC 9457's name
	Type   string `json:"type" format:"uri" doc:"Identifies the cause."`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Field  string `json:"field,omitempty" doc:"The field, parameter or header at fault, such as lines[2].quantity."`
	// Header holds additional response headers.
	Header http.Header `json:"-"`
}

func (p *Problem) Error() string { return p.Detail }

// GetStatus returns the HTTP status.
func (p *Problem) GetStatus() int { return p.Status }

// ContentType returns [MediaType], regardless of the Accept header.
func (p *Problem) ContentType(string) string { return MediaType }

// GetHeaders returns the response headers for p.
func (p *Problem) GetHeaders() http.Header {
	if p.Status == http.StatusServiceUnavailable {
		header := http.Header{"Retry-After": {"1"}}
		maps.Copy(header, p.Header)
		return header
	}
	return p.Header
}

// ServeHTTP writes p as the response.
func (p *Problem) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	maps.Copy(w.Header(), p.GetHeaders())
	w.Header().Set("Content-Type", MediaType)
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // fails only if the client has disconnected
}
