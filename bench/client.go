package main

import (
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"freshet.test/freshet/cmd/freshet/load"
	"freshet.test/freshet/internal/order/orderevent"
)

// commandSequence is one order's commands, encoded before timing starts.
type commandSequence struct {
	orderID  string
	commands []command
}

type command struct {
	method, path string
	body         []byte
}

func newCommandSequence(order load.Order, statuses []orderevent.Status) commandSequence {
	body, _ := json.Marshal(order) // it was generated, or read from JSON
	s := commandSequence{orderID: order.OrderID, commands: []command{{http.MethodPost, "/v1/orders", body}}}
	for _, status := range statuses {
		s.commands = append(s.commands, command{http.MethodPost, formatOrderPath(order.OrderID) + "/status", fmt.Appendf(nil, `{"status":%q}`, status)})
	}
	return s
}

func formatOrderPath(id string) string { return "/v1/orders/" + url.PathEscape(id) }

func countCommands(sequences []commandSequence) (count int) {
	for _, s := range sequences {
		count += len(s.commands)
	}
	return count
}

// client is built on fasthttp, which leaves the implementation more CPU than net/http would.
type client struct {
	commands, queries *fasthttp.HostClient
	// rejectionCount, if set, counts 503 responses, after which the client waits for Retry-After and retries.
	rejectionCount *atomic.Int64
	// useIdempotencyKeys gives each command a random Idempotency-Key.
	useIdempotencyKeys bool
}

// unavailableError is a 503 with a Retry-After.
type unavailableError struct {
	error
	retryAfter time.Duration
}

func newClient(commandURL, queryURL string) *client {
	newHostClient := func(url string) *fasthttp.HostClient {
		return &fasthttp.HostClient{
			Addr: strings.TrimPrefix(url, "http://"), MaxConns: 4096, MaxConnWaitTimeout: waitTimeout, ReadTimeout: waitTimeout,
			NoDefaultUserAgentHeader: true, DisablePathNormalizing: true,
		}
	}
	return &client{commands: newHostClient(commandURL), queries: newHostClient(queryURL)}
}

// callAPI sends a POST, or a GET if body is nil. It leaves response unchanged if a GET returns 404.
func callAPI(host *fasthttp.HostClient, path string, body []byte, response any) error {
	return command{http.MethodPost, path, body}.sendRequest(host, "", response)
}

func (c command) sendRequest(host *fasthttp.HostClient, key string, response any) error {
	path, body := c.path, c.body
	req, resp := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
	defer fasthttp.ReleaseRequest(req)
	defer fasthttp.ReleaseResponse(resp)
	req.SetRequestURI(path)
	req.Header.SetHost(host.Addr)
	if body != nil {
		req.Header.SetMethod(c.method)
		req.Header.SetContentType("application/json")
		req.SetBodyRaw(body)
	}
	if key != "" {
		req.Header.Set("Idempotency-Key", key)
	}
	switch err := host.Do(req, resp); {
	case err != nil:
		return fmt.Errorf("%s: %w", path, err)
	case resp.StatusCode() == http.StatusNotFound && body == nil && response != nil:
		return nil
	case resp.StatusCode() >= http.StatusMultipleChoices:
		err := fmt.Errorf("%s returned %d: %s", path, resp.StatusCode(), resp.Body())
		if seconds, _ := strconv.Atoi(string(resp.Header.Peek("Retry-After"))); seconds > 0 && resp.StatusCode() == http.StatusServiceUnavailable {
			return unavailableError{err, time.Duration(seconds) * time.Second}
		}
		return err
	case response == nil:
		return nil
	}
	return json.Unmarshal(resp.Body(), response)
}

func (c *client) sendCommand(cmd command) error {
	var key string
	if c.useIdempotencyKeys {
		key = rand.Text()
	}
	for startedAt := time.Now(); ; {
		err := cmd.sendRequest(c.commands, key, nil)
		unavailable, isUnavailable := errors.AsType[unavailableError](err)
		if !isUnavailable || c.rejectionCount == nil || time.Since(startedAt) > waitTimeout {
			return err
		}
		c.rejectionCount.Add(1)
		time.Sleep(unavailable.retryAfter)
	}
}

// sendSequences runs that many concurrent clients. Each takes the next sequence and sends its commands in order.
func (c *client) sendSequences(ctx context.Context, sequences []commandSequence, clients int) error {
	group, ctx := errgroup.WithContext(ctx)
	var nextIndex atomic.Int64
	for range clients {
		group.Go(func() error {
			for n := nextIndex.Add(1); n <= int64(len(sequences)) && ctx.Err() == nil; n = nextIndex.Add(1) {
				for _, cmd := range sequences[n-1].commands {
					if err := c.sendCommand(cmd); err != nil {
						return err
					}
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// getOrderVersion returns 0 for an order that is not visible.
func (c *client) getOrderVersion(orderID string) (int, error) {
	var order struct {
		Version int `json:"version"`
	}
	err := callAPI(c.queries, formatOrderPath(orderID), nil, &order)
	return order.Version, err
}

func (c *client) countOrders(currency string) (count int, _ error) {
	var report struct {
		Items []struct {
			Orders int `json:"orders"`
		} `json:"items"`
	}
	err := callAPI(c.queries, "/v1/reports/daily-sales?currency="+currency, nil, &report)
	for _, day := range report.Items {
		count += day.Orders
	}
	return count, err
}

func pollUntil(ctx context.Context, interval time.Duration, condition func() (bool, error)) error {
	return pollWithTimeout(ctx, interval, waitTimeout, condition)
}

func pollWithTimeout(ctx context.Context, interval, timeout time.Duration, condition func() (bool, error)) error {
	for startedAt := time.Now(); ctx.Err() == nil; sleepPrecisely(interval) {
		if ok, err := condition(); ok || err != nil {
			return err
		}
		if time.Since(startedAt) > timeout {
			return fmt.Errorf("timed out after %s waiting for the writes to be applied", timeout)
		}
	}
	return ctx.Err()
}

// sleepPrecisely is accurate to a few microseconds, whereas time.Sleep may add a millisecond.
func sleepPrecisely(d time.Duration) {
	remaining := unix.NsecToTimespec(max(0, d.Nanoseconds()))
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		err = unix.Nanosleep(&remaining, &remaining)
	}
}
