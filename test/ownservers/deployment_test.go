package ownservers

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/doctor"
	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

// deployment is one FRESHET_NAME in an environment.
type deployment struct {
	*environment
	name               string
	connectorOverrides []string
}

// newDeployment grants the ACLs of the deployment guide. producer is the Kafka user of the connector's producer.
func (e *environment) newDeployment(t *testing.T, name, producer string) *deployment {
	e.createUsersAndACLs(t, e.guide.replaceStrings("shop", name).parseACLs(t, func(user string) string {
		if user == "connector" {
			return producer
		}
		return name + "-" + user
	}))
	return &deployment{environment: e, name: name}
}

// formatDirectURL returns the URL of the database NAME_databaseSuffix for the role NAME_roleSuffix.
func (d *deployment) formatDirectURL(roleSuffix, databaseSuffix string) string {
	role := d.name + "_" + roleSuffix
	address := url.URL{Scheme: "postgres", User: url.UserPassword(role, d.leakDetector.getPassword(role)), Host: d.postgresAddress, Path: d.name + "_" + databaseSuffix}
	return address.String() + "?sslmode=verify-full&pool_max_conns=16&sslrootcert=" + d.resolvePath("ca.pem")
}

// formatPooledURL is formatDirectURL for a connection through PgBouncer.
func (d *deployment) formatPooledURL(roleSuffix, databaseSuffix string) string {
	address := strings.Replace(d.formatDirectURL(roleSuffix, databaseSuffix), d.postgresAddress, d.poolerAddress, 1)
	if !d.poolerSupportsPrepare {
		address += "&default_query_exec_mode=cache_describe"
	}
	return address
}

// variables is a process's complete list of environment variables. The last value of a duplicate name takes effect.
type variables []string

func (vars variables) withOverrides(overrides ...string) variables {
	return slices.Concat(vars, overrides)
}

func (d *deployment) buildVariables(formatURL func(roleSuffix, databaseSuffix string) string, roleSuffix, kafkaUser string) variables {
	kafkaUser = d.name + "-" + kafkaUser
	return variables{
		"FRESHET_NAME=" + d.name, "FRESHET_LOG_LEVEL=debug",
		"FRESHET_WRITE_DB=" + formatURL(roleSuffix, "write"), "FRESHET_READ_DB=" + formatURL(roleSuffix, "read"),
		"FRESHET_CONNECT_URL=" + d.formatConnectURL(), "FRESHET_CONNECTOR_SET=" + strings.Join(d.connectorOverrides, ";"),
		"FRESHET_KAFKA_BOOTSTRAP_SERVERS=" + d.brokerAddress, "FRESHET_KAFKA_SECURITY_PROTOCOL=SASL_SSL", "FRESHET_KAFKA_SSL_CA_LOCATION=" + d.resolvePath("ca.pem"),
		"FRESHET_KAFKA_SASL_MECHANISM=SCRAM-SHA-512", "FRESHET_KAFKA_SASL_USERNAME=" + kafkaUser, "FRESHET_KAFKA_SASL_PASSWORD=" + d.leakDetector.getPassword(kafkaUser),
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + d.collectorURL, "OTEL_BSP_SCHEDULE_DELAY=100",
	}
}

func (d *deployment) getOwnerVariables() variables {
	return d.buildVariables(d.formatDirectURL, "owner", "migrate")
}

func (d *deployment) getProjectorVariables() variables {
	return d.buildVariables(d.formatPooledURL, "projector", "projector")
}

func (d *deployment) getMonitorVariables() variables {
	return d.buildVariables(d.formatPooledURL, "monitor", "monitor")
}

func (d *deployment) getDoctorVariables() variables {
	return d.buildVariables(d.formatPooledURL, "monitor", "migrate")
}

func (e *environment) parseCommandLine(commandLine string) []string {
	words := strings.Fields(commandLine)
	if !filepath.IsAbs(words[0]) {
		words[0] = filepath.Join(e.binDir, words[0])
	}
	return words
}

