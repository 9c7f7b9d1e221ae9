package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

const (
	lostEventsFault          = "events lost"
	maxConcurrentFaults      = 4
	lostEventRecoveryTimeout = 10 * time.Second
)

// fault is a kind of failure. inject registers test cleanups that remove it.
type fault struct {
	name   string
	weight int
	// components lists what the fault breaks or requires. Faults with disjoint lists may overlap.
	components []stack.Component
	inject     func(*testing.T)
}

// chaosCheckers are started after the faults are set up, and before the first is injected.
type chaosCheckers struct {
	orders    *consistencyChecker
	transfers *transferChecker
}

func (c *chaosCheckers) setAllowsRegression(isAllowed bool) {
	c.orders.allowsRegression.Store(isAllowed)
	c.transfers.allowsRegression.Store(isAllowed)
}

// injection is a fault with its start delay and duration within a round.
type injection struct {
	*fault
	delay, duration time.Duration
}

// schedule generates rounds of faults deterministically from the seed of random.
type schedule struct {
	faults     []*fault
	random     *rand.Rand
	roundCount int
}

// generateRound first returns each fault in isolation, to measure its recovery time, and then concurrent faults.
func (s *schedule) generateRound() (round []injection) {
	addInjection := func(kind *fault) {
		round = append(round, injection{kind, time.Duration(len(round)*s.random.IntN(300)) * time.Millisecond, time.Duration(300+s.random.IntN(1200)) * time.Millisecond})
	}
	switch s.roundCount++; {
	case s.roundCount <= len(s.faults):
		addInjection(s.faults[s.roundCount-1])
	case s.roundCount%8 == 0:
		addInjection(s.faults[0])
	default:
		for range maxConcurrentFaults {
			var candidates []*fault
			for _, kind := range s.faults {
				if !slices.ContainsFunc(round, kind.conflictsWith) {
					candidates = append(candidates, slices.Repeat([]*fault{kind}, kind.weight)...)
				}
			}
			if len(candidates) > 0 {
				addInjection(candidates[s.random.IntN(len(candidates))])
			}
		}
	}
	return round
}

func (kind *fault) conflictsWith(scheduled injection) bool {
	return kind == scheduled.fault || slices.ContainsFunc(kind.components, func(component stack.Component) bool { return slices.Contains(scheduled.components, component) })
}

