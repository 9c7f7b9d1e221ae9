package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

// startCompletenessCheck places orders, and checks until stop is called that every list and sum includes them.
func (p *pipeline) startCompletenessCheck(t *testing.T) (stop func()) {
	f := p.newFixture(t)
	f.placeOrderBatch()
	return f.startWorkers(1, func(int) {
		if err := f.compareWithModel(); err != nil {
			t.Errorf("a query returned an incomplete read model: %v", err)
		}
		time.Sleep(20 * time.Millisecond)
	})
}

func TestRebuildKeepsReadsConsistentUnderTraffic(t *testing.T) {
	f := newFixture(t)
	stopReading, checker := f.startCompletenessCheck(t), f.startConsistencyChecker(100)
	for range 2 {
		before := f.getServingGeneration(t)
		if after := f.startRebuild()().Generation; after == before || after != f.getServingGeneration(t) {
			t.Fatalf("%s was rebuilt as %s, and %s serves", before, after, f.getServingGeneration(t))
		}
	}

	// Further rebuild requests join the running job, whose projector is then killed during the cutover.
	release := f.blockCutover()
	building, second, third := f.getBuildingGeneration(), f.startRebuild(), f.startRebuild()
	start := f.stopComponents(t, f.KillComponent, bothProjectors...)
	release()
	start()
	for _, joined := range []rebuildResult{second(), third()} {
		if joined.Generation != building {
			t.Errorf("got %s, while %s was being built", joined.Generation, building)
		}
	}
	f.waitForSoleGeneration(building)
	stopReading()
	checker.stopAndVerify()
	f.mustRunCLI(t, "verify")
}

func TestCutoverPreservesVisibleEvents(t *testing.T) {
	f := newFixture(t)
	resumeAudit := f.suspendAudit(t) // its resend would race with the cutover
	release, building := f.blockCutover(), f.getBuildingGeneration()

	// The building generation is blocked while the serving one consumes. Its checkpoints then skip those records.
	skipTx, err := f.readDB.Begin(t.Context())
	require.NoError(t, err)
	defer skipTx.Rollback(t.Context()) //nolint:errcheck // it has committed unless the test failed
	const buildingFilter = ` generation = (select id from freshet.generations where state = 'building')`
	_, err = skipTx.Exec(t.Context(), `select from freshet.checkpoints where`+buildingFilter+` order by partition for update`)
	require.NoError(t, err)
	f.placeOrderBatch()
	_, err = skipTx.Exec(t.Context(), `update freshet.checkpoints c set next_offset = (select max(next_offset) from freshet.checkpoints where partition = c.partition) where`+buildingFilter)
	require.NoError(t, errors.Join(err, skipTx.Commit(t.Context())))

	release()
	f.waitForSoleGeneration(building)
	require.NoError(t, f.compareWithModel())
	resumeAudit()
	f.waitUntilHealthy()
}

func TestDropRemovesBuildingGeneration(t *testing.T) {
	f := newFixture(t)
	serving, release := f.getServingGeneration(t), f.blockCutover()
	building := f.getBuildingGeneration()
	type listed struct{ Generation, State string }
	if actual := runJSONCommand[[]listed](t, f.pipeline, 0, "projection", "list"); !slices.Equal(actual, []listed{{serving, "serving"}, {building, "building"}}) {
		t.Errorf("got the list %v", actual)
	}
	f.expectCLIFailure(t, "is serving", "projection", "drop", serving)
	f.expectCLIFailure(t, "still runs", "projection", "drop", "orders")
	f.expectCLIFailure(t, "there is no projection", "projection", "drop", "nothing")
	f.mustRunCLI(t, "projection", "drop", building)
	release()
	f.runLifecycles(10)
	f.checkAfterDrain()
	f.waitForSoleGeneration(serving)
	f.waitUntilHealthy()
}

