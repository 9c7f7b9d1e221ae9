package connect

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// retryTimeout bounds a rebalance or a state change.
const retryTimeout = 30 * time.Second

var httpClient = &http.Client{Timeout: 2 * time.Minute} // Connect itself times a request out after 90 s

// responseError is an error response of the REST API.
type responseError struct {
	status  int
	Message string `json:"message"`
}

func (e *responseError) Error() string {
	return fmt.Sprintf("Kafka Connect returned %d %s: %s", e.status, http.StatusText(e.status), e.Message)
}

func hasStatusCode(err error, status int) bool {
	responseErr, ok := errors.AsType[*responseError](err)
	return ok && responseErr.status == status
}

// isRebalancing also accepts the 500 with which Connect reports a RebalanceNeededException.
func isRebalancing(err error) bool {
	return hasStatusCode(err, http.StatusConflict) || hasStatusCode(err, http.StatusInternalServerError) && strings.Contains(err.Error(), "rebalance is expected")
}

// callAPI sends a request, and retries it while the workers are rebalancing. in and out may be nil.
func (c *Client) callAPI(ctx context.Context, method, path string, in, out any) error {
	return retryUntilTimeout(ctx, func() error {
		err := c.sendRequest(ctx, method, path, in, out)
		if err == nil || isRebalancing(err) {
			return err
		}
		return backoff.Permanent(err)
	})
}

func (c *Client) sendRequest(ctx context.Context, method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, &body)
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := httpClient.Do(req)
	if err != nil {
		return fmt.Errorf("cannot reach Kafka Connect: %w", err)
	}
	defer resp.Body.Close()

	decoder := json.NewDecoder(io.LimitReader(resp.Body, 16<<20))
	if resp.StatusCode >= http.StatusMultipleChoices {
		responseErr := &responseError{status: resp.StatusCode}
		_ = decoder.Decode(responseErr) // a proxy's response may not be JSON; the status code is still reported
		if responseErr.status == http.StatusUnauthorized {
			responseErr.Message = "FRESHET_CONNECT_URL needs the right user and password, as in https://USER:PASSWORD@HOST"
		}
		return responseErr
	}
	if out == nil {
		return nil
	}
	if err := decoder.Decode(out); err != nil {
		return fmt.Errorf("the response to %s %s is not Kafka Connect's: %w", method, path, err)
	}
	return nil
}

func retryUntilTimeout(ctx context.Context, attempt func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, attempt() },
		backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(retryTimeout))
	return backoff.LastError(err)
}
