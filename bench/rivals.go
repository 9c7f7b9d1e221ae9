package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/connect"
)

const forwarder stack.Component = "forwarder"

// connectorBasics are the prefixes of the settings that a rival's connector copies from Freshet's: what to read and how
// to route it. All other settings keep their defaults.
var connectorBasics = []string{
	"name", "connector.class", "database.", "topic.prefix", "slot.name", "plugin.name", "publication.", "table.include.list",
	"transforms", "key.converter", "value.converter", "extended.headers.enabled",
}

// rival runs the program in ./rival, one process for each component.
type rival struct {
	env     *environment
	flags   []string
	tuning  connect.Config // nil without Debezium
	running map[stack.Component]*exec.Cmd
}

func newRival(o options, env *environment, name implementationName) *rival {
	r := &rival{env: env, running: map[stack.Component]*exec.Cmd{}, flags: []string{
		"--design", string(name), "--kafka", env.Kafka, "--topic", env.getTopic(), "--group", "rival-" + rand.Text(),
		"--workers", fmt.Sprint(o.TunedWorkers),
	}}
	switch name {
	case tunedName:
		r.tuning = connect.Config{"poll.interval.ms": "5", "producer.override.linger.ms": "0", "producer.override.batch.size": "262144"}
		maps.Copy(r.tuning, o.TunedConnector)
	case eagerName:
		o.TunedConnector = map[string]string{"max.batch.size": "1"}
		return newRival(o, env, tunedName)
	case textbookName:
		r.tuning = connect.Config{}
	default:
	}
	return r
}

func (r *rival) startPipeline(ctx context.Context) error {
	if err := runCommand(r.buildCommand("migrate")); err != nil {
		return err
	}
	startRelay := r.startConnector
	if r.tuning == nil {
		startRelay = func(context.Context) error { return r.startProcess(forwarder) }
	}
	if err := startRelay(ctx); err != nil {
		return err
	}
	for component, url := range map[stack.Component]string{stack.Commandsvc: r.env.CommandURL, stack.Queryapi: r.env.QueryURL} {
		if err := r.startProcess(component, "--listen", strings.TrimPrefix(url, "http://")); err != nil {
			return err
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/healthz", nil)
		if err != nil {
			return err
		}
		if err := retryUntilSuccess(ctx, func() error { return sendHTTPRequest(req) }); err != nil {
			return err
		}
	}
	return r.startProjector(ctx)
}

func (r *rival) startConnector(ctx context.Context) error {
	freshetConfig, err := connect.NewConfig(r.env.Name, r.env.WriteDB)
	if err != nil {
		return err
	}
	config := maps.Clone(r.tuning)
	for name, value := range freshetConfig {
		for _, prefix := range connectorBasics {
			if strings.HasPrefix(name, prefix) {
				config[name] = value
			}
		}
	}
	delete(config, "transforms.outbox.table.fields.additional.placement") // columns that only Freshet's outbox has
	connector, err := r.env.GetServers().NewConnectorClient()
	if err != nil {
		return err
	}
	return connector.Apply(ctx, config)
}

func (r *rival) buildCommand(component stack.Component, flags ...string) *exec.Cmd {
	cmd := exec.Command(r.env.getProgramPath("rival"), append(append(flags, r.flags...), string(component))...)
	cmd.Env = append(os.Environ(), "RIVAL_WRITE_DB="+r.env.WriteDB, "RIVAL_READ_DB="+r.env.ReadDB,
		"GOGC=400") // about as much garbage between collections as Freshet's services allow
	return cmd
}

func (r *rival) startProcess(component stack.Component, flags ...string) error {
	cmd := r.buildCommand(component, flags...)
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	r.running[component] = cmd
	return nil
}

func (r *rival) stopPipeline() {
	for _, cmd := range r.running {
		_ = cmd.Process.Kill() // it may already have exited and logged the cause
		_ = cmd.Wait()
	}
}

// stopProjector is graceful, so that the next one does not wait for this one's session to expire.
func (r *rival) stopProjector() error {
	cmd := r.running[stack.Projector]
	delete(r.running, stack.Projector)
	if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return cmd.Wait()
}

func (r *rival) startProjector(context.Context) error { return r.startProcess(stack.Projector) }

func (r *rival) listProcesses() map[stack.Component]int {
	pids := map[stack.Component]int{}
	for component, cmd := range r.running {
		pids[component] = cmd.Process.Pid
	}
	return pids
}
