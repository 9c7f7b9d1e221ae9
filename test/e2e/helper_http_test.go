package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/service/problem"
	"freshet.test/freshet/test/testutil"
)

var httpClient = &http.Client{Timeout: testutil.Timeout, Transport: &http.Transport{MaxIdleConnsPerHost: 100}}

// response is an HTTP response. After a transport error, status is 0 and body is the error message.
type response struct {
	status int
	header http.Header
	body   []byte
}

func (resp response) String() string { return fmt.Sprintf("%d %.500s", resp.status, resp.body) }

// sendRequest sends a string body verbatim and any other body as JSON. headers alternates names and values.
func sendRequest(method, url string, body any, headers ...string) response {
	var content []byte
	if text, ok := body.(string); ok {
		content = []byte(text)
	} else if body != nil {
		content, _ = json.Marshal(body)
	}
	request, err := http.NewRequest(method, url, bytes.NewReader(content))
	if err != nil {
		return response{body: []byte(err.Error())}
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	resp, err := httpClient.Do(request)
	if err != nil {
		return response{body: []byte(err.Error())}
	}
	defer resp.Body.Close()
	if content, err = io.ReadAll(resp.Body); err != nil {
		return response{body: []byte(err.Error())}
	}
	return response{resp.StatusCode, resp.Header, content}
}

// decodeJSON decodes the body into target. A non-2xx status or an unknown member is an error.
func (resp response) decodeJSON(target any) error {
	if resp.status/100 != 2 {
		return fmt.Errorf("got %v", resp)
	}
	decoder := json.NewDecoder(bytes.NewReader(resp.body))
	decoder.DisallowUnknownFields()
	return decoder.Decode(target)
}

func (p *pipeline) sendQuery(path string, headers ...string) response {
	return sendRequest(http.MethodGet, p.QueryURL+path, nil, headers...)
}

func (p *pipeline) postCommand(path string, body any, headers ...string) response {
	return sendRequest(http.MethodPost, p.CommandURL+path, body, headers...)
}

type receipt struct {
	OrderID string
	Version int64
	Token   string
}

func (resp response) requireReceipt(t *testing.T) (r receipt) {
	t.Helper()
	require.NoError(t, resp.decodeJSON(&r))
	return r
}

// expectProblem checks that the response is a problem document with status, problemType and field.
func (resp response) expectProblem(t *testing.T, status int, problemType, field string) {
	t.Helper()
	var p problem.Problem
	_ = json.Unmarshal(resp.body, &p)
	if resp.status != status || p.Status != status || resp.header.Get("Content-Type") != problem.MediaType ||
		p.Type != "urn:freshet:problem:"+problemType || p.Field != field || !strings.Contains(p.Detail, field) {
		t.Errorf("got %v\nexpected %d, %s, about %q", resp, status, problemType, field)
	}
}

const (
	tokenHeader = "Consistency-Token"
	longWait    = "wait=60"
)

// getFreshAsOf returns the Fresh-As-Of header, or the zero time if it is absent.
func (resp response) getFreshAsOf() time.Time {
	asOf, _ := time.Parse(time.RFC3339Nano, resp.header.Get("Fresh-As-Of"))
	return asOf
}

// isFreshAfter requires that the client and the read database use the same clock.
func (resp response) isFreshAfter(commitTime time.Time) bool {
	return resp.getFreshAsOf().After(commitTime)
}

// waitUntilFreshAfter polls path until Fresh-As-Of is later than commitTime, and returns that response.
func (p *pipeline) waitUntilFreshAfter(t *testing.T, path string, commitTime time.Time) (resp response) {
	t.Helper()
	testutil.WaitUntil(t, func() error {
		if resp = p.sendQuery(path); !resp.getFreshAsOf().After(commitTime) {
			return fmt.Errorf("%s has Fresh-As-Of %v, expected a time after %v", path, resp.getFreshAsOf(), commitTime)
		}
		return nil
	})
	return resp
}
