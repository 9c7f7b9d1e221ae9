package load

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"

	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/order/orderproblem"
	"freshet.test/freshet/internal/order/orderview"
	"freshet.test/freshet/service/api"
	"freshet.test/freshet/service/problem"
)

const requestTimeout = 30 * time.Second

var (
	// rejectionStatuses reject one line, and the load continues.
	rejectionStatuses = []int{http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}
	transientStatuses = []int{
		http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}
)

type client struct {
	options      Options
	http         *http.Client
	hasConnected atomic.Bool // while false, a dial error means a wrong address and is not retried
}

func newClient(options Options) *client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, options.Concurrency
	return &client{options: options, http: &http.Client{Transport: transport, Timeout: requestTimeout}}
}

func (c *client) placeOrder(ctx context.Context, r orderRequest) (_ Outcome, reason string, _ error) {
	// With one idempotency key for each id, the command API distinguishes a retry from a different order with that id.
	header := http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {fmt.Sprintf("load-%.16x", sha256.Sum256([]byte(r.id+r.sourceID)))}}
	response, err := c.sendWithRetry(ctx, http.MethodPost, formatOrdersURL(c.options.CommandURL), header, r.body)
	switch {
	case err != nil:
		return 0, "", fmt.Errorf("the command API is unreachable: %w", err)
	case response.StatusCode == http.StatusCreated && response.Header.Get("Idempotent-Replayed") != "true":
		return Placed, "", nil
	case response.StatusCode == http.StatusCreated:
		return AlreadyPlaced, "", nil
	case response.problem.Type == orderproblem.IDTaken.Type() && r.isDerived:
		return c.classifyDuplicate(ctx, r)
	case response.problem.Type == orderproblem.KeyReused.Type():
		// The first request with this key may have been rejected, and the stored order may be this line.
		if outcome, _, err := c.compareWithStoredOrder(ctx, r); outcome != Rejected {
			return outcome, "", err
		}
		return rejectIDConflict(r)
	case response.problem.Type == orderproblem.IDTaken.Type():
		return c.compareWithStoredOrder(ctx, r)
	case slices.Contains(rejectionStatuses, response.StatusCode):
		return Rejected, cmp.Or(response.problem.Detail, response.Status), nil
	default:
		return 0, "", response.newStatusError()
	}
}

// classifyDuplicate returns the outcome for a derived id that exists, although its idempotency key was not replayed.
func (c *client) classifyDuplicate(ctx context.Context, r orderRequest) (_ Outcome, reason string, _ error) {
	switch {
	case c.options.Batch != "": // a batch identifies one file
		return AlreadyPlaced, "", nil
	case r.sourceID == "":
		return Ambiguous, "", nil
	}
	r.sourceID = ""
	outcome, reason, err := c.placeOrder(ctx, r)
	if outcome == AlreadyPlaced {
		outcome = Unattributed
	}
	return outcome, reason, err
}

func rejectIDConflict(r orderRequest) (Outcome, string, error) {
	return Rejected, fmt.Sprintf("orderId %q is taken by a different order", r.id), nil
}

// compareWithStoredOrder returns the outcome for an id that was used by another client, or by a load whose idempotency
// keys have expired.
func (c *client) compareWithStoredOrder(ctx context.Context, r orderRequest) (_ Outcome, reason string, _ error) {
	rejectAsUnverified := func(cause string) (Outcome, string, error) {
		return Rejected, fmt.Sprintf("orderId %q is taken, perhaps by this same order: %s", r.id, cause), nil
	}
	if c.options.QueryURL == "" {
		return rejectAsUnverified("set --query-url to compare them")
	}
	response, err := c.sendWithRetry(ctx, http.MethodGet, formatOrdersURL(c.options.QueryURL)+"/"+url.PathEscape(r.id), http.Header{}, nil)
	switch {
	case err != nil:
		return 0, "", fmt.Errorf("the query API is unreachable: %w", err)
	case response.StatusCode == http.StatusNotFound:
		return rejectAsUnverified("it was deleted, or has not reached the query API yet")
	case response.StatusCode != http.StatusOK:
		return 0, "", response.newStatusError()
	}
	var sent orderevent.Placed
	var stored struct {
		orderevent.Placed
		History []orderview.Change `json:"history"`
	}
	if err := errors.Join(json.Unmarshal(r.body, &sent, api.WholeNumbers), json.Unmarshal(response.body, &stored)); err != nil {
		return 0, "", fmt.Errorf("compare order %q: %w", r.id, err)
	}
	switch {
	case sent.CustomerID != stored.CustomerID, sent.Currency != stored.Currency, sent.Country != stored.Country,
		!sent.PlacedAt.IsZero() && !sent.PlacedAt.Truncate(time.Microsecond).Equal(stored.PlacedAt):
		return rejectIDConflict(r)
	case slices.Equal(sent.Lines, stored.Lines):
		return AlreadyPlaced, "", nil
	case slices.ContainsFunc(stored.History, func(c orderview.Change) bool { return c.Type == orderevent.TypeLinesChanged }):
		return rejectAsUnverified("its lines have been changed since")
	default:
		return rejectIDConflict(r)
	}
}

func formatOrdersURL(apiURL string) string { return strings.TrimSuffix(apiURL, "/") + "/v1/orders" }

type apiResponse struct {
	*http.Response
	body    []byte
	problem problem.Problem
}

func (response apiResponse) newStatusError() error {
	err := fmt.Errorf("%s %s returned %s", response.Request.Method, response.Request.URL.Redacted(), strings.TrimSuffix(response.Status+": "+response.problem.Detail, ": "))
	if strings.HasPrefix(response.Header.Get("WWW-Authenticate"), "Bearer") {
		return fmt.Errorf("%w; set FRESHET_BEARER_TOKEN to a token that it accepts", err)
	}
	return err
}

// sendWithRetry retries connection errors and transientStatuses for up to Options.RetryFor.
func (c *client) sendWithRetry(ctx context.Context, method, url string, header http.Header, body []byte) (apiResponse, error) {
	if c.options.BearerToken != "" {
		header.Set("Authorization", "Bearer "+c.options.BearerToken)
	}
	retryBackoff := backoff.NewExponentialBackOff()
	retryBackoff.InitialInterval, retryBackoff.MaxInterval = 100*time.Millisecond, 2*time.Second
	result, err := backoff.Retry(ctx, func() (response apiResponse, _ error) {
		req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
		if err != nil {
			return response, backoff.Permanent(err)
		}
		req.Header = header
		resp, err := c.http.Do(req)
		if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" && !c.hasConnected.Load() {
			return response, backoff.Permanent(err)
		}
		c.hasConnected.Store(true)
		if err != nil {
			return response, err
		}
		defer resp.Body.Close()
		response.Response = resp
		if response.body, err = io.ReadAll(resp.Body); err != nil {
			return response, err
		}
		if resp.StatusCode >= http.StatusBadRequest {
			_ = json.Unmarshal(response.body, &response.problem) // a proxy's response has no problem document
		}
		if slices.Contains(transientStatuses, resp.StatusCode) {
			return response, response.newStatusError()
		}
		return response, nil
	}, backoff.WithBackOff(retryBackoff), backoff.WithMaxElapsedTime(c.options.RetryFor))
	return result, backoff.LastError(err)
}