func TestRebuildPreservesLateCommit(t *testing.T) {
	f := newFixture(t)
	execWithUndo(t, f.writeDB, `
		create function held() returns trigger language plpgsql set lock_timeout = 0 as
			'begin perform pg_advisory_xact_lock_shared(hashtext(new.id)); return null; end';
		create constraint trigger held after insert on orders initially deferred for each row execute function held()`,
		`drop function held cascade`)
	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	release := holdLocks(t, f.writeDB, fmt.Sprintf(`select pg_advisory_xact_lock(hashtext('%s')), pg_advisory_xact_lock(hashtext('%s'))`, f.formatID("late"), f.formatID("never")))
	const waitingSessions = ` from pg_stat_activity where wait_event = 'advisory' and usename = 'freshet_command'`

	clients.Go(func() {
		if resp := f.postCommand("/v1/orders", f.newOrder("never")); resp.status != http.StatusServiceUnavailable {
			t.Errorf("a command that was rolled back got %v", resp)
		}
	})
	waitUntilTrue(t, f.writeDB, `select count(pg_terminate_backend(pid)) > 0`+waitingSessions)
	clients.Wait()
	clients.Go(func() {
		if _, err := f.trySendCommand(newPlaceCommand(f.newOrder("late"))); err != nil {
			t.Error(err)
		}
	})
	waitUntilTrue(t, f.writeDB, `select count(*) > 0`+waitingSessions)

	f.runLifecycles(100)
	f.startRebuild()()
	f.waitUntilFresh()
	require.NoError(t, f.compareWithModel())
	release()
	clients.Wait()
	f.checkAfterDrain()
}

func TestBackfillResumesAfterProjectorKill(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	const legacyRowCount = 150_000 // rows that predate Freshet and have no events
	execSQL(t, f.writeDB, fmt.Sprintf(`
		insert into orders (id, version, status, currency, placed_at, lines)
		select 'old-' || n, 0, 'paid', 'OLD', '2020-01-01', '[{"sku": "a", "name": "A", "quantity": 1, "unitPrice": 3}]' from generate_series(1, %d) as n`, legacyRowCount))
	stopReading, checker, waitForRebuild := f.startCompletenessCheck(t), f.startConsistencyChecker(40), f.startRebuild()
	const loaded = `select (load_position->>'loaded')::int from freshet.generations where state = 'building' and not loaded`
	waitUntilTrue(t, f.readDB, `select (`+loaded+`) > 0`)
	start := f.stopComponents(t, f.KillComponent, bothProjectors...)
	building := f.getBuildingGeneration()
	if n := queryScalar[int](t, f.readDB, loaded); n >= legacyRowCount {
		t.Fatalf("the backfill had already loaded all %d orders before the kill", n)
	}
	start()
	if actual := waitForRebuild().Generation; actual != building {
		t.Errorf("%s serves, and %s was interrupted", actual, building)
	}
	if actual := queryScalar[string](t, f.readDB, `select orders || ' ' || revenue from orders.daily_sales where currency = 'OLD'`); actual != fmt.Sprint(legacyRowCount, 3*legacyRowCount) {
		t.Errorf("got the sums %s", actual)
	}
	stopReading()
	checker.stopAndVerify()
	f.mustRunCLI(t, "verify")
}

func TestRebuildReplaysKafkaTopic(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	replay := []string{"rebuild", "orders", "--from", "kafka"}

	// While Connect is stopped, a new partition receives no heartbeat record.
	f.placeOrder("good")
	f.waitForConvergence()
	start := f.stopComponents(t, f.StopComponent, stack.Connect)
	f.addPartitions(t, 1)
	if actual := runJSONCommand[rebuildResult](t, f.pipeline, 0, replay...); len(actual.BadRecords) > 0 || actual.Generation != f.getServingGeneration(t) {
		t.Errorf("with an unused partition, got %+v", actual)
	}
	require.NoError(t, f.compareWithModel())
	start()

	checker, invalid := f.startConsistencyChecker(40), f.newInvalidRecords()
	f.produceRecords(t, invalid...)
	f.waitForDeadLetters(len(invalid))
	badRecords := runJSONCommand[rebuildResult](t, f.pipeline, 0, replay...).BadRecords
	for _, cause := range []string{"EOF", "has no value", "invalid character", "OrderTeleported", "schema version 2"} {
		if len(badRecords) != len(invalid) || !slices.ContainsFunc(badRecords, func(r string) bool { return strings.Contains(r, cause) && strings.Contains(r, "offset") }) {
			t.Errorf("expected %d bad records, one for %q; got %q", len(invalid), cause, badRecords)
		}
	}
	f.mustRunCLI(t, "dlq", "discard", "--all")

	serving := f.getServingGeneration(t)
	f.deleteAllRecords(t, orderTopic)
	f.expectCLIFailure(t, "has expired", replay...)
	f.waitForSoleGeneration(serving)

	// A recreated topic also starts at offset 0, but contains no earlier events.
	f.recreateTopic(t, orderTopic, f.countPartitions(t, orderTopic))
	f.waitUntilFresh()
	runJSONCommand[rebuildResult](t, f.pipeline, 0, replay...)
	checker.stopAndVerify()
	f.mustRunCLI(t, "verify")
}

