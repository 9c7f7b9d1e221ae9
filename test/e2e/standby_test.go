package e2e

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

func TestTokenReadsRejectLaggingStandbyBehindLoadBalancer(t *testing.T) {
	skipUnlessChaos(t)
	f := newFixture(t)
	f.waitForConvergence()
	backup := f.createBackup(t, stack.ReadDB)
	require.NoError(t, os.WriteFile(filepath.Join(getDataDir(backup, stack.ReadDB), "standby.signal"), nil, 0o644)) // it receives no WAL
	standby, err := stack.StartStack(t.Context(), stack.Options{Dir: backup, FreePorts: true, Only: []stack.Component{stack.ReadDB}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, standby.StopAllComponents()) })
	servers := [2]string{parseHost(f.ReadDB), parseHost(standby.ReadDB)}
	balancer := startPostgresProxy(t, servers[0])
	queryURL := f.startReplica(t, "queryapi", "FRESHET_READ_DB="+strings.Replace(f.ReadDB, servers[0], balancer.address, 1)+"&pool_max_conn_lifetime=1s").url

	placed := f.placeOrder("a")
	readOrder := func(prefer string) response {
		return sendRequest(http.MethodGet, queryURL+formatOrderPath(placed.OrderID), nil, tokenHeader, placed.Token, "Prefer", prefer)
	}
	require.NoError(t, readOrder(longWait).decodeJSON(new(any)))

	ctx, stopBalancing := context.WithCancel(t.Context())
	var balancing sync.WaitGroup
	balancing.Go(func() {
		for i := 1; ctx.Err() == nil; i++ {
			balancer.upstream.Store(&servers[i%2])
			time.Sleep(20 * time.Microsecond)
		}
		balancer.upstream.Store(&servers[0])
	})
	defer stopBalancing()
	testutil.WaitUntil(t, func() error {
		runConcurrently(t, 200, func(int) error {
			if resp := readOrder("wait=0"); resp.status != http.StatusOK && resp.status != http.StatusServiceUnavailable {
				return errors.New("a token read got " + resp.String())
			}
			return nil
		})
		if resp := sendRequest(http.MethodGet, queryURL+"/readyz", nil); !strings.Contains(string(resp.body), "more than one PostgreSQL server") {
			return errors.New("/readyz got " + resp.String())
		}
		return nil
	})

	stopBalancing()
	balancing.Wait()
	testutil.WaitUntil(t, func() error { return readOrder("wait=1").decodeJSON(new(any)) })
}
