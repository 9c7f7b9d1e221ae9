package e2e

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
)

// detectCheckpointRegression fails the test at its end if any next_offset has decreased.
func (f *fixture) detectCheckpointRegression() {
	execWithUndo(f.t, f.readDB, `
		create table public.regressions (description text);
		create function record_regression() returns trigger language plpgsql security definer as $$ begin
			insert into public.regressions values (format('partition %s: next_offset regressed from %s to %s', old.partition, old.next_offset, new.next_offset));
			return null;
		end $$;
		create trigger record_regression after update on freshet.checkpoints for each row when (new.next_offset < old.next_offset) execute function record_regression()`,
		`drop function record_regression cascade; drop table regressions`)
	f.t.Cleanup(func() {
		var regressions string
		require.NoError(f.t, f.readDB.QueryRow(context.Background(), `select coalesce(string_agg(description, '; '), '') from regressions`).Scan(&regressions))
		if regressions != "" {
			f.t.Error(regressions)
		}
	})
}

func TestProjectorTerminatesTransactionOfSuspendedPeer(t *testing.T) {
	f := newFixture(t)
	f.placeOrderBatch()
	// With cached states, a projector would pipeline its commit with its first statement and never stall.
	f.stopComponents(t, f.StopComponent, bothProjectors...)()
	f.waitForTwoConsumers()
	f.detectCheckpointRegression()
	evictions := f.countLogLines(t, "has stalled", secondProjector)

	// Each projector blocks on this lock after it has locked its checkpoints and before it sends its writes.
	release := holdLocks(t, f.readDB, `select from orders.aggregate_states for update`)
	f.changeBatchStatus("paid")
	waitUntilTrue(t, f.readDB, `select count(*) >= 2 from pg_stat_activity where wait_event_type = 'Lock' and usename = 'freshet_projector'`)
	resume := f.suspendComponent(t, stack.Projector)
	release()
	f.changeBatchStatus("shipped")
	f.waitForConvergence()
	if f.countLogLines(t, "has stalled", secondProjector) == evictions {
		t.Error("the other projector did not log that it terminated the suspended projector's transaction")
	}

	resume()
	f.changeBatchStatus("delivered")
	f.waitForTwoConsumers()
	f.checkAfterDrain()
}

// shortenPollInterval makes a projector leave its consumer group when a batch takes more than 7 s.
func shortenPollInterval(command, env []string) ([]string, []string) {
	return command, append(env, "FRESHET_KAFKA_MAX_POLL_INTERVAL_MS=7000")
}

// The proxy delays the former owner's batch before it takes any lock, so only the checkpoint fence can reject it.
func TestCheckpointFencesFormerPartitionOwner(t *testing.T) {
	f := newFixture(t)
	proxy := startPostgresProxy(t, f.getServerAddress(stack.ReadDB))
	t.Cleanup(f.routeThroughProxy(t, stack.ReadDB, proxy.address, stack.Projector))
	t.Cleanup(f.redeployComponents(t, shortenPollInterval, stack.Projector))
	f.placeOrderBatch()
	f.waitForTwoConsumers()
	f.detectCheckpointRegression()

	resume := proxy.delayRequest(t, f.formatID(""))
	f.changeBatchStatus("paid")
	proxy.waitForInterception(t)
	f.changeBatchStatus("shipped")
	f.checkAfterDrain()

	resume()
	f.waitForTwoConsumers()
	f.checkAfterDrain()
}

func TestLostCommitResponseCausesNoDuplicate(t *testing.T) {
	for server, clients := range map[stack.Component][]stack.Component{stack.WriteDB: {stack.Commandsvc}, stack.ReadDB: bothProjectors} {
		t.Run(string(server), func(t *testing.T) {
			f := newFixture(t)
			proxy := startPostgresProxy(t, f.getServerAddress(server))
			t.Cleanup(f.routeThroughProxy(t, server, proxy.address, clients...))
			for _, c := range []command{newPlaceCommand(f.newOrder("a")), newLinesCommand(f.formatID("a"), []orderLine{{"pen", "Pen", 3, 100}}), newStatusCommand(f.formatID("a"), "paid")} {
				proxy.dropCommitResponse(f.formatID("a"))
				f.sendCommand(c) // retries with the same idempotency key, and checks the version
				proxy.waitForInterception(t)
				f.checkAfterDrain()
			}
		})
	}
}

func TestProjectorsRecoverFromLongReadDatabaseOutage(t *testing.T) {
	t.Parallel()
	p := startIsolatedPipeline(t)
	proxy := p.startFaultProxy(t, stack.ReadDB)
	p.routeThroughProxy(t, stack.ReadDB, proxy.Listen, bothProjectors...)
	p.redeployComponents(t, shortenPollInterval, bothProjectors...)

	for name, outage := range map[string]func(*testing.T){
		"stopped":   func(t *testing.T) { p.stopComponents(t, p.StopComponent, stack.ReadDB) },
		"read-only": func(t *testing.T) { setServerParameter(t, p.readDB, "default_transaction_read_only", "on") },
		"silent":    proxy.dropResponses,
	} {
		p.runStep(t, name, func(t *testing.T, f *fixture) {
			checker := f.startConsistencyChecker(40)
			f.waitUntilFresh()
			t.Run("during the outage", func(t *testing.T) {
				outage(t)
				time.Sleep(20 * time.Second)
				for _, url := range f.ProjectorURLs {
					if resp := sendRequest(http.MethodGet, url+"/readyz", nil); resp.status != http.StatusServiceUnavailable {
						t.Errorf("%s/readyz: got %v", url, resp)
					}
				}
			})
			checker.stopAndVerify()
		})
	}
	p.expectNoDeadLetterLogged(t)
}
