package stack

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
)

// The entries of the stack directory, in addition to one data directory for each server.
const (
	addressFile  = "stack.json"    // exists only while the stack is up
	identityFile = "identity.json" // has the same lifetime as the data
	runDirectory = "run"           // each component's process specification and pid file
	logDirectory = "logs"
	binDirectory = "bin"
)

const processSuffix = ".process.json"

func (s *Stack) joinPath(names ...string) string {
	return filepath.Join(s.Dir, filepath.Join(names...))
}

func (s *Stack) getProcessSpecPath(component Component) string {
	return s.joinPath(runDirectory, string(component)+processSuffix)
}

// listComponents returns the components that the latest [StartStack] started, running or not.
func (s *Stack) listComponents() []Component {
	var components []Component
	entries, _ := os.ReadDir(s.joinPath(runDirectory)) // a missing directory has no components
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), processSuffix); ok {
			components = append(components, Component(name))
		}
	}
	return components
}

func (s *Stack) listPIDs() map[Component]int {
	pids := map[Component]int{}
	for _, component := range s.listComponents() {
		if pid := s.GetPID(component); pid != 0 {
			pids[component] = pid
		}
	}
	return pids
}

func (s *Stack) writeAddressFile() error {
	return writeJSON(s.joinPath(addressFile), struct {
		*Stack
		PIDs map[Component]int `json:"pids"`
	}{s, s.listPIDs()})
}

func (s *Stack) hasAddressFile() bool {
	_, err := os.Stat(s.joinPath(addressFile))
	return err == nil
}

func (s *Stack) listRunningComponents() []Component {
	return slices.DeleteFunc(s.listComponents(), func(component Component) bool { return !s.isRunning(component) })
}

// newLock returns the file lock that is held while a component is started or stopped.
func (s *Stack) newLock() *flock.Flock { return flock.New(s.joinPath(runDirectory, "lock")) }

func (s *Stack) runWithLock(action func() error) error {
	lock := s.newLock()
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	return action()
}

func readJSON(path string, target any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, target); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func writeJSON(path string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(path, string(text)+"\n")
}

// writeFile atomically replaces path with a file that only this user can read.
func writeFile(path, text string) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
