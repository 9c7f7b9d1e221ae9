package connect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"

	"freshet.test/freshet/connect/event"
)

// ErrNoConnector means that Kafka Connect does not know the deployment's connector.
var ErrNoConnector = errors.New("the connector does not exist; create it with `freshet migrate`")

// ErrInvalidConfig means that the worker has rejected a config, which [Client.Apply] has therefore not applied.
var ErrInvalidConfig = errors.New("the connector's settings were rejected")

// statusSettleTime allows for the round trip of a status through the worker's status topic.
const statusSettleTime = 300 * time.Millisecond

// Client manages one deployment's connector. Each change returns once Kafka Connect reports that it has happened.
type Client struct {
	url       string
	connector string // its path
}

// NewClient returns a client of the Kafka Connect at connectURL, which may hold a user and a password.
func NewClient(connectURL string, d event.Deployment) (*Client, error) {
	// err would expose the password. So would every later error, if a / in the password made it part of the path.
	u, err := url.Parse(connectURL)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") || strings.Contains(u.Path, "@") || strings.ContainsAny(connectURL, "?#") {
		return nil, errors.New("FRESHET_CONNECT_URL must be a URL such as https://USER:PASSWORD@connect.example:8083, with any password percent-encoded")
	}
	return &Client{url: strings.TrimSuffix(connectURL, "/"), connector: "/connectors/" + d.Connector()}, nil
}

// Apply creates or updates the connector, and restarts it if it has failed. A paused connector stays paused.
func (c *Client) Apply(ctx context.Context, config Config) error {
	current, err := c.Config(ctx)
	if err != nil && !errors.Is(err, ErrNoConnector) {
		return err
	}
	if !maps.Equal(config, current) {
		if err := c.validateConfig(ctx, config); err != nil {
			return err
		}
		if err := c.callConnector(ctx, http.MethodPut, "/config", config, nil); err != nil {
			return err
		}
	}
	if status, err := c.Status(ctx); err == nil && status.State == Failed {
		return c.Restart(ctx)
	}
	return c.waitForState(ctx, Running, Paused, Stopped)
}

// validateConfig makes the worker validate config, which includes logging in to the database.
func (c *Client) validateConfig(ctx context.Context, config Config) error {
	var validation struct {
		Configs []struct {
			Value struct {
				Name   string
				Errors []string
			}
		}
	}
	path := "/connector-plugins/" + url.PathEscape(config["connector.class"]) + "/config/validate"
	if err := c.callAPI(ctx, http.MethodPut, path, config, &validation); err != nil {
		return err
	}
	var validationErrors []string
	for _, setting := range validation.Configs {
		for _, message := range setting.Value.Errors {
			validationErrors = append(validationErrors, setting.Value.Name+": "+appendAdvice(message))
		}
	}
	if len(validationErrors) > 0 {
		return fmt.Errorf("%w; change one with --set NAME=VALUE, or remove an override with --unset NAME:\n%s", ErrInvalidConfig, strings.Join(validationErrors, "\n"))
	}
	return nil
}

// Config returns the connector's settings.
func (c *Client) Config(ctx context.Context) (config Config, err error) {
	err = c.callConnector(ctx, http.MethodGet, "/config", nil, &config)
	return config, err
}

// PluginVersions lists the versions of a connector class that are installed on the worker.
func (c *Client) PluginVersions(ctx context.Context, class string) (versions []string, _ error) {
	var plugins []struct{ Class, Version string }
	err := c.callAPI(ctx, http.MethodGet, "/connector-plugins", nil, &plugins)
	for _, plugin := range plugins {
		if plugin.Class == class {
			versions = append(versions, plugin.Version)
		}
	}
	return versions, err
}

// Status reports the connector's state.
func (c *Client) Status(ctx context.Context) (Status, error) {
	var response statusResponse
	err := c.callConnector(ctx, http.MethodGet, "/status", nil, &response)
	return response.buildStatus(), err
}

