package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/internal/provision"
)

// sqlWaitTimeout bounds a wait for the views, which may include two full refreshes or a bulk update.
const sqlWaitTimeout = 15 * time.Minute

type sqlOptions struct {
	Contestants []implementationName `default:"${sqlContestants}" enum:"${sqlContestants}" help:"The contestants. Each has only the measures that apply to it."`
	Orders      int                  `default:"100000" help:"The number of orders in sql-transactions and sql-cpu-small."`
	LargeOrders int                  `default:"1000000" help:"The number of orders in sql-build, sql-latency, sql-cpu-large and sql-bulk-update."`
	LargeRounds int                  `default:"1" help:"Replaces --rounds for the measures at --sql-large-orders."`
	Clients     int                  `default:"8" help:"How many clients send at once, also in pgbench."`
	Rate        int                  `default:"200" help:"The transactions a second in sql-latency and the CPU measures."`
	BulkRows    int                  `default:"1000000" help:"The number of order lines that sql-bulk-update changes."`

	JVMWarmUp       time.Duration `name:"jvm-warm-up" default:"15s" help:"The length of the untimed load before the first round."`
	WarmUp          time.Duration `default:"1s" help:"The length of the untimed load before each trial."`
	TransactionsFor time.Duration `default:"6s" help:"The length of the load in sql-transactions."`
	LatencyFor      time.Duration `default:"10s" help:"The length of the load in sql-latency. For refresh it is rounded up to whole refreshes."`
	CPUFor          time.Duration `name:"cpu-for" default:"5s" help:"The length of each of the two loads in a CPU measure."`
	PgbenchFor      time.Duration `default:"6s" help:"The length of the load in sql-pgbench, in whole seconds."`
	PgbenchScale    int           `default:"8" help:"pgbench's scale factor."`
	PgbenchProtocol string        `default:"prepared" enum:"simple,extended,prepared" help:"pgbench's query mode."`
}

func (o *sqlOptions) validateRanges(measureNames []string) error {
	switch {
	case min(o.Orders, o.LargeOrders, o.LargeRounds, o.Clients, o.Rate, o.BulkRows, o.PgbenchScale) < 1 || min(o.JVMWarmUp, o.WarmUp) < 0:
		return errors.New("the --sql-* sizes, rounds, clients and rate must be at least 1, and warm-ups at least 0")
	case min(o.TransactionsFor, o.LatencyFor, o.CPUFor, o.PgbenchFor) < time.Second:
		return errors.New("each --sql-*-for must be at least 1s")
	case slices.Contains(measureNames, sqlBulkUpdate) && o.BulkRows > o.LargeOrders*linesPerOrder:
		return fmt.Errorf("--sql-bulk-rows is %d, but --sql-large-orders has only %d lines", o.BulkRows, o.LargeOrders*linesPerOrder)
	}
	return nil
}

// runSQLTrials runs the selected measures of each group, in rounds that rotate the contestants.
func (b *benchmark) runSQLTrials(ctx context.Context, env *environment) error {
	o := b.options.SQL
	isAvailable, err := hasPgIVM(ctx, env.WriteDB)
	if err != nil {
		return err
	}
	if !isAvailable && slices.Contains(o.Contestants, pgIVMName) {
		logProgress("Skipping %s: the PostgreSQL server does not have the extension", pgIVMName)
		o.Contestants = slices.DeleteFunc(slices.Clone(o.Contestants), func(name implementationName) bool { return name == pgIVMName })
	}
	if o.JVMWarmUp > 0 && slices.Contains(o.Contestants, freshetName) {
		logProgress("Warming the JVMs")
		warmUpOptions := o
		warmUpOptions.WarmUp = o.JVMWarmUp
		if _, err := runSQLTrial(ctx, warmUpOptions, env, freshetName, newOrderDataSet(o.Orders), nil); err != nil {
			return err
		}
	}
	for _, group := range []struct {
		data       dataSet
		roundCount int
		measures   []sqlMeasure
	}{
		{newPgbenchDataSet(o.PgbenchScale), b.options.Rounds, pgbenchMeasures},
		{newOrderDataSet(o.Orders), b.options.Rounds, smallSQLMeasures},
		{newOrderDataSet(o.LargeOrders), o.LargeRounds, largeSQLMeasures},
	} {
		selectMeasures := func(name implementationName) []sqlMeasure {
			return slices.DeleteFunc(slices.Clone(group.measures), func(m sqlMeasure) bool {
				return !slices.Contains(b.options.Measures, m.name) || !slices.Contains(m.contestants, name)
			})
		}
		names := slices.DeleteFunc(slices.Clone(o.Contestants), func(name implementationName) bool { return len(selectMeasures(name)) == 0 })
		for round := 0; round < group.roundCount && len(names) > 0; round++ {
			for _, name := range rotateContestants(names, round, group.roundCount) {
				b.recordTrial(ctx, fmt.Sprintf("%s, round %d of %d", group.data.template, round+1, group.roundCount), name, func() ([]sample, error) {
					return runSQLTrial(ctx, o, env, name, group.data, selectMeasures(name))
				})
			}
		}
	}
	return nil
}

