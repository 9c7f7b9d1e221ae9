package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/cmd/freshet/stack"
)

const (
	// allSQLMeasures stands for all of the following in --measures.
	allSQLMeasures = "sql"

	sqlPgbench      = "sql-pgbench"
	sqlTransactions = "sql-transactions"
	sqlCPUSmall     = "sql-cpu-small"
	sqlCPULarge     = "sql-cpu-large"
	sqlBuild        = "sql-build"
	sqlLatency      = "sql-latency"
	sqlBulkUpdate   = "sql-bulk-update"
)

// The units that targets refer to.
const (
	transactionRateUnit = "transactions/s"
	orderCPUUnit        = "CPU µs a new order"
	mixedCPUUnit        = "CPU µs a transaction of the mix"
	secondsUnit         = "s"
	peakMemoryUnit      = "projector's peak MB"
)

// sqlMeasure is one benchmark of SQL projections. When runMeasure returns, all of its transactions are visible.
type sqlMeasure struct {
	name        string
	contestants []implementationName
	runMeasure  func(*sqlTrial, context.Context) (sample, error)
}

// The measures of one list share a trial, in this order.
var (
	pgbenchMeasures  = []sqlMeasure{{sqlPgbench, []implementationName{freshetName, noViewsName}, (*sqlTrial).measurePgbenchRate}}
	smallSQLMeasures = []sqlMeasure{
		{sqlCPUSmall, []implementationName{freshetName}, (*sqlTrial).measureChangeCPU},
		{sqlTransactions, []implementationName{freshetName, pgIVMName, triggersName, noViewsName}, (*sqlTrial).measureTransactionRate},
	}
	largeSQLMeasures = []sqlMeasure{
		{sqlBuild, []implementationName{freshetName, copyName}, (*sqlTrial).getBuildSample},
		{sqlCPULarge, []implementationName{freshetName}, (*sqlTrial).measureChangeCPU},
		{sqlLatency, []implementationName{freshetName, refreshName}, (*sqlTrial).measureLatency},
		{sqlBulkUpdate, []implementationName{freshetName}, (*sqlTrial).measureBulkUpdate},
	}
)

// refreshSampling is sparse, so that the poller takes no CPU from a refresh that lasts seconds.
var refreshSampling = samplingConfig{20, 10 * time.Millisecond}

var pgbenchRatePattern = regexp.MustCompile(`(?m)^tps = ([0-9.]+)`)

func listSQLMeasureNames() (names []string) {
	for _, m := range slices.Concat(pgbenchMeasures, smallSQLMeasures, largeSQLMeasures) {
		names = append(names, m.name)
	}
	return names
}

func (t *sqlTrial) getBuildSample(context.Context) (sample, error) {
	return sample{metrics: []metric{{unit: secondsUnit, value: t.buildDuration.Seconds(), lowerIsBetter: true}}}, nil
}

func (t *sqlTrial) measureTransactionRate(ctx context.Context) (sample, error) {
	var count int
	elapsed, cpu, err := measureProcesses(t.listProcesses, func() (_ int, err error) {
		count, err = t.sendUntilVisible(ctx, t.options.TransactionsFor)
		return count, err
	})
	return sample{cpu: cpu, metrics: []metric{{unit: transactionRateUnit, value: float64(count) / elapsed.Seconds()}}}, err
}

// measureChangeCPU measures new orders apart from the mix, whose renames and moves affect more rows in more data.
func (t *sqlTrial) measureChangeCPU(ctx context.Context) (s sample, _ error) {
	count := countSlots(t.options.Rate, t.options.CPUFor)
	for _, load := range []struct {
		unit string
		mix  transactionMix
	}{{orderCPUUnit, selectInsertKind}, {mixedCPUUnit, selectMixedKind}} {
		_, cpu, err := measureProcesses(t.listProcesses, func() (int, error) {
			err := t.client.sendAtRate(ctx, t.options.Rate, load.mix, func(index int) bool { return index < count }, func(int, int64, time.Time) {})
			return count, cmp.Or(err, t.client.waitForSentinel(ctx))
		})
		if err != nil {
			return s, err
		}
		s.metrics = append(s.metrics, metric{unit: load.unit, value: 1000 * toMilliseconds(cpu[stack.Projector]+cpu[stack.ReadDB]), lowerIsBetter: true})
		s.cpu = cpu
	}
	return s, nil
}

