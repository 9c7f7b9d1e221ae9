package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/service"
)

// Globals are the flags of every command.
type Globals struct {
	Dir string `env:"FRESHET_DIR" default:"${dir}" help:"The directory of the native stack."`

	requiredVariables []string // the server variables that the selected command requires
}

// The environment variables that configure external servers, as opposed to the native stack.
const (
	writeDBVariable    = "FRESHET_WRITE_DB"
	readDBVariable     = "FRESHET_READ_DB"
	kafkaVariable      = "FRESHET_KAFKA_BOOTSTRAP_SERVERS"
	connectURLVariable = "FRESHET_CONNECT_URL"
	commandURLVariable = "FRESHET_COMMAND_URL"
	queryURLVariable   = "FRESHET_QUERY_URL"
)

var allServerVariables = []string{writeDBVariable, readDBVariable, kafkaVariable, connectURLVariable}

func hasExternalServers() bool {
	return os.Getenv(writeDBVariable)+os.Getenv(readDBVariable)+os.Getenv(kafkaVariable)+os.Getenv(connectURLVariable) != ""
}

func getDeploymentName() event.Deployment { return event.Deployment(os.Getenv("FRESHET_NAME")) }

func readServersFromEnv() provision.Servers {
	return provision.Servers{
		Name: getDeploymentName(), WriteDB: os.Getenv(writeDBVariable), ReadDB: os.Getenv(readDBVariable),
		Kafka: service.KafkaSettings(os.Environ()), ConnectURL: os.Getenv(connectURLVariable),
		CommandURL: os.Getenv(commandURLVariable), QueryURL: os.Getenv(queryURLVariable),
		StartCommand: provision.StartCommand(os.Getenv("FRESHET_START_COMMAND")),
		// Set for the native stack's monitor, which is given its servers by variables.
		Directory: provision.StackDirectory(os.Getenv("FRESHET_DIR")),
	}
}

// resolveServers returns the servers in the environment, or else those of the native stack. It never mixes the two, which
// could connect a production database to a local broker: [CLI.Validate] rejects an incomplete environment.
func (g *Globals) resolveServers() (provision.Servers, error) {
	if hasExternalServers() {
		return readServersFromEnv(), nil
	}
	s, err := g.openNativeStack()
	if err != nil {
		return readServersFromEnv(), err
	}
	return s.GetServers(), nil
}

// openNativeStack opens the stack in --dir. If none is running, the error lists the variables for external servers.
func (g *Globals) openNativeStack() (*stack.Stack, error) {
	s, err := stack.OpenStack(g.Dir)
	if errors.Is(err, stack.ErrNotRunning) {
		err = fmt.Errorf("%w, or set %s for your own servers", err, strings.Join(g.requiredVariables, ", "))
	}
	return s, err
}