// setUpFaults inserts proxies between the components and returns the faults that match faultFilter.
// Faults with longer recovery times have lower weights.
func (f *fixture) setUpFaults(bank sqlFixture, checkers *chaosCheckers) (faults []*fault) {
	addFault := func(name string, weight int, inject func(*testing.T), components ...stack.Component) {
		if strings.Contains(name, *faultFilter) {
			faults = append(faults, &fault{name, weight, components, inject})
		}
	}
	addFault(lostEventsFault, 12, func(t *testing.T) { f.filterPublication(t, "type = 'freshet.Mark' or version % 2 = 0") }, stack.WriteDB)
	addFault("transactions lost", 8, func(t *testing.T) { f.filterCapturedRows(t, everyFifthTransactionLost) }, stack.WriteDB)
	addFault("one captured record lost", 4, func(t *testing.T) {
		bank.bindFixture(&fixture{pipeline: f.pipeline, t: t}).commitWithLostRecord(oneTransferSQL)
	}, stack.WriteDB, stack.Kafka)
	for _, c := range []struct {
		component                stack.Component
		killWeight, freezeWeight int
	}{
		{stack.Commandsvc, 12, 8}, {stack.Queryapi, 12, 8}, {stack.Monitor, 8, 8}, {stack.Projector, 6, 8},
		{stack.WriteDB, 4, 0}, {stack.ReadDB, 4, 0}, {stack.Connect, 1, 8}, {stack.Kafka, 1, 8},
	} {
		addFault(fmt.Sprint(c.component, " killed"), c.killWeight, func(t *testing.T) { f.stopComponents(t, f.KillComponent, c.component) }, c.component)
		if c.freezeWeight > 0 {
			addFault(fmt.Sprint(c.component, " frozen"), c.freezeWeight, func(t *testing.T) { f.suspendComponent(t, c.component) }, c.component)
		}
	}
	addFault("projectors restarted", 6, func(t *testing.T) { f.stopComponents(t, f.StopComponent, bothProjectors...) }, bothProjectors...)
	addFault("projector frozen past its session", 2, func(t *testing.T) {
		f.suspendComponent(t, secondProjector)
		time.Sleep(7 * time.Second)
	}, secondProjector)

	for _, c := range []struct {
		name    string
		server  stack.Component
		clients []stack.Component
	}{
		{"commandsvc to write-db", stack.WriteDB, []stack.Component{stack.Commandsvc}},
		{"connect and monitor to write-db", stack.WriteDB, []stack.Component{stack.Connect, stack.Monitor}},
		{"projectors to read-db", stack.ReadDB, bothProjectors},
		{"queryapi and monitor to read-db", stack.ReadDB, []stack.Component{stack.Queryapi, stack.Monitor}},
		{"all to kafka", stack.Kafka, nil},
	} {
		if *faultFilter != "" && !strings.Contains("cut: "+c.name+" silence: "+c.name, *faultFilter) {
			continue
		}
		proxy := f.startFaultProxy(f.t, c.server)
		components := []stack.Component{stack.Component(c.name)}
		if c.server == stack.Kafka {
			components = append(components, stack.Kafka)
			f.redeployComponents(f.t, func(command, env []string) ([]string, []string) {
				return append(command, "--override", "advertised.listeners=PLAINTEXT://"+proxy.Listen), env
			}, stack.Kafka)
		} else {
			f.routeThroughProxy(f.t, c.server, proxy.Listen, c.clients...)
		}
		addFault("cut: "+c.name, 6, proxy.cutConnections, components...)
		addFault("silence: "+c.name, 4, proxy.dropResponses, components...)
	}

	for _, db := range []stack.Component{stack.WriteDB, stack.ReadDB} {
		addFault(fmt.Sprint(db, " read-only"), 5, func(t *testing.T) { setServerParameter(t, f.getPool(db), "default_transaction_read_only", "on") }, db)
	}
	addFault("connector paused", 4, func(t *testing.T) { f.pauseConnector(t) }, stack.Connect, stack.Kafka, stack.WriteDB, "connect and monitor to write-db")
	addFault("slot invalidated", 1, func(t *testing.T) {
		f.suspendComponent(t, stack.Connect)
		f.invalidateSlot(t)
	}, stack.Connect, stack.WriteDB)
	addFault("unread records deleted", 3, func(t *testing.T) {
		f.stopComponents(t, f.StopComponent, bothProjectors...)
		time.Sleep(300 * time.Millisecond)
		f.deleteAllRecords(t, orderTopic)
		f.deleteAllRecords(t, rowsTopic)
	}, stack.Kafka, stack.Projector, secondProjector)
	addFault("topic recreated", 1, func(t *testing.T) { f.recreateTopic(t, orderTopic, f.countPartitions(t, orderTopic)) }, stack.Kafka)
	addFault("rows topic recreated", 1, func(t *testing.T) { f.recreateTopic(t, rowsTopic, 1) }, stack.Kafka)
	addFault("topic redelivered", 3, func(t *testing.T) {
		execSQL(t, f.readDB, `update freshet.checkpoints set next_offset = greatest(0, next_offset - 1000) where (generation, partition) in (
			select generation, partition from freshet.checkpoints order by generation, partition for update)`)
	}, stack.ReadDB)
	addFault("read-db restored", 1, func(t *testing.T) {
		backup := f.createBackup(t, stack.ReadDB)
		time.Sleep(time.Second)
		checkers.setAllowsRegression(true)
		f.restoreBackup(t, stack.ReadDB, backup)
	}, stack.ReadDB)
	addFault("read-db emptied", 1, func(t *testing.T) {
		checkers.setAllowsRegression(true)
		checkers.orders.pauseReadsDuring(func() { f.execWithRetry(t, formatTruncateSQL("^(orders|bank)")) })
	}, stack.ReadDB)
	addFault("rebuild", 2, func(t *testing.T) { f.mustRunCLI(t, "rebuild", "orders") }, stack.ReadDB)
	addFault("rebuild of the SQL projection", 2, func(t *testing.T) { f.mustRunCLI(t, "rebuild", bank.name) }, stack.ReadDB)
	addFault("verify", 2, func(t *testing.T) {
		// A concurrent fault may delay events, and verify does not compare their aggregates.
		if output, exitCode := f.runCLI(t, "verify"); exitCode != 0 && (!strings.Contains(output, "not compared") || !strings.Contains(output, ", 0 differences")) {
			t.Fatalf("freshet verify: exit code %d\n%s", exitCode, output)
		}
	}, stack.ReadDB)
	return faults
}