// sqlTrial is one contestant's run on a new clone of a data set.
type sqlTrial struct {
	options       sqlOptions
	env           *environment
	contestant    implementationName
	client        *sqlClient
	buildDuration time.Duration
}

// runSQLTrial returns no sample unless the views equal their SELECT at the end.
func runSQLTrial(ctx context.Context, o sqlOptions, env *environment, name implementationName, data dataSet, selected []sqlMeasure) (samples []sample, err error) {
	t := &sqlTrial{options: o, env: env, contestant: name}
	if err := t.setUpDatabases(ctx, data); err != nil {
		return nil, err
	}
	if data.orderCount > 0 && name != copyName {
		if t.client, err = newSQLClient(ctx, env.WriteDB, env.getViewsDB(name), o.Clients, data.orderCount); err != nil {
			return nil, err
		}
		defer t.client.closePools()
		if _, err := t.sendUntilVisible(ctx, o.WarmUp); err != nil {
			return nil, fmt.Errorf("warm up: %w", err)
		}
	}
	for _, m := range selected {
		measured, err := m.runMeasure(t, ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.name, err)
		}
		samples = append(samples, labelSample(measured, name, m.name))
	}
	if name == noViewsName {
		return samples, nil
	}
	for _, v := range data.views {
		if err := v.verifyRows(ctx, env.WriteDB, env.getViewsDB(name)); err != nil {
			return nil, err
		}
	}
	return samples, nil
}

// setUpDatabases clones data and builds the views. Only Freshet's trials have a connector and services.
func (t *sqlTrial) setUpDatabases(ctx context.Context, data dataSet) error {
	if err := t.env.createTemplate(ctx, data); err != nil {
		return fmt.Errorf("load %s: %w", data.template, err)
	}
	if err := t.env.resetState(ctx, data.template); err != nil {
		return err
	}
	if t.contestant == freshetName {
		if _, err := provision.MigrateDeployment(ctx, t.env.GetServers(), provision.Plan{Partitions: provision.DefaultPartitions, SQLProjections: true}); err != nil {
			return err
		}
		if err := t.env.startServices(ctx); err != nil {
			return err
		}
	}
	startedAt := time.Now()
	if err := t.env.buildViews(ctx, t.contestant, data.views); err != nil {
		return fmt.Errorf("build the views: %w", err)
	}
	t.buildDuration = time.Since(startedAt)
	return vacuumAndCheckpoint(ctx, t.env.getViewsDB(t.contestant))
}

// sendUntilVisible sends at the peak rate, and returns the number of transactions. The rivals in the write database
// need no wait: pg_ivm and the triggers are synchronous, and refresh runs only in its measure.
func (t *sqlTrial) sendUntilVisible(ctx context.Context, duration time.Duration) (int, error) {
	count, err := t.client.sendAtPeakRate(ctx, duration)
	if err != nil || t.contestant != freshetName {
		return count, err
	}
	return count, t.client.waitForSentinel(ctx)
}

func (t *sqlTrial) listProcesses() map[stack.Component]int {
	return t.env.getPIDs(slices.Concat(servers, t.env.services))
}
