package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

func TestResendRestoresLostLastEvent(t *testing.T) {
	f := newFixture(t)
	f.placeOrder("a")
	f.waitForConvergence()
	waitForHealing := f.expectHealing(t, "resend", "sent lost events again")

	stopEventLoss := f.filterPublication(t, "aggregateid <> '"+f.formatID("a")+"'")
	paid := f.changeStatus(f.formatID("a"), "paid")
	ackedAt := time.Now()
	f.waitForReasonCodes("events-lost", "window-broken")
	checkFixOutput(t, f.waitForReason(t, "events-lost"), f.formatID("a"))
	if resp := f.sendQuery(formatOrderPath(f.formatID("a")), "Consistency-Token", paid.Token, "Prefer", "wait=0"); resp.status != http.StatusServiceUnavailable || resp.isFreshAfter(ackedAt) {
		t.Errorf("with its event lost, got %v as of %s", resp, resp.header.Get("Fresh-As-Of"))
	}
	stopEventLoss()
	f.waitForConvergence()
	waitForHealing()
	f.waitUntilHealthy()
}

func TestPipelineRecoversFromRepeatedConnectRestarts(t *testing.T) {
	t.Parallel()
	f := startIsolatedPipeline(t).newFixture(t)
	checker := f.startConsistencyChecker(40)
	for i := range 10 {
		f.stopComponents(t, []func(stack.Component) error{f.StopComponent, f.KillComponent}[i%2], stack.Connect)()
		f.placeOrder(fmt.Sprint("after-", i))
		if i%4 < 2 { // otherwise the next stop interrupts the task's startup
			f.waitUntilFresh()
		}
	}
	checker.stopAndVerify()
	f.expectNoDeadLetterLogged(t)
}

func TestPipelineRecoversFromSlotLoss(t *testing.T) {
	t.Parallel()
	p := startIsolatedPipeline(t)
	// checkRecovery sends commands while the connector is down, and checks that the state is ok only after they are applied.
	checkRecovery := func(f *fixture, injectFault func()) {
		f.runLifecycles(50)
		f.waitForCondition("stale objects", func(status statusSummary) bool { return status.StaleObjects == 50 && status.State != "ok" })
		injectFault()
		f.waitUntilHealthy()
		require.NoError(f.t, f.compareWithModel())
	}
	p.runStep(t, "dropped", func(t *testing.T, f *fixture) {
		start := f.stopComponents(t, f.StopComponent, stack.Connect)
		checkRecovery(f, func() { f.dropSlot(t); start() })
	})
	p.runStep(t, "invalidated", func(t *testing.T, f *fixture) {
		waitForHealing, start := f.expectHealing(t, "drop-slot", "remediation succeeded.*drop-slot"), f.stopComponents(t, f.StopComponent, stack.Connect)
		checkRecovery(f, func() { f.invalidateSlot(t); start() })
		waitForHealing()
	})
	p.runStep(t, "invalidated under a running connector", func(t *testing.T, f *fixture) {
		resume := f.suspendComponent(t, stack.Connect)
		checkRecovery(f, func() { f.invalidateSlot(t); resume() })
	})
	p.runStep(t, "no connector yet", func(t *testing.T, f *fixture) {
		for _, step := range [][2]string{{http.MethodPut, "/stop"}, {http.MethodDelete, "/offsets"}, {http.MethodDelete, ""}} {
			testutil.WaitUntil(t, func() error {
				if resp := sendRequest(step[0], f.ConnectURL+"/connectors/"+f.Name.Connector()+step[1], nil); resp.status/100 != 2 {
					return fmt.Errorf("%s: %v", step, resp)
				}
				return nil
			})
		}
		f.dropSlot(t)
		checkRecovery(f, func() { f.mustRunCLI(t, "connector", "apply") })
	})
	p.expectNoDeadLetterLogged(t)
}

// The test measures shutdown times, so it does not run in parallel.
func TestPipelineRecoversFromServerRestarts(t *testing.T) {
	p := startIsolatedPipeline(t)
	// The stack escalates to another signal if a component is still running after 12 s.
	stopWithinTimeout := func(component stack.Component) error {
		requestedAt := time.Now()
		err := p.StopComponent(component)
		if elapsed := time.Since(requestedAt); elapsed > 11*time.Second {
			t.Errorf("%s took %v to stop", component, elapsed)
		}
		return err
	}
	for _, server := range []stack.Component{stack.WriteDB, stack.Kafka} {
		for name, stopComponent := range map[string]func(stack.Component) error{"stopped": stopWithinTimeout, "killed": p.KillComponent} {
			p.runStep(t, string(server)+" "+name, func(t *testing.T, f *fixture) {
				checker := f.startConsistencyChecker(40)
				f.waitUntilFresh()
				start := f.stopComponents(t, stopComponent, server)
				f.waitForReasonCodes(string(server) + "-down")
				f.stopComponents(t, stopWithinTimeout, stack.Projector, stack.Commandsvc, stack.Monitor)()
				start()
				checker.stopAndVerify()
			})
		}
	}
	p.expectNoDeadLetterLogged(t)
}

