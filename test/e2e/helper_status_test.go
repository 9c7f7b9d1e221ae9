package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/test/testutil"
)

// summarizeStatus formats the state and the first reason, as in "down: kafka-down at kafka".
func summarizeStatus(s monitor.Status) string {
	if len(s.Reasons) == 0 {
		return string(s.State)
	}
	return fmt.Sprintf("%s: %s at %s", s.State, s.Reasons[0].Code, s.Reasons[0].Stage)
}

// statusClient reads a pipeline's status and explanations through the CLI or the monitor's HTTP API.
type statusClient struct {
	name         string
	getStatus    func() (monitor.Status, error)
	explainOrder func(id string) (monitor.Explanation, error)
}

func newHTTPStatusClient(monitorURL string) statusClient {
	return statusClient{
		name: "HTTP",
		getStatus: func() (s monitor.Status, err error) {
			err = sendRequest(http.MethodGet, monitorURL+"/v1/status", nil).decodeJSON(&s)
			return s, err
		},
		explainOrder: func(id string) (e monitor.Explanation, err error) {
			err = sendRequest(http.MethodGet, monitorURL+"/v1/explain/order/"+url.PathEscape(id), nil).decodeJSON(&e)
			return e, err
		},
	}
}

func (p *pipeline) newCLIStatusClient(t *testing.T) statusClient {
	decodeOutput := func(v any, args ...string) (exitCode int, _ error) {
		output, exitCode := p.runCLI(t, append(args, "--json")...)
		if err := json.NewDecoder(strings.NewReader(output)).Decode(v); err != nil {
			return exitCode, fmt.Errorf("%w in %s", err, output)
		}
		return exitCode, nil
	}
	return statusClient{
		name: "CLI",
		getStatus: func() (s monitor.Status, err error) {
			exitCode, err := decodeOutput(&s, "status")
			if err == nil && (exitCode == 0) != (s.State == monitor.OK) {
				t.Errorf("freshet status exits with %d in the state %s", exitCode, s.State)
			}
			return s, err
		},
		explainOrder: func(id string) (e monitor.Explanation, err error) {
			_, err = decodeOutput(&e, "explain", "order", id)
			return e, err
		},
	}
}

// waitForStatus returns the first status for which summarizeStatus returns expected.
func (client statusClient) waitForStatus(t *testing.T, expected string) (s monitor.Status) {
	t.Helper()
	testutil.WaitUntil(t, func() (err error) {
		if s, err = client.getStatus(); err == nil && summarizeStatus(s) != expected {
			return fmt.Errorf("%s client: got %s %+v, expected %s", client.name, s.State, s.Reasons, expected)
		}
		return err
	})
	return s
}

// waitForVerdict takes expected in the form "VERDICT at STAGE, WRITE_VERSION/READ_VERSION: FIX".
func (client statusClient) waitForVerdict(t *testing.T, id, expected string) (e monitor.Explanation) {
	t.Helper()
	testutil.WaitUntil(t, func() (err error) {
		e, err = client.explainOrder(id)
		actual := fmt.Sprintf("%s at %s, %s/%s: %s", e.Verdict, formatNullable(e.Stage), formatNullable(e.WriteVersion), formatNullable(e.ReadVersion), trimDirFlag(formatNullable(e.Fix)))
		if err == nil && actual != expected {
			return fmt.Errorf("%s client: got %q (%s), expected %q", client.name, actual, e.Message, expected)
		}
		return err
	})
	return e
}

func formatNullable[T any](value *T) string {
	if value == nil {
		return "null"
	}
	return fmt.Sprint(*value)
}

// statusSummary is a subset of the monitor's status. It is the zero value if the monitor is unreachable.
type statusSummary struct {
	State                            string
	Reasons                          []reasonSummary
	StaleObjects, DeadLetters, Drift int
}

type reasonSummary struct{ Code, Message string }

func (p *pipeline) getStatusSummary() (status statusSummary) {
	_ = json.Unmarshal(sendRequest(http.MethodGet, p.MonitorURL+"/v1/status", nil).body, &status)
	return status
}

func (f *fixture) waitForCondition(description string, isSatisfied func(statusSummary) bool) {
	f.t.Helper()
	testutil.WaitUntil(f.t, func() error {
		if status := f.getStatusSummary(); !isSatisfied(status) {
			return fmt.Errorf("expected %s, got %+v", description, status)
		}
		return nil
	})
}

func (f *fixture) waitUntilHealthy() {
	f.t.Helper()
	f.waitForCondition("ok", func(status statusSummary) bool { return status.State == "ok" })
}

func (f *fixture) waitForReasonCodes(codes ...string) {
	f.t.Helper()
	f.waitForCondition(fmt.Sprint("the reasons ", codes), func(status statusSummary) bool {
		return !slices.ContainsFunc(codes, func(code string) bool {
			return !slices.ContainsFunc(status.Reasons, func(r reasonSummary) bool { return r.Code == code })
		})
	})
}

func (f *fixture) waitForReasonMessage(code, message string) {
	f.t.Helper()
	f.waitForCondition(code, func(status statusSummary) bool {
		return slices.ContainsFunc(status.Reasons, func(r reasonSummary) bool {
			return r.Code == code && strings.Contains(r.Message, message)
		})
	})
}

// suspendAudit stops the monitor and revokes the projectors' audit privilege, until resume is called.
func (p *pipeline) suspendAudit(t *testing.T) (resume func()) {
	t.Helper()
	grant := execWithUndo(t, p.readDB,
		`revoke insert on freshet.projector_audit from freshet_projector`, `grant insert on freshet.projector_audit to freshet_projector`)
	startMonitor := p.stopComponents(t, p.StopComponent, stack.Monitor)
	return func() { startMonitor(); grant() }
}
