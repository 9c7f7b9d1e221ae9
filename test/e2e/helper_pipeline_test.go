package e2e

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/test/testutil"
)

// pipeline is a running stack with connection pools for its two databases.
type pipeline struct {
	*stack.Stack
	writeDB, readDB *pgxpool.Pool
}

func startPipeline(options stack.Options) (p *pipeline, err error) {
	options.FreePorts = true
	if options.Bin, err = buildBinaries(); err != nil {
		return nil, err
	}
	p = &pipeline{}
	if p.Stack, err = stack.StartStack(context.Background(), options); err != nil {
		return nil, err
	}
	if p.writeDB, err = pgxpool.New(context.Background(), p.WriteDB); err != nil {
		return nil, err
	}
	p.readDB, err = pgxpool.New(context.Background(), p.ReadDB)
	return p, err
}

func getSharedPipeline(t *testing.T) *pipeline {
	t.Helper()
	p, err := startSharedPipeline()
	require.NoError(t, err)
	return p
}

var bothProjectors = []stack.Component{stack.Projector, secondProjector}

// startIsolatedPipeline starts a stack for one destructive test. It skips the test unless -chaos is set.
func startIsolatedPipeline(t *testing.T) *pipeline {
	t.Helper()
	return startIsolatedPipelineWithOptions(t, stack.Options{Projectors: 2})
}

func startIsolatedPipelineWithOptions(t *testing.T, options stack.Options) *pipeline {
	t.Helper()
	skipUnlessChaos(t)
	options.Dir = filepath.Join(workDir, t.Name())
	t.Cleanup(func() { require.NoError(t, stack.StopStack(options.Dir)) })
	p, err := startPipeline(options)
	require.NoError(t, err)
	t.Cleanup(p.writeDB.Close)
	t.Cleanup(p.readDB.Close)
	return p
}

// runStep runs step as a subtest with a new fixture. A failure ends the parent test, since the stack's state is unknown.
func (p *pipeline) runStep(t *testing.T, name string, step func(*testing.T, *fixture)) {
	t.Helper()
	testutil.RunStep(t, name, func(t *testing.T) { step(t, p.newFixture(t)) })
}

// stopComponents calls stopComponent for each of components. They restart when start is called or the test ends.
func (p *pipeline) stopComponents(t *testing.T, stopComponent func(stack.Component) error, components ...stack.Component) (start func()) {
	t.Helper()
	start = wrapOnce(func() {
		for _, component := range components {
			require.NoError(t, p.StartComponent(context.WithoutCancel(t.Context()), component))
		}
	})
	t.Cleanup(start)
	for _, component := range components {
		require.NoError(t, stopComponent(component))
	}
	return start
}

// suspendComponent sends SIGSTOP to component, and SIGCONT when resume is called or the test ends.
func (p *pipeline) suspendComponent(t *testing.T, component stack.Component) (resume func()) {
	t.Helper()
	pid := p.GetPID(component)
	if pid == 0 {
		t.Fatalf("%s is not running", component)
	}
	resume = wrapOnce(func() { require.NoError(t, syscall.Kill(pid, syscall.SIGCONT)) })
	t.Cleanup(resume)
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	return resume
}

type commandOverride func(command, env []string) ([]string, []string)

// redeployComponents restarts components with override applied. undo restarts them with their previous commands.
func (p *pipeline) redeployComponents(t *testing.T, override commandOverride, components ...stack.Component) (undo func()) {
	t.Helper()
	var undos []func() error
	for _, component := range components {
		undo, err := p.OverrideCommand(component, override)
		require.NoError(t, err)
		undos = append(undos, undo)
	}
	p.stopComponents(t, p.StopComponent, components...)()
	return wrapOnce(func() {
		for _, undo := range undos {
			require.NoError(t, undo())
		}
		p.stopComponents(t, p.StopComponent, components...)()
	})
}

// replica is an additional process of a service, which the stack does not manage.
type replica struct {
	url  string
	kill func()
}

// startReplica runs a command such as "queryapi" or "freshet monitor" against p's servers until the test ends.
func (p *pipeline) startReplica(t *testing.T, command string, env ...string) replica {
	t.Helper()
	bin, err := buildBinaries()
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())

	args := strings.Fields(command)
	cmd := exec.Command(filepath.Join(bin, args[0]), args[1:]...)
	cmd.Env = append([]string{
		"FRESHET_LISTEN=" + listener.Addr().String(), "FRESHET_WRITE_DB=" + p.WriteDB, "FRESHET_READ_DB=" + p.ReadDB,
		"FRESHET_KAFKA_BOOTSTRAP_SERVERS=" + p.Kafka, "FRESHET_CONNECT_URL=" + p.ConnectURL,
	}, env...)
	require.NoError(t, cmd.Start())
	r := replica{url: "http://" + listener.Addr().String(), kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it returns the kill signal as an error
	})}
	t.Cleanup(r.kill)
	testutil.WaitUntil(t, func() error {
		if resp := sendRequest(http.MethodGet, r.url+"/readyz", nil); resp.status != http.StatusOK {
			return errors.New(command + " is not ready: " + resp.String())
		}
		return nil
	})
	return r
}

// countLogLines counts the lines that match pattern in the logs of components.
func (p *pipeline) countLogLines(t *testing.T, pattern string, components ...stack.Component) (lineCount int) {
	t.Helper()
	for _, component := range components {
		text, err := os.ReadFile(p.GetLogPath(component))
		require.NoError(t, err)
		lineCount += len(regexp.MustCompile(pattern+".*").FindAllIndex(text, -1))
	}
	return lineCount
}

func (p *pipeline) expectNoDeadLetterLogged(t *testing.T) {
	t.Helper()
	if n := p.countLogLines(t, `"dead letter"`, bothProjectors...); n > 0 {
		t.Errorf("the projectors logged %d dead letters", n)
	}
}

// wrapOnce is [sync.OnceFunc] for a function that may call t.Fatal. OnceFunc would turn that into a panic, which
// leaves the stack running.
func wrapOnce(f func()) func() {
	var o sync.Once
	return func() { o.Do(f) }
}
