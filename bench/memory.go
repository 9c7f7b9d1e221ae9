package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/cmd/freshet/stack"
)

// longStall is well within a command's timeout, so that the outcome of each is known.
const longStall = 3 * time.Second

// measureMemory reports peak resident memory. A service's peak resets when it restarts.
func measureMemory(ctx context.Context, t *trial) (sample, error) {
	return t.runSteps(ctx, t.measureMemoryAtPeakRate, t.measureMemoryOnBacklogs, t.newOverloadStep(5000, 0), t.newOverloadStep(10_000, 0), t.newOverloadStep(10_000, longStall))
}

func (t *trial) addPeakMemory(s *sample, component stack.Component, label string) error {
	peak, err := t.env.readPeakMegabytes(component)
	s.addMetric(peak, "%s: %s's peak MB", label, component)
	return err
}

func (t *trial) measureMemoryAtPeakRate(ctx context.Context, s *sample) error {
	err := s.mergeSample(t.measureEndToEndRate(ctx, "top rate: commands/s", t.generateLifeCycles(t.Commands)))
	for _, component := range t.env.services {
		err = cmp.Or(err, t.addPeakMemory(s, component, "top rate"))
	}
	return err
}

func (t *trial) measureMemoryOnBacklogs(ctx context.Context, s *sample) error {
	measureBacklog := func(name string, phases ...[]commandSequence) error {
		if _, err := t.measureCatchUpRate(ctx, "events/s", phases...); err != nil {
			return err
		}
		return t.addPeakMemory(s, stack.Projector, name)
	}
	if err := measureBacklog("a backlog of small orders", t.generateLifeCycles(t.Backlog)); err != nil {
		return err
	}
	large := groupByStep(t.generateLifeCycles(1+t.Backlog/64, newLineCountEdit(maxLines)))
	name := fmt.Sprintf("%s orders of %s lines", formatThousands(len(large[0])), formatThousands(maxLines))
	if err := measureBacklog("a backlog of "+name, large[0]); err != nil {
		return err
	}
	// These events are small, but the states that they load are large.
	if err := measureBacklog("a backlog of status changes to "+name, large[1:]...); err != nil {
		return err
	}
	return t.addPeakMemory(s, stack.Commandsvc, name)
}

// newOverloadStep places orders from more clients than the command service queues, while the write database is blocked
// for stall. A 503 without Retry-After fails the step. So does a rejected command that was executed, because its retry
// gets 409.
func (t *trial) newOverloadStep(clients int, stall time.Duration) func(context.Context, *sample) error {
	return func(ctx context.Context, s *sample) error {
		if err := t.env.restartComponent(ctx, stack.Commandsvc); err != nil {
			return err
		}
		t.closeIdleConnections()
		overloadClient, sequences := newClient(t.env.CommandURL, t.env.QueryURL), t.generatePlacements(2*clients)
		overloadClient.rejectionCount, overloadClient.commands.MaxConns = new(atomic.Int64), clients
		overloadClient.commands.Dial = func(address string) (net.Conn, error) { return net.DialTimeout("tcp", address, waitTimeout) }
		defer overloadClient.commands.CloseIdleConnections()

		name := formatThousands(clients) + " clients"
		if stall > 0 {
			name += fmt.Sprintf(", the write DB stalled for %s", stall)
			db, err := pgx.Connect(ctx, t.env.WriteDB)
			if err != nil {
				return err
			}
			_, err = db.Exec(ctx, `begin; lock table outbox in share mode`)
			time.AfterFunc(stall, func() { _ = db.Close(ctx) }) // releases the lock, even on an error
			if err != nil {
				return err
			}
		}
		if err := overloadClient.sendSequences(ctx, sequences, clients); err != nil {
			return err
		}
		s.addMetric(float64(overloadClient.rejectionCount.Load()), "%s: answers of 503 with Retry-After, to %s commands", name, formatThousands(len(sequences)))
		return t.addPeakMemory(s, stack.Commandsvc, name)
	}
}
