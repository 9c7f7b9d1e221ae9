// Package stack runs the whole pipeline as local processes: two PostgreSQL servers, Kafka, Kafka Connect with Debezium,
// and a project's services. All state is in the stack directory, so any process can stop what another started. There is no
// supervision: a killed component is not restarted.
package stack

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/provision"
)

// Component names one process of a stack.
type Component string

// The components of a stack. A second projector is "projector-2", and so on.
const (
	WriteDB    Component = "write-db"
	ReadDB     Component = "read-db"
	Kafka      Component = "kafka"
	Connect    Component = "connect"
	Jaeger     Component = "jaeger"
	Commandsvc Component = "commandsvc"
	Projector  Component = "projector"
	Queryapi   Component = "queryapi"
	Monitor    Component = "monitor"
)

// StartCommand starts a stopped component when its name is appended.
const StartCommand = "freshet stack start"

// Stack is a running stack. Its addresses are valid until it is stopped. Its methods are safe for concurrent use.
type Stack struct {
	Dir           string           `json:"-"`
	Name          event.Deployment `json:"name"`
	CommandURL    string           `json:"commandUrl"`
	QueryURL      string           `json:"queryUrl"`
	MonitorURL    string           `json:"monitorUrl"`
	ProjectorURLs []string         `json:"projectorUrls"`
	ConnectURL    string           `json:"connectUrl"`
	Kafka         string           `json:"kafka"`   // host:port
	WriteDB       string           `json:"writeDb"` // the URL of the owner, a superuser unless IsWriteDBExternal
	ReadDB        string           `json:"readDb"`
	JaegerURL     string           `json:"jaegerUrl"` // empty without Jaeger
	// IsWriteDBExternal means that WriteDB is on a server that the stack does not manage.
	IsWriteDBExternal bool `json:"externalWriteDb,omitempty"`

	children childProcesses
}

// ErrNotRunning means that no stack runs in a directory.
var ErrNotRunning = errors.New("no stack is up")

