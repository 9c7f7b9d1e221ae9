package stack

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"freshet.test/freshet/connect"
)

//go:embed kafka.properties
var kafkaProperties string

// The JVMs run in the stack's directory, so these paths need no escaping in a properties file or a URL.
const (
	brokerFile  = runDirectory + "/kafka.properties"
	workerFile  = runDirectory + "/worker.properties"
	loggingFile = runDirectory + "/log4j2.properties"
)

// setTimerSlackScript allows Linux to delay timers by 2 ms. Without it, Debezium's queue busy-waits through the last
// millisecond of every idle poll. An event wakes the queue immediately in both cases.
const setTimerSlackScript = "{ echo 2000000 > /proc/self/timerslack_ns; } 2> /dev/null || true"

// buildJavaCommand returns the command line that runs one of Kafka's main classes.
func (t tools) buildJavaCommand(arguments ...string) []string {
	return append([]string{
		t.java,
		"-Xms256m", "-Xmx1g", "-XX:+ExitOnOutOfMemoryError",
		"-XX:+UseSerialGC", // the live heap is small, and a concurrent collector's threads would compete for few cores
		"-XX:-UsePerfData", // writes to a mapped file, which stalls behind the databases' fsyncs
		"-Djava.net.preferIPv4Stack=true",
		"-Dlog4j2.configurationFile=" + loggingFile, "-Dlog4j2.disableJmx=true",
		"-cp", filepath.Join(t.jars, kafkaJars, "*") + ":" + filepath.Join(t.jars, guardClass),
	}, arguments...)
}

func (l *launcher) startKafka(ctx context.Context) error {
	// A static voter, unlike a dynamic one, is not stored with the data, so its port may change.
	settings := fmt.Sprintf(`
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
advertised.listeners=PLAINTEXT://%[1]s
controller.quorum.voters=1@%[2]s
log.dirs=%[3]s
`, l.addresses[Kafka], l.addresses[kafkaController], Kafka)
	if err := writeFile(l.stack.joinPath(brokerFile), kafkaProperties+settings); err != nil {
		return err
	}
	if err := writeFile(l.stack.joinPath(loggingFile), connect.LogProperties); err != nil {
		return err
	}
	if _, err := os.Stat(l.stack.joinPath(string(Kafka), "meta.properties")); err != nil {
		clusterID := make([]byte, 11) // any 22 characters of base64
		rand.Read(clusterID)
		format := l.tools.buildJavaCommand("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format", "-t", hex.EncodeToString(clusterID), "-c", brokerFile)
		cmd := newCommand(ctx, format[0], format[1:]...)
		cmd.Dir = l.stack.Dir
		if _, err := runCommand(cmd); err != nil {
			return err
		}
	}
	// The broker opens its port only once it is ready.
	return l.startComponent(ctx, Kafka, processSpec{Command: l.tools.buildJavaCommand("kafka.Kafka", brokerFile), Probe: "tcp://" + l.addresses[Kafka]})
}

func (l *launcher) startConnect(ctx context.Context) error {
	plugins := strings.Trim(strconv.QuoteToASCII(filepath.Join(l.tools.jars, pluginJars)), `"`) // Java reads these escapes
	settings := fmt.Sprintf("\nbootstrap.servers=%s\nlisteners=%s\nplugin.path=%s\n", l.stack.Kafka, l.stack.ConnectURL, plugins)
	if err := writeFile(l.stack.joinPath(workerFile), connect.WorkerProperties+settings); err != nil {
		return err
	}
	if err := writeFile(l.stack.joinPath(loggingFile), connect.LogProperties); err != nil {
		return err
	}
	password := l.identity.derivePassword(debeziumRole)
	if l.external != nil {
		password, _ = l.external.url.User.Password()
	}
	return l.startComponent(ctx, Connect, processSpec{
		Command: append([]string{"sh", "-c", setTimerSlackScript + `; exec "$@"`, "sh"}, l.tools.buildJavaCommand("org.apache.kafka.connect.cli.ConnectDistributed", workerFile)...),
		Env:     []string{connect.PasswordVariable + "=" + password},
		Probe:   l.stack.ConnectURL + "/health",
	})
}