// measureLatency times sampled orders from when they were due until orderDetails has them.
func (t *sqlTrial) measureLatency(ctx context.Context) (sample, error) {
	group, ctx := errgroup.WithContext(ctx)
	sampling, count := denseSampling, countSlots(t.options.Rate, t.options.LatencyFor)
	hasNext := func(index int) bool { return index < count }
	sendingDone := make(chan struct{})
	if t.contestant == refreshName {
		sampling, hasNext = refreshSampling, t.startRefreshLoops(ctx, group, sendingDone)
	}

	type sampledOrder struct {
		id  int64
		due time.Time
	}
	// The buffer fits every sample until the poller times out, because a sender must never block on the poller.
	committed := make(chan sampledOrder, countSlots(2*sampling.perSecond, t.options.LatencyFor+sqlWaitTimeout))
	group.Go(func() error {
		defer close(sendingDone)
		defer close(committed)
		return t.client.sendAtRate(ctx, t.options.Rate, selectMixedKind, hasNext, func(index int, orderID int64, due time.Time) {
			if index%max(1, t.options.Rate/sampling.perSecond) == 0 {
				committed <- sampledOrder{orderID, due}
			}
		})
	})
	var timings []commandTiming
	group.Go(func() error {
		for order := range committed {
			if err := t.client.waitForOrder(ctx, order.id, sampling.pollInterval); err != nil {
				return err
			}
			timings = append(timings, commandTiming{due: order.due, visible: time.Now()})
		}
		if t.contestant == refreshName {
			return nil
		}
		return t.client.waitForSentinel(ctx)
	})
	if err := group.Wait(); err != nil {
		return sample{}, err
	}
	return sample{metrics: computeLatencyMetrics(timings)}, nil
}

// startRefreshLoops refreshes each view in its own loop, and once more after sendingDone is closed. The returned
// function ends the load when a refresh of orderDetails ends, so that the orders sample all phases of that loop equally.
func (t *sqlTrial) startRefreshLoops(ctx context.Context, group *errgroup.Group, sendingDone <-chan struct{}) (hasNextTransaction func(int) bool) {
	var isLoadOver atomic.Bool
	deadline := time.Now().Add(t.options.LatencyFor)
	for _, v := range []view{orderDetails, dailyRevenue} {
		group.Go(func() error {
			isLastRefresh := false
			return refreshView(ctx, t.env.WriteDB, v, func() bool {
				if isLastRefresh {
					return false
				}
				if v == orderDetails && time.Now().After(deadline) {
					isLoadOver.Store(true)
				}
				if isLastRefresh = isLoadOver.Load(); isLastRefresh {
					<-sendingDone
				}
				return true
			})
		})
	}
	return func(int) bool { return !isLoadOver.Load() }
}

func (t *sqlTrial) measureBulkUpdate(ctx context.Context) (s sample, _ error) {
	if err := t.env.restartComponent(ctx, stack.Projector); err != nil {
		return s, err
	}
	rowCount, startedAt := t.options.BulkRows, time.Now()
	tag, err := t.client.writeDB.Exec(ctx, `update order_lines set quantity = quantity + 1 where (order_id, line_number) <= ($1, $2)`,
		1+(rowCount-1)/linesPerOrder, 1+(rowCount-1)%linesPerOrder)
	if err != nil {
		return s, err
	}
	if tag.RowsAffected() != int64(rowCount) {
		return s, fmt.Errorf("the update changed %d rows, expected %d", tag.RowsAffected(), rowCount)
	}
	s.addMetric(time.Since(startedAt).Seconds(), "s until committed")
	if err := t.client.waitForSentinel(ctx); err != nil {
		return s, err
	}
	s.addMetric(time.Since(startedAt).Seconds(), "s until visible")
	peak, err := t.env.readPeakMegabytes(stack.Projector)
	s.addMetric(peak, peakMemoryUnit)
	return s, err
}

// measurePgbenchRate pauses Freshet's connector, so that the rate shows what capture costs the writers.
func (t *sqlTrial) measurePgbenchRate(ctx context.Context) (sample, error) {
	if t.contestant != freshetName {
		return t.runPgbench(ctx)
	}
	if err := t.env.runFreshetCommand(ctx, "connector", "pause"); err != nil {
		return sample{}, err
	}
	measured, err := t.runPgbench(ctx)
	if err := cmp.Or(err, t.env.runFreshetCommand(ctx, "connector", "resume")); err != nil {
		return sample{}, err
	}
	return measured, t.env.WaitForHeartbeat(ctx)
}

func (t *sqlTrial) runPgbench(ctx context.Context) (s sample, _ error) {
	// Both contestants start with the accounts in shared buffers, and right after a checkpoint.
	if err := queryRow(ctx, t.env.WriteDB, `create extension pg_prewarm; select pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey'); checkpoint`); err != nil {
		return s, err
	}
	output, err := exec.CommandContext(ctx, "pgbench", "--no-vacuum", "--jobs=2", "--client", strconv.Itoa(t.options.Clients), "--protocol", t.options.PgbenchProtocol,
		"--random-seed", strconv.Itoa(seed), "--time", strconv.Itoa(int(t.options.PgbenchFor.Seconds())), t.env.WriteDB).CombinedOutput()
	if err != nil {
		return s, fmt.Errorf("pgbench: %w\n%s", err, output)
	}
	match := pgbenchRatePattern.FindSubmatch(output)
	if match == nil {
		return s, fmt.Errorf("the output of pgbench has no line with tps:\n%s", output)
	}
	rate, err := strconv.ParseFloat(string(match[1]), 64)
	s.addMetric(rate, transactionRateUnit)
	return s, err
}