func TestPipelineRecoversFromTopicChanges(t *testing.T) {
	t.Parallel()
	p := startIsolatedPipeline(t)
	runUnderTraffic := func(name, healing string, change func(*testing.T, *fixture)) {
		p.runStep(t, name, func(t *testing.T, f *fixture) {
			if healing != "" {
				defer f.expectHealing(t, healing, "remediation succeeded.*"+healing)()
			}
			checker := f.startConsistencyChecker(40)
			f.waitUntilFresh()
			change(t, f)
			f.waitUntilFresh()
			checker.stopAndVerify()
		})
	}
	// produceUnreadRecords stops the projectors, and returns once Kafka has the events of orderCount new orders.
	produceUnreadRecords := func(f *fixture, orderCount int) (start func()) {
		start = f.stopComponents(f.t, f.StopComponent, bothProjectors...)
		f.runLifecycles(orderCount)
		f.waitForConnectorFlush()
		return start
	}
	runUnderTraffic("recreated with more records than before", "", func(t *testing.T, f *fixture) {
		before := queryScalar[int](t, f.readDB, `select sum(next_offset) from freshet.checkpoints`)
		defer produceUnreadRecords(f, 20)()
		f.recreateTopic(t, orderTopic, 4)
		produceUnreadRecords(f, 200+2*before)
	})
	runUnderTraffic("recreated with fewer records than before", "", func(t *testing.T, f *fixture) { f.recreateTopic(t, orderTopic, 4) })
	runUnderTraffic("unread records deleted", "", func(t *testing.T, f *fixture) {
		defer produceUnreadRecords(f, 100)()
		f.deleteAllRecords(t, orderTopic)
	})
	runUnderTraffic("partitions added", "mark-new-partitions", func(t *testing.T, f *fixture) { f.addPartitions(t, 2) })
	runUnderTraffic("recreated with fewer partitions", "grow-topic", func(t *testing.T, f *fixture) { f.recreateTopic(t, orderTopic, 2) })
	runUnderTraffic("deleted", "create-topic", func(t *testing.T, f *fixture) { f.deleteTopic(t, orderTopic) })
	runUnderTraffic("heartbeat topic deleted", "create-topic", func(t *testing.T, f *fixture) {
		f.deleteTopic(t, f.Name.HeartbeatTopic())
		f.waitForReasonCodes("topic-missing")
	})
	runUnderTraffic("compacted", "", func(t *testing.T, f *fixture) {
		start := f.stopComponents(t, f.StopComponent, bothProjectors...)
		f.configureTopic(t, "cleanup.policy", "compact", "segment.ms", "1000", "min.cleanable.dirty.ratio", "0")
		time.Sleep(20 * time.Second) // the log cleaner runs every 15 s
		start()
	})
	runUnderTraffic("too small for an event, which fails the task", "restart-connector", func(t *testing.T, f *fixture) {
		f.configureTopic(t, "max.message.bytes", "10000")
		lines := make([]orderLine, 500)
		for i := range lines {
			lines[i] = orderLine{SKU: "mug", Name: "Blue mug", Quantity: 1}
		}
		f.placeOrder("large", lines...)
		f.waitForReasonCodes("connector-failed")
		f.configureTopic(t, "max.message.bytes", "1048588")
	})
	p.expectNoDeadLetterLogged(t)
}

func TestProjectorIgnoresConsumerGroupOffsets(t *testing.T) {
	f := newFixture(t)
	admin, group := f.newKafkaAdmin(t), f.Name.Group(f.getServingGeneration(t))
	for _, corruptOffsets := range []func() error{
		func() error { // equivalent to offset expiry
			result, err := admin.DeleteConsumerGroups(t.Context(), []string{group})
			if err == nil && result.ConsumerGroupResults[0].Error.Code() != kafka.ErrNoError {
				return result.ConsumerGroupResults[0].Error
			}
			return err
		},
		func() error {
			ahead := kafka.ConsumerGroupTopicPartitions{Group: group}
			for partition := range int32(f.countPartitions(t, orderTopic)) {
				ahead.Partitions = append(ahead.Partitions, kafka.TopicPartition{Topic: new(orderTopic), Partition: partition, Offset: 1 << 40})
			}
			result, err := admin.AlterConsumerGroupOffsets(t.Context(), []kafka.ConsumerGroupTopicPartitions{ahead})
			if err != nil {
				return err
			}
			return result.ConsumerGroupsTopicPartitions[0].Partitions[0].Error
		},
	} {
		f.waitForTwoConsumers()
		// Without the audit, no resend can mask a skipped record.
		resumeAudit, start := f.suspendAudit(t), f.stopComponents(t, f.StopComponent, bothProjectors...)
		f.runLifecycles(20)
		testutil.WaitUntil(t, corruptOffsets)
		start()
		f.checkAfterDrain()
		resumeAudit()
	}
	f.waitUntilHealthy()
}