// Pause pauses the connector. Events stay in the write database's WAL until Resume.
func (c *Client) Pause(ctx context.Context) error {
	return c.changeState(ctx, http.MethodPut, "/pause", Paused)
}

// Resume continues a paused or stopped connector from its last offset.
func (c *Client) Resume(ctx context.Context) error {
	return c.changeState(ctx, http.MethodPut, "/resume", Running)
}

// Restart restarts the connector and its task.
func (c *Client) Restart(ctx context.Context) error {
	return c.changeState(ctx, http.MethodPost, "/restart?includeTasks=true", Running, Paused, Stopped)
}

// Reset deletes the connector's offsets, so that it publishes the contents of the outbox again. It calls dropSlot while
// the connector is stopped.
func (c *Client) Reset(ctx context.Context, dropSlot func(context.Context) error) error {
	if err := c.changeState(ctx, http.MethodPut, "/stop", Stopped); err != nil {
		return err
	}
	err := dropSlot(ctx)
	if err == nil {
		err = c.callConnector(ctx, http.MethodDelete, "/offsets", nil, nil)
	}
	if err != nil {
		return fmt.Errorf("the connector stays stopped until `freshet connector reset` or `resume`: %w", err)
	}
	return c.Resume(ctx)
}

func (c *Client) changeState(ctx context.Context, method, action string, expected ...State) error {
	if err := c.callConnector(ctx, method, action, nil, nil); err != nil {
		return err
	}
	return c.waitForState(ctx, expected...)
}

// waitForState returns once the connector has been in an expected state for statusSettleTime. It retries on a missing or
// failed status too, because the worker applies a change asynchronously.
func (c *Client) waitForState(ctx context.Context, expected ...State) error {
	var reachedAt time.Time
	return retryUntilTimeout(ctx, func() error {
		if err := c.checkState(ctx, expected); err != nil {
			reachedAt = time.Time{}
			return err
		}
		if reachedAt.IsZero() {
			reachedAt = time.Now()
		}
		if time.Since(reachedAt) < statusSettleTime {
			return fmt.Errorf("the connector's state has not been stable for %v", statusSettleTime)
		}
		return nil
	})
}

// checkState is one attempt of waitForState. Until the worker replaces a task, it reports the old task's status. So
// checkState first reads the settings, which the worker returns only after the restarts that it has begun.
func (c *Client) checkState(ctx context.Context, expected []State) error {
	var status Status
	isTaskCurrent, err := c.hasCurrentTaskConfig(ctx)
	if err == nil {
		status, err = c.Status(ctx)
	}
	switch {
	case errors.Is(err, ErrNoConnector):
		return err
	case err != nil:
		return backoff.Permanent(err)
	case !slices.Contains(expected, status.State):
		return errors.New(status.String())
	case status.State == Running && !isTaskCurrent: // a paused task gets new settings only after it is resumed
		return fmt.Errorf("%s, but its task still has the previous settings", status)
	}
	return nil
}

// hasCurrentTaskConfig reports whether the connector has a task with all of the connector's settings.
func (c *Client) hasCurrentTaskConfig(ctx context.Context) (bool, error) {
	config, err := c.Config(ctx)
	if err != nil {
		return false, err
	}
	var tasks []struct{ Config Config }
	if err := c.callConnector(ctx, http.MethodGet, "/tasks", nil, &tasks); err != nil || len(tasks) == 0 {
		return false, err
	}
	for name, value := range config {
		if tasks[0].Config[name] != value {
			return false, nil
		}
	}
	return true, nil
}

// callConnector calls a resource under the connector's path.
func (c *Client) callConnector(ctx context.Context, method, resource string, in, out any) error {
	err := c.callAPI(ctx, method, c.connector+resource, in, out)
	if hasStatusCode(err, http.StatusNotFound) {
		return ErrNoConnector
	}
	return err
}