// OpenStack finds the stack that runs in dir.
func OpenStack(dir string) (*Stack, error) {
	s, err := newStack(dir)
	if err != nil {
		return nil, err
	}
	err = readJSON(s.joinPath(addressFile), s)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(s.listPIDs()) == 0 {
		return nil, s.newNotRunningError(dir)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// newNotRunningError returns an [ErrNotRunning] whose advice matches what [StartStack] would do. dir is the path as the
// user gave it.
func (s *Stack) newNotRunningError(dir string) error {
	if isFileLocked(s.newLock().Path()) {
		return fmt.Errorf("%w in %s: another command is starting or stopping the stack; wait for it", ErrNotRunning, dir)
	}
	if components := s.listRunningComponents(); len(components) > 0 {
		return fmt.Errorf("%w in %s: its start was interrupted, and left %s running; start it again with `freshet up`, or stop those with `freshet down`",
			ErrNotRunning, dir, formatComponents(components))
	}
	return fmt.Errorf("%w in %s; start one with `freshet up`", ErrNotRunning, dir)
}

// StopStack stops all components that run in dir, including those left by an interrupted [StartStack]. It keeps the data.
func StopStack(dir string) error {
	s, err := newStack(dir)
	if err != nil {
		return err
	}
	return s.StopAllComponents()
}

// StopAllComponents stops every component, and drops the slot in an external write database. It keeps the data.
func (s *Stack) StopAllComponents() error {
	defer s.children.killProcesses()
	if _, err := os.Stat(s.joinPath(runDirectory)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return s.runWithLock(func() error { return errors.Join(s.stopComponents(), s.dropExternalSlot(context.Background())) })
}

// stopComponents stops clients before servers, so that each client can commit its offsets and leave its consumer group.
// The caller holds the lock.
func (s *Stack) stopComponents() error {
	components := s.listComponents()
	errs := make([]error, len(components))
	for _, servers := range []bool{false, true} {
		var stopping sync.WaitGroup
		for i, component := range components {
			if slices.Contains([]Component{WriteDB, ReadDB, Kafka, Jaeger}, component) == servers {
				stopping.Go(func() { errs[i] = s.terminateProcess(component, getStopSignals(component)...) })
			}
		}
		stopping.Wait()
	}
	return errors.Join(append(errs, os.RemoveAll(s.joinPath(addressFile)))...)
}

// StopComponent stops component gracefully, and kills it if it does not exit in time.
func (s *Stack) StopComponent(component Component) error {
	return s.modifyComponent(component, func(processSpec) error { return s.terminateProcess(component, getStopSignals(component)...) })
}

// KillComponent sends SIGKILL to component, which simulates a crash.
func (s *Stack) KillComponent(component Component) error {
	return s.modifyComponent(component, func(processSpec) error { return s.terminateProcess(component, syscall.SIGKILL) })
}

// StartComponent starts component as [StartStack] did, unless it is running, and waits until its probe succeeds.
func (s *Stack) StartComponent(ctx context.Context, component Component) error {
	var started processSpec
	err := s.modifyComponent(component, func(spec processSpec) error {
		started = spec
		if s.isRunning(component) {
			return nil
		}
		return s.spawnProcess(component, spec)
	})
	if err != nil {
		return err
	}
	return s.waitUntil(ctx, component, started.runProbe)
}

// OverrideCommand edits the command line and environment that later [Stack.StartComponent] calls use, until undo is
// called.
func (s *Stack) OverrideCommand(component Component, edit func(command, env []string) (newCommand, newEnv []string)) (undo func() error, err error) {
	err = s.modifyComponent(component, func(spec processSpec) error {
		before := spec
		undo = func() error { return writeJSON(s.getProcessSpecPath(component), before) }
		spec.Command, spec.Env = edit(slices.Clone(spec.Command), slices.Clone(spec.Env))
		return writeJSON(s.getProcessSpecPath(component), spec)
	})
	return undo, err
}

// modifyComponent calls modify under the stack's lock, and then updates the pids in stack.json.
func (s *Stack) modifyComponent(component Component, modify func(processSpec) error) error {
	return s.runWithLock(func() error {
		if !s.hasAddressFile() {
			return fmt.Errorf("%w in %s; start one with `freshet up`", ErrNotRunning, s.Dir)
		}
		if component == WriteDB && s.IsWriteDBExternal {
			return fmt.Errorf("%s is your own PostgreSQL server, which the stack does not start or stop", component)
		}
		if components := s.listComponents(); !slices.Contains(components, component) {
			return fmt.Errorf("the stack has no component %q; it has: %s", component, formatComponents(components))
		}
		spec, err := s.readProcessSpec(component)
		if err != nil {
			return err
		}
		return errors.Join(modify(spec), s.writeAddressFile())
	})
}

// WaitForShutdown returns when ctx is done, or when another process has stopped the stack or deleted its directory.
func (s *Stack) WaitForShutdown(ctx context.Context) {
	for ticks := time.Tick(200 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			if !s.hasAddressFile() {
				s.children.killProcesses()
				return
			}
		}
	}
}

// GetServers returns the stack's server addresses, for migrations and connector commands.
func (s *Stack) GetServers() provision.Servers {
	startCommand := provision.StartCommand(StartCommand)
	if s.IsWriteDBExternal {
		startCommand += provision.ExceptWriteDB
	}
	return provision.Servers{
		Name: s.Name, WriteDB: s.WriteDB, ReadDB: s.ReadDB, ConnectURL: s.ConnectURL, StartCommand: startCommand, Directory: GetDirectoryFlag(s.Dir),
		Kafka: map[string]string{"bootstrap.servers": s.Kafka}, CommandURL: s.CommandURL, QueryURL: s.QueryURL,
	}
}

// GetDirectoryFlag returns the absolute form of dir, or "" if dir is the default directory.
func GetDirectoryFlag(dir string) provision.StackDirectory {
	absolute, _ := filepath.Abs(dir) // fails only if the working directory was deleted
	if byDefault, _ := filepath.Abs(GetDefaultDirectory()); absolute == byDefault {
		return ""
	}
	return provision.StackDirectory(absolute)
}

// GetLogPath returns the path of component's log file. Every run appends to it.
func (s *Stack) GetLogPath(component Component) string {
	return s.joinPath(logDirectory, string(component)+".log")
}

func newStack(dir string) (*Stack, error) {
	dir, err := filepath.Abs(dir)
	return &Stack{Dir: dir}, err
}

func formatComponents(components []Component) string {
	names := make([]string, len(components))
	for i, component := range components {
		names[i] = string(component)
	}
	return strings.Join(names, ", ")
}
