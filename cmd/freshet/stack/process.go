package stack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v7"
	"golang.org/x/sys/unix"
)

// stopTimeout is how long a component may take to exit after a signal. The services need up to 10 s.
const stopTimeout = 12 * time.Second

// processSpec describes how to start a component. It is stored, so that `freshet stack start` repeats what `freshet up`
// did.
type processSpec struct {
	Command []string `json:"command"`
	Env     []string `json:"env"`    // added to the inherited environment
	Listen  string   `json:"listen"` // host:port
	Probe   string   `json:"probe"`  // a URL that responds once the component serves
	// LogStart is the byte offset in the log at which the latest run begins.
	LogStart int64 `json:"logStart"`
}

// getPIDPath returns the path of component's pid file. The component inherits an exclusive lock on the file, which the
// kernel releases when it and all its children have exited. Only the pid in a locked file is used, so a file left by a
// crash or a reboot never identifies an unrelated process.
func (s *Stack) getPIDPath(component Component) string {
	return s.joinPath(runDirectory, string(component)+".pid")
}

func (s *Stack) isRunning(component Component) bool { return isFileLocked(s.getPIDPath(component)) }

func isFileLocked(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// GetPID returns the process id of a component, or 0 if it is not running.
func (s *Stack) GetPID(component Component) int {
	if !s.isRunning(component) {
		return 0
	}
	text, _ := os.ReadFile(s.getPIDPath(component))
	pid, _ := strconv.Atoi(string(text))
	// A component is a session leader. Its children may hold the lock briefly after it has exited.
	if session, err := unix.Getsid(pid); err != nil || session != pid {
		return 0
	}
	return pid
}

func (s *Stack) readProcessSpec(component Component) (spec processSpec, err error) {
	err = readJSON(s.getProcessSpecPath(component), &spec)
	return spec, err
}

// startProcess spawns component and, unless spec.Probe is empty, waits until the probe succeeds.
func (s *Stack) startProcess(ctx context.Context, component Component, spec processSpec) error {
	if err := s.spawnProcess(component, spec); err != nil || spec.Probe == "" {
		return err
	}
	return s.waitUntil(ctx, component, spec.runProbe)
}

// spawnProcess starts component in a new session, so that it outlives this process and receives no terminal signals.
func (s *Stack) spawnProcess(component Component, spec processSpec) error {
	// A process that is being forked may still hold the listener of an earlier check.
	if _, err := backoff.Retry(context.Background(), func() (any, error) { return nil, checkAddressIsFree(spec.Listen) },
		backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxTries(10)); err != nil {
		return fmt.Errorf("%s: %w", component, backoff.LastError(err))
	}
	log, err := os.OpenFile(s.GetLogPath(component), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	if spec.LogStart, err = log.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	if err := writeJSON(s.getProcessSpecPath(component), spec); err != nil {
		return err
	}
	pidFile, err := os.OpenFile(s.getPIDPath(component), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer pidFile.Close()
	if err := unix.Flock(int(pidFile.Fd()), unix.LOCK_EX); err != nil {
		return err
	}

	cmd := exec.Command(spec.Command[0], spec.Command[1:]...)
	cmd.Dir, cmd.Env = s.Dir, append(getInheritedEnv(), spec.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if component.isDatabase() {
		// No server runs, so this file is stale. PostgreSQL would not start if its pid were in use.
		if err := os.RemoveAll(s.joinPath(string(component), dataDirectory, "postmaster.pid")); err != nil {
			return err
		}
		directory, err := setDatabaseUser(cmd, s.joinPath(string(component)))
		if err != nil {
			return err
		}
		defer directory.Close()
	}
	cmd.ExtraFiles = append(cmd.ExtraFiles, pidFile)
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", component, err)
	}
	s.children.trackProcess(cmd)
	_, err = io.WriteString(pidFile, strconv.Itoa(cmd.Process.Pid))
	return err
}

// childProcesses are the components that this process started. It reaps them, and can kill them even if their pid files
// were deleted.
type childProcesses struct {
	mu        sync.Mutex
	processes []*os.Process
	alive     sync.WaitGroup
}

func (c *childProcesses) trackProcess(cmd *exec.Cmd) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.processes = append(c.processes, cmd.Process)
	c.alive.Go(func() { _ = cmd.Wait() }) // the exit reason is in its log
}

func (c *childProcesses) killProcesses() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, child := range c.processes {
		_ = child.Kill() // usually it has exited, and no signal is sent
	}
	c.alive.Wait()
}

func getStopSignals(component Component) []syscall.Signal {
	if component.isDatabase() {
		return []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGKILL} // fast, then immediate shutdown
	}
	return []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}
}

// terminateProcess sends each signal to component in order, until it has exited.
func (s *Stack) terminateProcess(component Component, signals ...syscall.Signal) error {
	for _, signal := range signals {
		if pid := s.GetPID(component); pid != 0 {
			// SIGCONT lets a suspended process handle the signal.
			for _, signal := range []syscall.Signal{signal, syscall.SIGCONT} {
				if err := syscall.Kill(pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
					return fmt.Errorf("stop %s: %w", component, err)
				}
			}
		}
		for deadline := time.Now().Add(stopTimeout); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			if !s.isRunning(component) {
				return nil
			}
		}
	}
	return fmt.Errorf("%s or a child of it still runs; `fuser %s` names the process", component, s.getPIDPath(component))
}

// getInheritedEnv returns this process's environment without the variables that could direct a component to other servers.
func getInheritedEnv() []string {
	var env []string
	for _, variable := range os.Environ() {
		if !hasAnyPrefix(variable, "FRESHET_", "OTEL_", "PG") {
			env = append(env, variable)
		}
	}
	return env
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(text, prefix) {
			return true
		}
	}
	return false
}
