package e2e

import (
	"net/http"
	"testing"
	"time"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

func TestAlteredReadTablesAreReportedOrRebuilt(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	f.execWithRetry(t, `create function reject_insert() returns trigger language plpgsql as 'begin raise ''injected failure''; end';
		create trigger reject_insert before insert on orders_g1.orders execute function reject_insert()`)
	f.runLifecycles(20)
	f.waitForReasonMessage("projector-failing", "injected failure")

	f.execWithRetry(t, `alter table orders_g1.product_sales rename revenue to renamed_revenue`)
	f.stopComponents(t, f.StopComponent, bothProjectors...)()
	f.waitForConvergence()
	f.waitUntilHealthy()
}

func TestStatusReportsStuckRebuild(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	removeFault := failIndexCreation(t, f, "query_canceled")
	waitForRebuild := f.startRebuild()
	f.waitForReasonMessage("rebuild-stuck", "injected failure")
	removeFault()
	f.waitForSoleGeneration(waitForRebuild().Generation)
	f.waitUntilHealthy()
}

func TestWriteDatabaseRestartDuringBuildTriggersVerification(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	f.placeOrder("a")
	f.waitForConvergence()
	release := f.blockCutover()
	building, startProjectors := f.getBuildingGeneration(), f.stopComponents(t, f.KillComponent, bothProjectors...)
	execSQL(t, f.writeDB, `update orders set country = 'as in the backup'`)
	f.stopComponents(t, f.StopComponent, stack.WriteDB)()
	startProjectors()
	release()
	f.waitForSoleGeneration(building)
	waitUntilTrue(t, f.readDB, `select drift > 0 from freshet.generations`)
}

func TestStoredStateMismatchTriggersRebuild(t *testing.T) {
	t.Parallel()
	skipUnlessChaos(t)
	doubledRevenue := buildProjectorVariant(t, edit{"projector/internal/orders/tables.go", "Revenue: line.Quantity * line.UnitPrice", "Revenue: 2 * line.Quantity * line.UnitPrice"})
	f := startIsolatedPipeline(t).newFixture(t)
	f.placeOrderBatch()

	t.Log("states without digests get them, with no rebuild")
	startProjectors := f.stopComponents(t, f.StopComponent, bothProjectors...)
	f.execWithRetry(t, `update orders_g1.aggregate_states set state = rtrim(state, E' \t\r\n'::bytea)`)
	startProjectors()
	waitUntilTrue(t, f.readDB, `select bool_and(state <> rtrim(state, E' \t\r\n'::bytea)) from orders_g1.aggregate_states`)
	f.waitForSoleGeneration("orders_g1")

	t.Log("a row is deleted")
	execSQL(t, f.readDB, `delete from orders_g1.orders where order_id = '`+f.formatID(1)+`'`)
	paid := f.changeStatus(f.formatID(1), "paid")
	testutil.WaitUntil(t, func() error {
		resp := f.sendQuery(formatOrderPath(f.formatID(1))+"?token="+paid.Token, "Prefer", "wait=5")
		if resp.status == http.StatusNotFound {
			t.Fatalf("a read with the token got %v", resp)
		}
		return f.compareWithModel()
	})
	f.waitForSoleGeneration("orders_g2")

	t.Log("a sum function changes in one projector: one projector builds the next generation, and the other does not rebuild it")
	f.redeployComponents(t, doubledRevenue, secondProjector)
	f.waitForSoleGeneration("orders_g3")
	waitUntilTrue(t, f.readDB, `select failure ~ 'contributes other rows' from freshet.generations`)
	f.changeStatus(f.formatID(2), "cancelled")
	time.Sleep(12 * time.Second) // exceeds the delay after which a projector rebuilds a generation that has no consumer
	f.waitForSoleGeneration("orders_g3")

	t.Log("the projector with the old function stops")
	f.stopComponents(t, f.StopComponent, stack.Projector)
	f.changeStatus(f.formatID(3), "cancelled")
	waitUntilTrue(t, f.readDB, `select revenue = 38 * 2 * 1700 from orders.product_sales`)
	f.waitUntilHealthy()
	f.expectNoDeadLetterLogged(t)
}