func TestChaos(t *testing.T) {
	f := startIsolatedPipeline(t).newFixture(t)
	bank, checkers := f.applyBank(), &chaosCheckers{}
	faultSchedule := schedule{faults: f.setUpFaults(bank, checkers), random: rand.New(rand.NewPCG(*seed, 0))}
	if len(faultSchedule.faults) == 0 {
		t.Fatalf("no fault's name contains %q", *faultFilter)
	}
	require.NoError(t, f.WaitForHeartbeat(t.Context()))
	f.waitForTwoConsumers()
	f.waitUntilHealthy()
	checker, transfers := f.startConsistencyChecker(*commandRate), bank.startTransfers(transferRate)
	*checkers = chaosCheckers{checker, transfers}
	// Warm up the JVMs, so that their startup backlog is not part of the first fault's recovery time.
	time.Sleep(10 * time.Second)
	f.waitUntilFresh()
	f.waitUntilHealthy()
	startedAt, faultCount, recoveries := time.Now(), 0, recoveryTimes{}
	defer func() {
		_, commandCount := checker.getAck(0)
		recoveries.printTable(faultSchedule.faults)
		fmt.Printf("-seed %d: %d faults in %v, over %d acknowledged commands; %d token reads and %d Fresh-As-Of headers checked\n",
			*seed, faultCount, time.Since(startedAt).Round(time.Second), commandCount, checker.tokenReadCount.Load(), checker.freshnessCheckCount.Load())
		fmt.Printf("SQL projection: %d transfers; %d totals, %d token reads and %d freshness claims checked\n",
			transfers.countTransfers(), transfers.readCount.Load(), transfers.tokenReadCount.Load(), transfers.freshnessCheckCount.Load())
	}()
	for commandCount := 0; faultCount < *minFaultCount || commandCount < *minCommandCount; _, commandCount = checker.getAck(0) {
		round, timeout := faultSchedule.generateRound(), testutil.Timeout
		if len(round) == 1 && round[0].name == lostEventsFault {
			timeout = lostEventRecoveryTimeout
		}
		faultsEndedAt := f.injectFaults(faultSchedule.roundCount, round)
		f.waitForRecovery(bank, faultSchedule.roundCount, faultsEndedAt, timeout)
		recoveries.recordRound(round, time.Since(faultsEndedAt))
		f.waitUntilHealthy()
		checkers.setAllowsRegression(false)
		faultCount += len(round)
	}
	checker.stopAndVerify()
	transfers.stopAndVerify()
	f.mustRunCLI(t, "verify")
	f.expectNoDeadLetterLogged(t)
}

// injectFaults returns after every fault of round is removed. faultsEndedAt is when the last removal started.
func (f *fixture) injectFaults(roundNumber int, round []injection) (faultsEndedAt time.Time) {
	f.readDB.Reset()
	f.writeDB.Reset()
	endTimes := make([]time.Time, len(round))
	var injectors sync.WaitGroup
	for i, scheduled := range round {
		injectors.Go(func() {
			time.Sleep(scheduled.delay)
			f.t.Run(fmt.Sprint(roundNumber, " ", scheduled.name), func(t *testing.T) {
				scheduled.inject(t)
				time.Sleep(scheduled.duration)
				endTimes[i] = time.Now()
			})
		})
	}
	injectors.Wait()
	return slices.MaxFunc(endTimes, time.Time.Compare)
}

// waitForRecovery sends a probe command and waits until the freshness of both projections is later than its acknowledgment.
func (f *fixture) waitForRecovery(bank sqlFixture, roundNumber int, faultsEndedAt time.Time, timeout time.Duration) {
	if f.t.Failed() {
		f.t.FailNow()
	}
	f.placeOrder(fmt.Sprint("probe-", roundNumber))
	probedAt := time.Now()
	checkFreshness := func() error { return cmp.Or(f.checkFreshAfter(probedAt), bank.checkViewsFreshAfter(probedAt)) }
	for err := checkFreshness(); err != nil; err = checkFreshness() {
		if status := f.getStatusSummary(); status.DeadLetters > 0 {
			f.t.Fatalf("round %d caused a dead letter: %s", roundNumber, f.mustRunCLI(f.t, "dlq", "list"))
		}
		if time.Since(faultsEndedAt) > timeout {
			f.t.Fatalf("round %d did not converge within %v: %v", roundNumber, timeout, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// recoveryTimes holds the recovery time of each round, under each of the round's faults.
type recoveryTimes map[recoveryKey][]time.Duration

type recoveryKey struct {
	*fault
	isIsolated bool
}

func (r recoveryTimes) recordRound(round []injection, elapsed time.Duration) {
	for _, scheduled := range round {
		key := recoveryKey{scheduled.fault, len(round) == 1}
		r[key] = append(r[key], elapsed)
	}
}

func (r recoveryTimes) printTable(faults []*fault) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "SECONDS TO CONVERGE\tALONE\tMEDIAN\tMAX\tWITH OTHERS\tMEDIAN\tMAX")
	for _, kind := range faults {
		if len(r[recoveryKey{kind, true}]) == 0 {
			continue
		}
		fmt.Fprint(table, kind.name)
		for _, isIsolated := range []bool{true, false} {
			if times := slices.SortedFunc(slices.Values(r[recoveryKey{kind, isIsolated}]), cmp.Compare); len(times) == 0 {
				fmt.Fprint(table, "\t0\t-\t-")
			} else {
				fmt.Fprintf(table, "\t%d\t%.1f\t%.1f", len(times), times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
			}
		}
		fmt.Fprintln(table)
	}
}
