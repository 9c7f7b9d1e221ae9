package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"
)

// testService is a service on loopback that responds with its caller's subject.
type testService struct {
	*testing.T
	address string
}

func startService(t *testing.T, s Settings, readiness error) testService {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s.MaxConnections = cmp.Or(s.MaxConnections, 100)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := CallerOf(r.Context())
		fmt.Fprint(w, "served ", caller.Subject)
	})
	stopped := make(chan error)
	go func() {
		stopped <- s.serveListener(t.Context(), listener, handler, func(context.Context) error { return readiness })
	}()
	t.Cleanup(func() {
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})
	return testService{t, listener.Addr().String()}
}

// sendRequest sends request, which is a method and a path, with headers, which alternates names and values. It returns
// the status, the body and the headers as one string.
func (s testService) sendRequest(request string, headers ...string) string {
	s.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, _ := http.NewRequestWithContext(s.Context(), method, "http://"+s.address+path, nil)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host, req.Close = req.Header.Get("Host"), true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		s.Fatal(err)
	}
	defer resp.Body.Close()
	var response strings.Builder
	fmt.Fprintln(&response, resp.Status)
	if _, err := io.Copy(&response, resp.Body); errors.Join(err, resp.Header.Write(&response)) != nil {
		s.Fatal(err)
	}
	return response.String()
}

func (s testService) checkResponse(response, status string, phrases ...string) {
	s.Helper()
	for _, phrase := range append(phrases, "") {
		if !strings.HasPrefix(response, status) || !strings.Contains(response, phrase) {
			s.Errorf("expected %s with %q, actual %.600s", status, phrases, response)
			return
		}
	}
}

func TestCrossSiteRequestsAreRejected(t *testing.T) {
	s := startService(t, Settings{CORSOrigins: []string{"https://shop.example"}}, nil)
	newFetchHeaders := func(site, destination, origin string) []string {
		return []string{"Sec-Fetch-Site", site, "Sec-Fetch-Dest", destination, "Origin", origin}
	}
	s.checkResponse(s.sendRequest("POST /", newFetchHeaders("cross-site", "document", "https://other.example")...), "403", "cross-site")
	s.checkResponse(s.sendRequest("POST /", "Origin", "https://other.example"), "403", "cross-site")
	s.checkResponse(s.sendRequest("GET /", newFetchHeaders("cross-site", "script", "")...), "403", "cross-site")
	s.checkResponse(s.sendRequest("GET /", newFetchHeaders("cross-site", "iframe", "")...), "403", "cross-site")
	s.checkResponse(s.sendRequest("GET /metrics", newFetchHeaders("same-site", "empty", "http://127.0.0.1:3000")...), "403", "cross-site")
	s.checkResponse(s.sendRequest("GET /", "Host", "other.example", "Sec-Fetch-Site", "same-origin"), "403", "foreign-host")

	s.checkResponse(s.sendRequest("GET /", newFetchHeaders("cross-site", "document", "")...), "200")
	s.checkResponse(s.sendRequest("POST /", newFetchHeaders("same-origin", "empty", "http://"+s.address)...), "200")
	s.checkResponse(s.sendRequest("POST /", newFetchHeaders("cross-site", "empty", "https://shop.example")...), "200", "Access-Control-Allow-Origin: https://shop.example")
}

func TestConnectionsAboveLimitWait(t *testing.T) {
	s := startService(t, Settings{MaxConnections: 1}, nil)
	sendHealthCheck := func(timeout time.Duration) (net.Conn, error) {
		conn, err := net.Dial("tcp", s.address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
		return conn, waitForResponse(conn, timeout)
	}
	first, err := sendHealthCheck(time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	second, err := sendHealthCheck(200 * time.Millisecond)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the second connection was not kept waiting: %v", err)
	}
	first.Close()
	if err := waitForResponse(second, time.Minute); err != nil {
		t.Error(err)
	}
}

func waitForResponse(conn net.Conn, timeout time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	_, err := conn.Read(make([]byte, 1))
	return err
}

func TestOversizedHeadersAreRejected(t *testing.T) {
	s := startService(t, Settings{}, nil)
	s.checkResponse(s.sendRequest("GET /", "Cookie", strings.Repeat("a", 140<<10)), "431")
}

func TestAllowedHostsApplyWithoutAuthentication(t *testing.T) {
	s := startService(t, Settings{Auth: "none", AllowedHosts: []string{" Commandsvc"}}, nil)
	for _, host := range []string{"other.example:8080", "commandsvc.other.example", "127.0.0.1.other.example"} {
		s.checkResponse(s.sendRequest("POST /", "Host", host, "Origin", "http://"+host), "403", "foreign-host", "FRESHET_ALLOWED_HOSTS")
		s.checkResponse(s.sendRequest("GET /metrics", "Host", host), "403", "foreign-host")
	}
	for _, host := range []string{"localhost:8080", "[::1]:8080", "commandsvc:8080", "COMMANDSVC", "192.0.2.7:8080"} {
		s.checkResponse(s.sendRequest("POST /", "Host", host), "200")
	}

	behindGateway := startService(t, Settings{Auth: "none"}, nil)
	s.checkResponse(behindGateway.sendRequest("POST /", "Host", "shop.example", "Origin", "https://shop.example"), "200")
}
