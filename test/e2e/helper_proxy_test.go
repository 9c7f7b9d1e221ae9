package e2e

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

// getServerAddress returns the host:port on which server listens.
func (p *pipeline) getServerAddress(server stack.Component) string {
	if server == stack.Kafka {
		return p.Kafka
	}
	return parseHost(p.getPool(server).Config().ConnString())
}

func parseHost(serverURL string) string {
	parsed, _ := url.Parse(serverURL) // the stack generates only valid URLs
	return parsed.Host
}

// routeThroughProxy redeploys clients so that they connect to the database server at the address proxy.
func (p *pipeline) routeThroughProxy(t *testing.T, server stack.Component, proxy string, clients ...stack.Component) (undo func()) {
	t.Helper()
	reroutesConnector := clients[0] == stack.Connect
	if reroutesConnector {
		_, port, _ := net.SplitHostPort(proxy)
		p.mustRunCLI(t, "connector", "apply", "--set", "database.port="+port)
		clients = clients[1:]
	}
	undoDeploy := p.redeployComponents(t, func(command, env []string) ([]string, []string) {
		for i := range env {
			env[i] = strings.Replace(env[i], "@"+p.getServerAddress(server)+"/", "@"+proxy+"/", 1)
		}
		return command, env
	}, clients...)
	return func() {
		if reroutesConnector {
			p.mustRunCLI(t, "connector", "apply", "--unset", "database.port")
		}
		undoDeploy()
	}
}

// faultProxy is a TCP proxy that injects network faults.
type faultProxy struct{ *toxiproxy.Proxy }

func (p *pipeline) startFaultProxy(t *testing.T, server stack.Component) faultProxy {
	t.Helper()
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), string(server), "127.0.0.1:0", p.getServerAddress(server))
	require.NoError(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return faultProxy{proxy}
}

// cutConnections closes open connections and refuses new ones until the test ends.
func (p faultProxy) cutConnections(t *testing.T) {
	p.Stop()
	t.Cleanup(func() { testutil.WaitUntil(t, p.Start) })
}

// dropResponses discards the server's responses until the test ends, and then closes the connections.
func (p faultProxy) dropResponses(t *testing.T) {
	_, err := p.Toxics.AddToxicJson(strings.NewReader(`{"name": "silence", "type": "timeout", "stream": "downstream"}`))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Toxics.RemoveToxic(context.Background(), "silence")) })
}

// postgresProxy is a TCP proxy that can intercept one PostgreSQL transaction and change its upstream address.
type postgresProxy struct {
	address string
	// upstream is the address for new connections. Open connections are unaffected by a change.
	upstream atomic.Pointer[string]
	// interception is set to nil once it has been triggered.
	interception atomic.Pointer[interception]
}

// interception applies to the next request that contains text. It delays the request until resumed is closed or, if
// resumed is nil, drops the response to the transaction's commit.
type interception struct {
	text    []byte
	resumed chan struct{}
}

func (proxy *postgresProxy) dropCommitResponse(text string) {
	proxy.interception.Store(&interception{text: []byte(text)})
}

func (proxy *postgresProxy) delayRequest(t *testing.T, text string) (resume func()) {
	resumed := make(chan struct{})
	proxy.interception.Store(&interception{[]byte(text), resumed})
	resume = sync.OnceFunc(func() { close(resumed) })
	t.Cleanup(resume)
	return resume
}

func (proxy *postgresProxy) waitForInterception(t *testing.T) {
	t.Helper()
	testutil.WaitUntil(t, func() error {
		if proxy.interception.Load() != nil {
			return errors.New("the proxy has not intercepted a transaction")
		}
		return nil
	})
}

func startPostgresProxy(t *testing.T, server string) *postgresProxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	proxy := &postgresProxy{address: listener.Addr().String()}
	proxy.upstream.Store(&server)
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go proxy.serveConnection(client)
		}
	}()
	return proxy
}

func (proxy *postgresProxy) serveConnection(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", *proxy.upstream.Load())
	if err != nil {
		return
	}
	var matched atomic.Pointer[interception]
	go forwardBytes(client, server, func(request []byte) bool {
		switch armed := proxy.interception.Load(); {
		case armed == nil || !bytes.Contains(request, armed.text):
		case armed.resumed == nil:
			matched.Store(armed)
		case proxy.interception.CompareAndSwap(armed, nil):
			<-armed.resumed
		}
		return true
	})
	forwardBytes(server, client, func(reply []byte) bool {
		armed := matched.Load()
		return armed == nil || !bytes.Contains(reply, []byte("COMMIT\x00")) || !proxy.interception.CompareAndSwap(armed, nil)
	})
}

func forwardBytes(from, to net.Conn, shouldForward func([]byte) bool) {
	defer from.Close()
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil || !shouldForward(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
