package ownservers

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// leakDetector generates passwords, and records all output that must not contain them.
type leakDetector struct {
	mu              sync.Mutex
	secretsByUser   map[string]string
	outputsBySource map[string][]byte
}

// getPassword returns user's password: characters that a URL must escape, around a secret that no encoding changes.
func (d *leakDetector) getPassword(user string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.secretsByUser[user] == "" {
		d.secretsByUser[user] = rand.Text()
	}
	return "12/" + d.secretsByUser[user] + "@a"
}

func (d *leakDetector) recordOutput(source string, text []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.outputsBySource[source] = append(d.outputsBySource[source], text...)
}

func (d *leakDetector) hasOutput(source, text string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return bytes.Contains(d.outputsBySource[source], []byte(text))
}

// checkNoPasswordLeaks searches the recorded output, the logs, the process arguments and Kafka's segments for passwords.
func (e *environment) checkNoPasswordLeaks(t *testing.T) {
	require.NoError(t, filepath.WalkDir(e.Dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "write-db" || strings.HasPrefix(entry.Name(), "__cluster_metadata"):
			return fs.SkipDir
		case strings.HasSuffix(path, ".log"):
			text, err := os.ReadFile(path)
			e.leakDetector.recordOutput(path, text)
			return err
		}
		return nil
	}))
	for _, component := range e.customComponents {
		arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", e.GetPID(component))) // exists only on Linux
		e.leakDetector.recordOutput("the arguments of "+string(component), arguments)
	}
	if !e.leakDetector.hasOutput(e.GetLogPath("connect"), "database.password") {
		t.Error("expected a connector's configuration in the worker's log; without one the leak check is vacuous")
	}
	e.leakDetector.mu.Lock()
	defer e.leakDetector.mu.Unlock()
	for source, text := range e.leakDetector.outputsBySource {
		for user, secret := range e.leakDetector.secretsByUser {
			if index := bytes.Index(text, []byte(secret)); index >= 0 {
				t.Errorf("%s contains the password of %s: %q", source, user, text[max(0, index-200):index])
			}
		}
	}
}
