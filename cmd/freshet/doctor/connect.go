package doctor

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"freshet.test/freshet/connect"
	"freshet.test/freshet/monitor"
)

const connectorClass = "io.debezium.connector.postgresql.PostgresConnector"

// minDebeziumVersion is a major and a minor version. 3.6.1 can lose rows on a restart.
var minDebeziumVersion = []int{3, 7}

// requiredSettingPrefixes match the settings that Freshet's guarantees depend on. The others only tune the connector.
var requiredSettingPrefixes = []string{
	"connector.class", "plugin.name", "publication.name", "slot.name", "topic.prefix", "table.include.list", "snapshot.mode",
	"heartbeat.", "transforms", "key.converter", "value.converter",
}

var secretSettingPattern = regexp.MustCompile(`(password|secret|jaas\.config|keystore\.key)$`)

func (c *checker) checkConnect(ctx context.Context) {
	const stage = monitor.Connect
	if c.runCheck(ctx, stage, "debezium", c.checkDebezium) && c.runCheck(ctx, stage, "settings", c.checkConnectorSettings) {
		c.runCheck(ctx, stage, "connector", c.checkConnectorState)
	}
}

func (c *checker) checkDebezium(ctx context.Context) finding {
	versions, err := c.pipeline.Connector.PluginVersions(ctx, connectorClass)
	if err != nil {
		return c.newUnreachableFailure(monitor.Connect, err)
	}
	return checkDebeziumVersions(versions)
}

// checkDebeziumVersions requires one version of at least minDebeziumVersion, since a worker uses its latest.
func checkDebeziumVersions(versions []string) finding {
	const installFix = "put debezium-connector-postgres 3.7 or later on the worker's plugin.path, and restart it"
	for _, version := range versions {
		var major, minor int
		if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && slices.Compare([]int{major, minor}, minDebeziumVersion) >= 0 {
			return newSuccess("version %s", version)
		}
	}
	if len(versions) == 0 {
		return newFailure(installFix, "the worker lacks Debezium's PostgreSQL connector")
	}
	return newFailure(installFix, "version %s is too old", joinNames(versions))
}

// checkConnectorSettings never reports a value of the worker's, which could be a secret.
func (c *checker) checkConnectorSettings(ctx context.Context) finding {
	const applyFix = "freshet connector apply"
	expected, err := connect.NewConfig(c.pipeline.Name, c.servers.WriteDB)
	if err == nil {
		c.connectorConfig, err = c.pipeline.Connector.Config(ctx)
	}
	if errors.Is(err, connect.ErrNoConnector) {
		return newFailure(applyFix, "Kafka Connect has no connector %s", c.pipeline.Name.Connector())
	} else if err != nil {
		return classifyError(err)
	}
	var mismatched, tuned []string
	actual := c.connectorConfig.TrimCaptureLists()
	for name := range expected {
		switch {
		case actual[name] == expected[name] || strings.HasPrefix(name, "database."): // the worker may use its own address and role
		case slices.ContainsFunc(requiredSettingPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }):
			mismatched = append(mismatched, name)
		default:
			tuned = append(tuned, name)
		}
	}
	const maxInFlight = "producer.override.max.in.flight.requests.per.connection"
	if requestCount, isSet := c.connectorConfig[maxInFlight]; isSet && requestCount != "1" && requestCount != expected[maxInFlight] {
		mismatched = append(mismatched, maxInFlight)
	}
	var exposed []string
	for name, value := range c.connectorConfig {
		if secretSettingPattern.MatchString(name) && value != "" && !strings.Contains(value, "${") {
			exposed = append(exposed, name)
		}
	}
	switch {
	case len(mismatched) > 0:
		return newFailure(applyFix+" --unset "+strings.Join(slices.Sorted(slices.Values(mismatched)), " --unset "), "these differ from what Freshet needs: %s", joinNames(mismatched))
	case len(exposed) > 0:
		return newWarning("name a config provider instead, such as ${env:"+connect.PasswordVariable+"}; then "+applyFix,
			"anyone who can reach Kafka Connect can read %s", joinNames(exposed))
	case len(tuned) > 0:
		return newSuccess("as Freshet needs them, with your own %s", joinNames(tuned))
	}
	return newSuccess("as Freshet needs them")
}

func (c *checker) checkConnectorState(ctx context.Context) finding {
	status, err := c.pipeline.Connector.Status(ctx)
	switch {
	case err != nil:
		return classifyError(err)
	case status.State == connect.Running:
		return newSuccess("%v", status)
	case status.State == connect.Paused || status.State == connect.Stopped:
		return newFailure("freshet connector resume", "%v", status)
	}
	return newFailure("freshet connector restart", "%v", status)
}
