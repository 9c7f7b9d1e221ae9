package main

import (
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestAllValidationErrorsAreReportedTogether(test *testing.T) {
	t := newCLIFixture(test)
	servers := []string{
		"FRESHET_NAME=My Shop", "FRESHET_WRITE_DB=postgres://owner:hunter2/x@db.example/sales", "FRESHET_CONNECT_URL=admin:hunter2@connect.example",
		"FRESHET_KAFKA_SASL_PASWORD=hunter2", "FRESHET_KAFKA_SECURITY_PROTOCOL=hunter2", "FRESHET_KAFKA_SOCKET_TIMEOUT_MS=1",
	}
	for line, commandEnv := range map[string][]string{
		"doctor":  nil,
		"status":  nil,
		"migrate": {"FRESHET_CONNECTOR_SET=hunter2"},
		"monitor": {"FRESHET_STALE_AFTER=soon", "FRESHET_INBOX_RETENTION=-1h", "FRESHET_LISTEN=:8082", "FRESHET_AUTH=off", "FRESHET_LOG_LEVEL=loud"},
	} {
		t.env = slices.Concat(commandEnv, servers)
		t.expectValidationErrors(line, "FRESHET_READ_DB", "FRESHET_KAFKA_BOOTSTRAP_SERVERS")
	}
	t.env = []string{"FRESHET_STALE_AFTER=0s"}
	t.expectValidationErrors("monitor")
	t.env = servers
	t.expectCommand("down", 0)
	t.expectCommand("version", 0, "freshet ", runtime.Version())

	t.env = []string{"FRESHET_COMMAND_URL=me:hunter2@shop.example", "FRESHET_QUERY_URL=8081", "FRESHET_BEARER_TOKEN=Bearer hunter2"}
	t.expectValidationErrors("load --concurrency 0", "--concurrency")
}

// expectValidationErrors expects one output line for each variable in t.env and for each of names.
func (t cliFixture) expectValidationErrors(line string, names ...string) {
	t.Helper()
	for _, variable := range t.env {
		name, _, _ := strings.Cut(variable, "=")
		names = append(names, name)
	}
	output := t.expectCommand(line, usageExitCode, names...)
	if strings.Count(output, "\n") != len(names) || strings.Contains(output, "hunter2") {
		t.Errorf("freshet %s: expected %d lines and no password:\n%s", line, len(names), output)
	}
}

func TestExternalServersAreNeverMixedWithNativeStack(test *testing.T) {
	t := newCLIFixture(test)
	for line, requiredVariable := range map[string]string{
		"connector apply": writeDBVariable, "connector reset": writeDBVariable, "connector pause": connectURLVariable, "verify": readDBVariable, "load": commandURLVariable,
	} {
		t.env = nil
		t.expectCommand(line, 1, "no stack is up", requiredVariable)
		t.env = []string{kafkaVariable + "=kafka.example:9092"}
		t.expectCommand(line, usageExitCode, requiredVariable+" is not set")
	}
}
