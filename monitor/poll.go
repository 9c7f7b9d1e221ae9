package monitor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/ctxtime"
	"freshet.test/freshet/internal/kafkaadmin"
	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/internal/writedb"
	"freshet.test/freshet/monitor/audit"
)

const probeTimeout = 3 * time.Second

// pollWithBaseline polls every stage, and does so twice if the diagnosis depends on which stages make progress.
func (p *Pipeline) pollWithBaseline(ctx context.Context) observation {
	baseline := p.pollStages(ctx)
	if !baseline.needsBaseline() {
		return baseline
	}
	if ctxtime.SleepForDuration(ctx, progressInterval) != nil {
		return baseline
	}
	o := p.pollStages(ctx)
	o.baseline = &baseline
	return o
}

func (o observation) needsBaseline() bool {
	return o.connect.State == connect.Running && slices.ContainsFunc(o.buildStatus(0).Reasons, func(r Reason) bool {
		return slices.Contains([]Code{connectorStalled.Code, connectorBehind.Code, projectorStalled.Code, projectorBehind.Code}, r.Code)
	})
}

func (p *Pipeline) pollStages(ctx context.Context) (o observation) {
	o.startCommand, o.directory = p.startCommand, p.directory
	var polls sync.WaitGroup
	polls.Go(func() { o.connect = p.pollConnect(ctx) })
	polls.Go(func() { o.apis = p.pollAPIs(ctx) })
	o.write = p.pollWriteDB(ctx)
	polls.Go(func() { o.writeEvidence = p.collectEvidence(ctx, WriteDB) })
	// Poll Kafka before the checkpoints, so that a record which arrives in between does not count as lag.
	o.kafka = p.pollKafka(ctx, o.listAggregateTypes())
	o.read = p.pollReadDB(ctx, o.write.PruneNumber)
	polls.Go(func() { o.staleEstimate = p.pollStaleEstimate(ctx, o.read) })
	o.readEvidence = p.collectEvidence(ctx, ReadDB)
	polls.Wait()
	return o
}

// runSteps calls steps in order, and returns the first error.
func runSteps(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (p *Pipeline) pollWriteDB(ctx context.Context) (state writeDBState) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := runSteps(
		func() (err error) { state.Outbox, err = writedb.DescribeOutbox(ctx, p.Write); return },
		func() (err error) { state.slot, err = writedb.DescribeSlot(ctx, p.Write, p.Name.Slot()); return },
		func() (err error) { state.types, err = writedb.ListAggregateTypes(ctx, p.Write); return },
		func() (err error) { state.definitions, err = p.pollDefinitions(ctx); return },
		func() (err error) { state.capturedCount, err = capture.CountInsertedRecords(ctx, p.Write); return },
		func() (err error) { state.Server, err = writedb.DescribeServer(ctx, p.Write); return },
		func() error { return postgres.CheckWritable(ctx, p.Write) },
	); err != nil {
		return writeDBState{err: err, spaceErr: p.checkFreeSpace(WriteDB)}
	}
	state.polledAt = time.Now()
	return state
}

func (p *Pipeline) pollConnect(ctx context.Context) (state connectState) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	state.Status, state.err = p.Connector.Status(ctx)
	return state
}

func (p *Pipeline) pollKafka(ctx context.Context, types []string) kafkaState {
	topics, err := p.Kafka.ReadOffsets(ctx, append(slices.Clip(types), kafkaadmin.HeartbeatType))
	if err != nil {
		return kafkaState{err: err, spaceErr: p.checkFreeSpace(Kafka)}
	}
	return kafkaState{polledAt: time.Now(), topics: topics[:len(types)], heartbeat: topics[len(types)]}
}

// pollReadDB takes a prune number that was read from the write database earlier, or 0.
func (p *Pipeline) pollReadDB(ctx context.Context, pruneNumber int64) (state readDBState) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := runSteps(
		func() (err error) { state.generations, err = p.pollGenerations(ctx, pruneNumber); return },
		func() (err error) { state.parked, err = readdb.SummarizeParkedRecords(ctx, p.Read); return },
		func() (err error) { state.jobs, state.jobSummary, err = readdb.ReadJobs(ctx, p.Read); return },
		func() (err error) { state.auditState, err = audit.ReadState(ctx, p.Read); return },
		func() (err error) { state.now, err = postgres.ReadClock(ctx, p.Read); return },
		func() error { return postgres.CheckWritable(ctx, p.Read) },
	); err != nil {
		return readDBState{err: err, spaceErr: p.checkFreeSpace(ReadDB)}
	}
	state.polledAt = time.Now()
	return state
}

func (p *Pipeline) pollGenerations(ctx context.Context, pruneNumber int64) (observed []observedGeneration, _ error) {
	generations, err := readdb.ListGenerations(ctx, p.Read, "")
	if err != nil {
		return nil, err
	}
	for _, g := range generations {
		if g.State == readdb.Retired {
			continue
		}
		state := observedGeneration{Generation: g}
		err := runSteps(
			func() (err error) { state.checkpoints, err = readdb.ListCheckpoints(ctx, p.Read, g); return },
			func() (err error) {
				_, state.isComplete, err = readdb.ReadPruneNumber(ctx, p.Read, g, pruneNumber)
				return
			},
			func() (err error) { state.freshAsOf, err = readdb.ReadFreshAsOf(ctx, p.Read, g); return },
		)
		if err == nil && g.ReadsRows() {
			if state.rows, err = readdb.ReadRowsState(ctx, p.Read, g); errors.Is(err, pgx.ErrNoRows) { // it was truncated
				err = nil
			}
		}
		if err != nil && !postgres.IsUndefinedTable(err) {
			return nil, err
		}
		observed = append(observed, state)
	}
	return observed, nil
}