// tryRunCommand runs commandLine, records its output for the leak check, and returns its standard output.
func (e *environment) tryRunCommand(vars variables, commandLine string) (string, error) {
	words := e.parseCommandLine(commandLine)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Env = vars
	stdout, stderr, err := testutil.RunCommand(cmd)
	e.leakDetector.recordOutput(commandLine, []byte(stdout+stderr))
	return stdout, err
}

func (e *environment) runCommand(t *testing.T, vars variables, commandLine string) string {
	t.Helper()
	output, err := e.tryRunCommand(vars, commandLine)
	require.NoError(t, err)
	return output
}

// expectCommandFailure checks that commandLine exits with a nonzero code and prints each of substrings.
func (e *environment) expectCommandFailure(t *testing.T, vars variables, commandLine string, substrings ...string) {
	t.Helper()
	_, err := e.tryRunCommand(vars, commandLine)
	if _, exited := errors.AsType[*exec.ExitError](err); !exited || slices.ContainsFunc(substrings, func(p string) bool { return !strings.Contains(err.Error(), p) }) {
		t.Errorf("%s: expected a failure with %q, got %v", commandLine, substrings, err)
	}
}

// startService starts commandLine as a component of the stack, and returns its URL.
func (d *deployment) startService(t *testing.T, component string, vars variables, commandLine string) string {
	t.Helper()
	address := reserveAddress(t)
	d.startCustomComponent(t, stack.Component(d.name+"-"+component), stack.CustomComponent{
		Command: d.parseCommandLine(commandLine), Env: vars.withOverrides("FRESHET_LISTEN=" + address), Listen: address, Probe: "http://" + address + "/healthz",
	})
	return "http://" + address
}

// sendRequest returns the response's headers and body. A non-2xx status is an error.
func (e *environment) sendRequest(method, address, body string) (http.Header, string, error) {
	req, err := http.NewRequest(method, address, strings.NewReader(body))
	if err != nil {
		return nil, "", err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Prefer", "wait=60")
	req.Header.Set("Traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, "", err
	}
	defer resp.Body.Close()
	responseBody, err := io.ReadAll(resp.Body)
	e.leakDetector.recordOutput(req.URL.Redacted(), responseBody)
	if resp.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s returned %s: %s", req.URL.Redacted(), resp.Status, responseBody)
	}
	return resp.Header, string(responseBody), err
}

// listFailedChecks returns the checks of "freshet doctor" whose result is not ok.
func (d *deployment) listFailedChecks(t *testing.T, vars variables) []doctor.Check {
	t.Helper()
	output, err := d.tryRunCommand(vars, "freshet doctor --json")
	var report doctor.Report
	if json.Unmarshal([]byte(output), &report) != nil || len(report.Checks) == 0 {
		t.Fatal(output, err)
	}
	return slices.DeleteFunc(report.Checks, func(c doctor.Check) bool { return c.Result == doctor.OK })
}

func (d *deployment) waitUntilHealthy(t *testing.T) {
	t.Helper()
	testutil.WaitUntil(t, func() error {
		_, err := d.tryRunCommand(d.getMonitorVariables(), "freshet status")
		return err
	})
	if failedChecks := append(d.listFailedChecks(t, d.getDoctorVariables()), d.listFailedChecks(t, d.getOwnerVariables())...); len(failedChecks) > 0 {
		t.Errorf("unexpected failed checks: %+v", failedChecks)
	}
}

// fetchConnectorResources requests every Connect REST resource of the connector, for the leak check.
func (d *deployment) fetchConnectorResources(t *testing.T) {
	t.Helper()
	connector := d.formatConnectURL() + "/connectors/" + d.name + "-freshet-outbox"
	for _, resource := range []string{"", "/status", "/tasks", "/offsets", "/topics"} {
		_, _, err := d.sendRequest(http.MethodGet, connector+resource, "")
		require.NoError(t, err)
	}
	_, config, err := d.sendRequest(http.MethodGet, connector+"/config", "")
	require.NoError(t, err)
	_, _, err = d.sendRequest(http.MethodPut, d.formatConnectURL()+"/connector-plugins/PostgresConnector/config/validate", config)
	require.NoError(t, err)
}
