package stack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	startTimeout = 2 * time.Minute // allows for crash recovery on a loaded machine
	probeTimeout = 5 * time.Second

	minimumUptime    = time.Second
	readinessTimeout = 5 * time.Second
)

var errExited = errors.New("the process has exited")

// waitUntil polls check until it returns nil. It fails after startTimeout, or as soon as component exits.
func (s *Stack) waitUntil(ctx context.Context, component Component, check func(context.Context) error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		if !s.isRunning(component) {
			return struct{}{}, backoff.Permanent(errExited)
		}
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		return struct{}{}, check(ctx)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(startTimeout))
	if err = backoff.LastError(err); err == nil || ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("%s is not ready: %w\n%s ends with:\n%s", component, err, s.GetLogPath(component), s.readLogTail(component))
}

// CheckStartup is called after [Stack.StartComponent]. A service passes its liveness probe before it has checked its
// databases, so CheckStartup polls it for at least minimumUptime and until it is ready, and fails if it exits. A service
// that is not ready within readinessTimeout is not an error, since its database may be stopped on purpose: notReadyCause
// then holds its response.
func (s *Stack) CheckStartup(ctx context.Context, component Component) (notReadyCause string, _ error) {
	spec, err := s.readProcessSpec(component)
	if err != nil {
		return "", err
	}
	baseURL, isService := strings.CutSuffix(spec.Probe, "/healthz")
	if !isService {
		return "", nil
	}
	start := time.Now()
	err = s.waitUntil(ctx, component, func(ctx context.Context) error {
		if time.Since(start) < minimumUptime {
			return fmt.Errorf("its uptime is below %v", minimumUptime)
		}
		err := checkHTTPStatus(ctx, baseURL+"/readyz")
		if err != nil && time.Since(start) > readinessTimeout && s.isRunning(component) {
			notReadyCause, err = err.Error(), nil
		}
		return err
	})
	return notReadyCause, err
}

func (spec processSpec) runProbe(ctx context.Context) error {
	switch scheme, address, _ := strings.Cut(spec.Probe, "://"); scheme {
	case "postgres":
		conn, err := pgconn.Connect(ctx, spec.Probe)
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	case "tcp":
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	default:
		return checkHTTPStatus(ctx, spec.Probe)
	}
}

func checkHTTPStatus(ctx context.Context, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10)) // the status is reported even if the body is unreadable
		return fmt.Errorf("GET %s returned %s: %s", url, resp.Status, bytes.TrimSpace(body))
	}
	return nil
}

// readLogTail returns the last log lines of component's latest run, without Java stack frames.
func (s *Stack) readLogTail(component Component) string {
	const maxBytes, maxLines = 32 << 10, 12
	file, err := os.Open(s.GetLogPath(component))
	if err != nil {
		return err.Error()
	}
	defer file.Close()
	spec, _ := s.readProcessSpec(component) // on an error LogStart is 0, so earlier runs are included
	size, _ := file.Seek(0, io.SeekEnd)
	text, _ := io.ReadAll(io.NewSectionReader(file, max(spec.LogStart, size-maxBytes), maxBytes))
	var lines []string
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, "\tat ") {
			lines = append(lines, "  "+line)
		}
	}
	return strings.TrimRight(strings.Join(lines[max(0, len(lines)-maxLines):], ""), "\n")
}
