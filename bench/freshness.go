package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/order/orderevent"
)

const (
	tokenReadCount = 500
	steadyRate     = 1000
	steadyDuration = 20 * time.Second
	waiterCount    = 5000
)

func measureFreshness(ctx context.Context, t *trial) (sample, error) {
	return t.runSteps(ctx, t.measureIdle, t.measureTokenDelay, t.measureOutboxSize)
}

func (t *trial) measureIdle(_ context.Context, s *sample) error {
	time.Sleep(5 * time.Second) // let vacuums and JIT compilation finish
	elapsed, cpu, err := t.measureWork(1, func() error {
		time.Sleep(10 * time.Second)
		return nil
	})
	if err != nil {
		return err
	}
	var spent time.Duration
	for _, each := range cpu {
		spent += each
	}
	s.addMetric(100*spent.Seconds()/elapsed.Seconds(), "idle: %% of a core, whole stack")
	s.addMetric(100*cpu[stack.Connect].Seconds()/elapsed.Seconds(), "idle: %% of a core, Connect")

	var ages []float64
	for range 200 {
		header, err := fetchHeader(t.env.QueryURL + "/v1/customers/nobody")
		asOf, parseErr := time.Parse(time.RFC3339, header.Get("Fresh-As-Of"))
		if err := cmp.Or(err, parseErr); err != nil {
			return err
		}
		ages = append(ages, toMilliseconds(time.Since(asOf)))
		time.Sleep(23 * time.Millisecond)
	}
	s.addMetric(computeQuantile(ages, 0.5), "idle: age of Fresh-As-Of, ms p50")
	s.addMetric(slices.Max(ages), "idle: age of Fresh-As-Of, ms max")
	return nil
}

// measureTokenDelay measures from the commit's own timestamp, which PostgreSQL takes before it flushes the WAL.
func (t *trial) measureTokenDelay(ctx context.Context, s *sample) error {
	if err := cmp.Or(queryRow(ctx, t.env.ReadDB, `alter system set track_commit_timestamp = on`), t.env.restartComponent(ctx, stack.ReadDB)); err != nil {
		return err
	}
	respondedAt := map[string]time.Time{}
	var endToEndTimes []float64
	for range tokenReadCount {
		order := t.generatePlacements(1)[0]
		var receipt struct {
			Token string `json:"token"`
		}
		sentAt := time.Now()
		if err := callAPI(t.client.commands, order.commands[0].path, order.commands[0].body, &receipt); err != nil {
			return err
		}
		var read struct {
			Version int `json:"version"`
		}
		if err := callAPI(t.client.queries, formatOrderPath(order.orderID)+"?token="+receipt.Token, nil, &read); err != nil || read.Version != 1 {
			return cmp.Or(err, fmt.Errorf("%s was read with its token, and is at version %d", order.orderID, read.Version))
		}
		respondedAt[order.orderID], endToEndTimes = time.Now(), append(endToEndTimes, toMilliseconds(time.Since(sentAt)))
		time.Sleep(7 * time.Millisecond)
	}

	db, err := pgx.Connect(ctx, t.env.ReadDB)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	schema, err := t.env.getServingSchema(ctx)
	if err != nil {
		return err
	}
	var id string
	var committedAt time.Time
	var delays []float64
	rows, _ := db.Query(ctx, `select order_id, pg_xact_commit_timestamp(xmin) from `+schema+`.orders where pg_xact_commit_timestamp(xmin) is not null`)
	if _, err := pgx.ForEachRow(rows, []any{&id, &committedAt}, func() error {
		delays = append(delays, toMilliseconds(respondedAt[id].Sub(committedAt)))
		return nil
	}); err != nil {
		return err
	}
	s.addMetric(computeQuantile(delays, 0.5), "projector's commit to token read, ms p50")
	s.addMetric(computeQuantile(delays, 0.99), "projector's commit to token read, ms p99")
	s.addMetric(computeQuantile(endToEndTimes, 0.5), "command to token read, ms p50")
	return cmp.Or(queryRow(ctx, t.env.ReadDB, `alter system reset track_commit_timestamp`), t.env.restartComponent(ctx, stack.ReadDB))
}

func (t *trial) measureOutboxSize(ctx context.Context, s *sample) error {
	db, err := pgx.Connect(ctx, t.env.WriteDB)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	sent := make(chan error, 1)
	go func() { sent <- t.sendAtRate(ctx, steadyRate, steadyDuration, denseSampling, func(commandTiming) {}) }()
	var sizes []float64
	for {
		select {
		case err := <-sent:
			s.addMetric(computeQuantile(sizes, 0.5), "outbox rows at %s commands/s, p50", formatThousands(steadyRate))
			s.addMetric(slices.Max(sizes), "outbox rows at %s commands/s, max", formatThousands(steadyRate))
			return err
		case <-time.After(130 * time.Millisecond):
			sizes = append(sizes, 0)
			if err := db.QueryRow(ctx, `select count(*) from outbox`).Scan(&sizes[len(sizes)-1]); err != nil {
				return err
			}
		}
	}
}

// measureWaiters opens token reads, and then watch streams, for orders that are placed afterwards. Each must receive
// its order.
func measureWaiters(ctx context.Context, t *trial) (s sample, _ error) {
	for _, kind := range []string{"token reads", "watchers"} {
		if err := t.env.restartComponent(ctx, stack.Queryapi); err != nil {
			return s, err
		}
		sequences := t.generatePlacements(waiterCount)
		var responses errgroup.Group
		for _, order := range sequences {
			path := formatOrderPath(order.orderID) + "/watch"
			if kind != "watchers" {
				first := event.Stamp{Version: 1, OccurredAt: time.Now()}
				path = formatOrderPath(order.orderID) + "?token=" + event.Token{Type: orderevent.AggregateType, ID: order.orderID, Stamp: first}.String()
			}
			conn, err := net.Dial("tcp", strings.TrimPrefix(t.env.QueryURL, "http://"))
			if err != nil {
				return s, err
			}
			defer conn.Close()
			responses.Go(func() error { return waitForOrder(conn, path, order.orderID) })
		}
		time.Sleep(3 * time.Second)
		if err := cmp.Or(t.sendUntilVisible(ctx, sequences, t.generateSentinels()), responses.Wait()); err != nil {
			return s, err
		}
		peak, err := t.env.readPeakMegabytes(stack.Queryapi)
		if err != nil {
			return s, err
		}
		s.addMetric(peak, "queryapi with %s %s, peak MB", formatThousands(waiterCount), kind)
	}
	return s, nil
}

func waitForOrder(conn net.Conn, path, orderID string) error {
	_, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: localhost\r\nPrefer: wait=60\r\n\r\n", path)
	if err := cmp.Or(err, conn.SetReadDeadline(time.Now().Add(time.Minute))); err != nil {
		return err
	}
	for reader := bufio.NewReaderSize(conn, 512); ; {
		chunk, err := reader.ReadString(',')
		if strings.Contains(chunk, `"orderId":"`+orderID+`"`) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
}

func fetchHeader(url string) (http.Header, error) {
	resp, err := http.Get(url)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s returned %s: %s", url, resp.Status, body)
	}
	return resp.Header, err
}

func toMilliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