func TestRollingDeploymentChangesProjectionsUnderTraffic(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	secondVersion := edit{"projector/internal/orders/orders.go", "Version: 1, Schema: sql.OrdersRead",
		`Version: 2, Schema: sql.OrdersRead + "alter table orders add column doubled bigint generated always as (2 * total) stored;"`}
	secondProjection := edit{"projector/main.go", "projectormain.Run(orders.Projection",
		"archive := orders.Projection\narchive.Name = \"archive\"\nprojectormain.Run(archive, orders.Projection"}
	withArchive, withoutArchive := buildProjectorVariant(t, secondVersion, secondProjection), buildProjectorVariant(t, secondVersion)
	stopReading, checker := f.startCompletenessCheck(t), f.startConsistencyChecker(100)

	// One projector at a time, as a rolling deployment would.
	f.redeployComponents(t, withArchive, secondProjector)
	waitUntilTrue(t, f.readDB, `select count(*) = 2 from freshet.generations where version = 2 and state = 'serving'`)
	f.waitForSoleGeneration(f.getServingGeneration(t))
	waitUntilTrue(t, f.readDB, `select bool_and(doubled = 2 * total) from orders.orders`)
	f.waitUntilFresh()
	if resp := sendRequest(http.MethodGet, f.ProjectorURLs[0]+"/readyz", nil); !strings.Contains(string(resp.body), "version 2 is serving") {
		t.Errorf("the old projector's readiness: got %v", resp)
	}
	require.NoError(t, f.StopComponent(stack.Projector))
	_ = f.StartComponent(t.Context(), stack.Projector) // it may answer a probe before it exits
	testutil.WaitUntil(t, func() error {
		if f.GetPID(stack.Projector) != 0 || f.countLogLines(t, "cannot run as it is defined.*higher Version", stack.Projector) == 0 {
			return errors.New("the version 1 projector has not exited at startup")
		}
		return nil
	})
	f.redeployComponents(t, withArchive, stack.Projector)
	f.mustRunCLI(t, "verify")

	f.redeployComponents(t, withoutArchive, bothProjectors...)
	testutil.WaitUntil(t, func() error {
		if output, exitCode := f.runCLI(t, "projection", "drop", "archive"); exitCode != 0 {
			return errors.New(output)
		}
		return nil
	})
	waitUntilTrue(t, f.readDB, `select not exists (select from pg_namespace where nspname ~ '^archive')`)
	stopReading()
	checker.stopAndVerify()
	waitUntilTrue(t, f.writeDB, `select not exists (select from outbox)`)
	f.expectNoDeadLetterLogged(t)
}

func TestDependentViewBlocksBuildAndPostponesCutover(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	f.runLifecycles(20)
	const createReport = `create view public.report as select total from orders.orders`
	execSQL(t, f.readDB, `create role analyst; grant select on orders.orders to analyst; `+createReport)
	reordered := buildProjectorVariant(t, edit{"projector/internal/orders/orders.go", "Version: 1, Schema: sql.OrdersRead",
		`Version: 2, Schema: sql.OrdersRead + "alter table orders drop column version, add column version bigint not null;"`})
	f.redeployComponents(t, reordered, secondProjector)

	reason := f.waitForReason(t, "rebuild-failed")
	if !strings.Contains(reason.Message, "view public.report") || queryScalar[bool](t, f.readDB, `select exists (select from freshet.generations where version = 2)`) {
		t.Fatalf("got %q, expected the view's name before any generation exists", reason.Message)
	}

	// A view that appears during the build postpones the cutover, and the generation is kept.
	execSQL(t, f.readDB, `drop view public.report`)
	release := holdLocks(t, f.readDB, `lock table orders.orders in access share mode`)
	waitUntilTrue(t, f.readDB, `select exists (select from freshet.jobs where state = 'running' and progress->>'step' like 'switching%')`)
	building := f.getBuildingGeneration()
	execSQL(t, f.readDB, createReport)
	release()
	if reason := f.waitForReason(t, "rebuild-stuck"); !strings.Contains(reason.Message, "view public.report") {
		t.Errorf("got %q, expected the view's name", reason.Message)
	}
	execSQL(t, f.readDB, `drop view public.report`)
	f.waitForSoleGeneration(building)
	waitUntilTrue(t, f.readDB, `select has_table_privilege('analyst', 'orders.orders', 'select')`)
	f.waitForConvergence()
}
