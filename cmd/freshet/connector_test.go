package main

import (
	"encoding/json"
	"maps"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/connect"
)

func (t cliFixture) newConnectClient() *connect.Client {
	client, err := connect.NewClient(t.readStackFile().ConnectURL, "")
	require.NoError(t, err)
	return client
}

// expectConnectorSettings compares the named settings. An absent one equals "".
func (t cliFixture) expectConnectorSettings(expected connect.Config) {
	t.Helper()
	actual, err := t.newConnectClient().Config(t.Context())
	require.NoError(t, err)
	for name, value := range expected {
		if actual[name] != value {
			t.Errorf("%s = %q, expected %q", name, actual[name], value)
		}
	}
}

// expectTaskSettings checks, without retries, that the task runs with the expected settings.
func (t cliFixture) expectTaskSettings(expected connect.Config) {
	t.Helper()
	var tasks []struct{ Config connect.Config }
	require.NoError(t, json.Unmarshal(t.sendRequest(http.MethodGet, t.readStackFile().ConnectURL+"/connectors/freshet-outbox/tasks", "", http.StatusOK), &tasks))
	require.Len(t, tasks, 1)
	require.Subset(t, tasks[0].Config, expected)
	t.expectCommand("connector status", 0, "is RUNNING")
}

// applyUntrackedSettings edits the connector so that it has no list of overrides, as one made from connect.NewConfig.
func (t cliFixture) applyUntrackedSettings(settings connect.Config) {
	t.Helper()
	config, err := t.newConnectClient().Config(t.Context())
	require.NoError(t, err)
	maps.Copy(config, settings)
	maps.DeleteFunc(config, func(name, value string) bool { return value == "" || strings.HasPrefix(name, "freshet.") })
	require.NoError(t, t.newConnectClient().Apply(t.Context(), config))
	t.expectTaskSettings(config)
}

// checkOverridesAreKept leaves an untracked connector whose overrides checkOverridesAfterUp expects.
func (t cliFixture) checkOverridesAreKept() {
	overrides := connect.Config{"database.hostname": "localhost", "poll.interval.ms": "7", "producer.override.batch.size": ""}
	t.applyUntrackedSettings(overrides)
	t.expectCommand("migrate --set max.queue.size=9000", 0, "database.hostname, max.queue.size, poll.interval.ms, producer.override.batch.size")
	t.expectCommand("connector apply", 0)
	overrides["max.queue.size"] = "9000"
	t.expectConnectorSettings(overrides)

	t.expectCommand("connector apply --set max.queue.size=1 --unset max.queue.size", usageExitCode, "--unset max.queue.size")
	t.expectCommand("migrate --unset database.hostname --unset max.queue.size", 0)
	overrides["database.hostname"], overrides["max.queue.size"] = "127.0.0.1", ""
	t.expectConnectorSettings(overrides)

	moved := t
	moved.env = []string{writeDBVariable + "=" + strings.Replace(t.readStackFile().WriteDB, "127.0.0.1", "localhost", 1), connectURLVariable + "=" + t.readStackFile().ConnectURL}
	moved.expectCommand("connector apply", 0)
	overrides["database.hostname"] = "localhost"
	t.expectConnectorSettings(overrides)
	t.applyUntrackedSettings(connect.Config{"slot.retry.delay.ms": "600"})
}

// checkOverridesAfterUp follows `up --unset slot.retry.delay.ms`, which has moved the write database to another port.
func (t cliFixture) checkOverridesAfterUp() {
	expected, err := connect.NewConfig("", t.readStackFile().WriteDB)
	require.NoError(t, err)
	expected["poll.interval.ms"], expected["producer.override.batch.size"] = "7", ""
	t.expectConnectorSettings(expected)
}
