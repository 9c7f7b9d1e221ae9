package upgrade

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

const secondProjector = stack.Projector + "-2"

// TestReleasedStackDirectoryOpens also upgrades Kafka and Debezium, since each "freshet up" runs its own versions.
func TestReleasedStackDirectoryOpens(t *testing.T) {
	f := createFixture(startReleasedStack(t))

	// One event stays in Kafka unread, and two do not leave the write database.
	f.runCommand(f.release, "freshet stack stop projector; freshet stack stop projector-2")
	f.receipts = append(f.receipts, f.placeOrder("published"))
	commitLSN := f.runSQL(f.WriteDB, `select pg_current_wal_lsn()::text`)[0]
	testutil.WaitUntil(f.t, func() error {
		if len(f.runSQL(f.WriteDB, `select slot_name::text from pg_replication_slots where confirmed_flush_lsn >= $1::pg_lsn`, commitLSN)) == 0 {
			return fmt.Errorf("the connector has not confirmed LSN %s", commitLSN)
		}
		return nil
	})
	f.runCommand(f.release, "freshet connector pause; freshet stack stop connect")
	pending := []receipt{f.placeOrder("unpublished"), f.changeStatus("published", "paid")}
	if rowIDs := f.runSQL(f.WriteDB, `select id::text from outbox where aggregateid like '%published'`); len(rowIDs) != 3 {
		t.Fatalf("expected 3 pending outbox rows, got %q", rowIDs)
	}
	f.runCommand(f.release, "freshet down")

	f.startStack(f.checkout)
	for _, r := range pending {
		require.NoError(t, f.readWithToken(r))
	}
	f.checkPreservedData()
	f.checkSQLProjection()
}

// TestRollingUpgrade follows the section "Upgrades" of docs/deployment.md, on the release's Kafka and Debezium.
func TestRollingUpgrade(t *testing.T) {
	f := createFixture(startReleasedStack(t))

	stopTraffic := f.startTraffic()
	f.runCommand(f.checkout, "commandsvc migrate", "FRESHET_WRITE_DB="+f.WriteDB)
	f.runCommand(f.checkout, "freshet migrate")
	stopTraffic()

	services := []stack.Component{stack.Queryapi, stack.Commandsvc, stack.Projector, stack.Monitor, secondProjector}
	for _, service := range services {
		f.restartService(service, f.release)
	}
	f.checkIdempotentReplay()
	f.checkEventFlow("migrated")
	for _, service := range services {
		f.restartService(service, f.checkout)
		f.checkEventFlow("upgraded-" + string(service))
	}
	f.checkPreservedData()
	f.checkSQLProjection()
}

// startTraffic places orders and reads each with its token. stop fails the test if any request has failed. It waits for
// one more order, so that the last one follows whatever the caller did meanwhile.
func (f *fixture) startTraffic() (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var group errgroup.Group
	group.Go(func() error {
		for index, isLast := 0, false; !isLast; index++ {
			isLast = ctx.Err() != nil
			o := newOrder(fmt.Sprint("traffic-", index), index)
			var r receipt
			if _, err := (request{http.MethodPost, f.CommandURL + "/v1/orders", o, o.OrderID, http.StatusCreated}).sendAndDecode(&r); err != nil {
				return err
			}
			f.recordEvent(o, "OrderPlaced", "placed")
			if err := f.readWithToken(r); err != nil {
				return err
			}
			time.Sleep(10 * time.Millisecond)
		}
		return nil
	})
	return func() {
		f.t.Helper()
		cancel()
		require.NoError(f.t, group.Wait())
	}
}

// restartService runs service from programs, with the arguments and the environment that the release gave it.
func (f *fixture) restartService(service stack.Component, programs installation) {
	f.t.Helper()
	_, err := f.OverrideCommand(service, func(command, env []string) ([]string, []string) {
		return slices.Replace(command, 0, 1, filepath.Join(programs.binDir, filepath.Base(command[0]))), env
	})
	require.NoError(f.t, err)
	require.NoError(f.t, f.StopComponent(service))
	require.NoError(f.t, f.StartComponent(f.t.Context(), service))
}

// checkEventFlow checks that new orders become visible, and that the audit then prunes their outbox rows. There are
// several, so that each projector is likely to get one.
func (f *fixture) checkEventFlow(idPrefix string) {
	f.t.Helper()
	for index := range 8 {
		r := f.placeOrder(fmt.Sprint(idPrefix, "-", index))
		require.NoError(f.t, f.readWithToken(r))
		f.receipts = append(f.receipts, r)
	}
	testutil.WaitUntil(f.t, func() error {
		if ids := f.runSQL(f.WriteDB, `select aggregateid from outbox where starts_with(aggregateid, $1)`, idPrefix); len(ids) > 0 {
			return fmt.Errorf("the outbox rows of %q are not pruned", ids)
		}
		return nil
	})
}
