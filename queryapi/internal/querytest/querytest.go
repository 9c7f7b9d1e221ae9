// Package querytest runs a query API on loopback, for tests.
package querytest

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/queryapi/querymain"
	"freshet.test/freshet/service"
	"freshet.test/freshet/test/testissuer"
)

// Timeout bounds each request and each wait.
const Timeout = time.Minute

// Client calls a query API.
type Client struct {
	t       *testing.T
	url     string
	issuer  *testissuer.Issuer
	headers []string
}

// StartServer serves s until the test ends. issuer is nil for a server without sign-in.
func StartServer(t *testing.T, readDB string, issuer *testissuer.Issuer, s querymain.Service) Client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	settings := service.Settings{Listen: listener.Addr().String(), MaxConnections: 1000}
	require.NoError(t, listener.Close())
	if issuer != nil {
		settings.OIDCIssuer, settings.OIDCAudience = issuer.URL, testissuer.Audience
	}
	stopped := make(chan error, 1)
	go func() { stopped <- querymain.Serve(t.Context(), settings, service.Database(readDB), s) }()
	t.Cleanup(func() { require.NoError(t, <-stopped) })
	c := Client{t: t, url: "http://" + settings.Listen, issuer: issuer}
	require.Eventually(t, func() bool {
		response, err := c.SendRequest("/readyz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}, Timeout, 5*time.Millisecond)
	return c
}

// AddHeader returns a client that also sends this header.
func (c Client) AddHeader(name, value string) Client {
	c.headers = append([]string{name, value}, c.headers...)
	return c
}

// SignIn returns a client that sends a bearer token with claims.
func (c Client) SignIn(claims testissuer.Claims) Client {
	return c.AddHeader("Authorization", "Bearer "+c.issuer.IssueToken(claims))
}

// SendRequest sends a GET request for target, which is a path with a query string.
func (c Client) SendRequest(target string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodGet, c.url+target, nil)
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(c.headers); i += 2 {
		request.Header.Set(c.headers[i], c.headers[i+1])
	}
	return (&http.Client{Timeout: Timeout}).Do(request)
}

// ReadResponse requires that the response to target has status.
func (c Client) ReadResponse(target string, status int) (string, http.Header) {
	c.t.Helper()
	response, err := c.SendRequest(target)
	require.NoError(c.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	require.Equal(c.t, status, response.StatusCode, "%s: %.2000s", target, body)
	return string(body), response.Header
}

// ReadBody is [Client.ReadResponse] without the header.
func (c Client) ReadBody(target string, status int) string {
	c.t.Helper()
	body, _ := c.ReadResponse(target, status)
	return body
}

// OpenStream returns a function that reads the data of the next server-sent event, or "" once the server has ended the stream.
func (c Client) OpenStream(target string) (readEvent func() string) {
	c.t.Helper()
	response, err := c.SendRequest(target) //nolint:bodyclose // the test's context closes it
	require.NoError(c.t, err)
	require.Equal(c.t, http.StatusOK, response.StatusCode, target)
	lines := bufio.NewScanner(response.Body)
	return func() string {
		for lines.Scan() {
			if data, isData := strings.CutPrefix(lines.Text(), "data: "); isData {
				return data
			}
		}
		require.NoError(c.t, lines.Err())
		return ""
	}
}
