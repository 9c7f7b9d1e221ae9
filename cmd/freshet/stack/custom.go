package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// CustomComponent is a program that a test configures, such as a broker with TLS, and that a stack runs as an additional
// component.
type CustomComponent struct {
	Command, Env []string
	Listen       string // host:port
	Probe        string // an http:// or tcp:// URL that responds once the program serves; if empty, startup is not awaited
}

// StartCustomComponent starts custom in the stack directory, under the name component.
func (s *Stack) StartCustomComponent(ctx context.Context, component Component, custom CustomComponent) error {
	return s.startProcess(ctx, component, processSpec{Command: custom.Command, Env: custom.Env, Listen: custom.Listen, Probe: custom.Probe})
}

// ReserveAddress returns a loopback address that no other stack allocates until release is called.
func ReserveAddress() (address string, release func(), err error) {
	var ports portAllocator
	address = ports.reserveFreeAddress()
	return address, ports.releaseReservations, ports.err
}

// KafkaTools is what a custom broker or Connect worker needs to run.
type KafkaTools struct {
	Java       []string // a command prefix; append JVM options and a main class
	PluginPath string   // contains Debezium
}

// FindKafka finds or downloads the tools, and adds classDirectory to the class path.
func FindKafka(ctx context.Context, classDirectory string) (KafkaTools, error) {
	found, err := findTools(ctx, io.Discard, []Component{Kafka})
	classPath := filepath.Join(found.jars, kafkaJars, "*") + ":" + classDirectory
	return KafkaTools{Java: found.buildJavaCommand("-cp", classPath), PluginPath: filepath.Join(found.jars, pluginJars)}, err
}

// FindPgBouncer returns the installed PgBouncer, or else Debian's package. The package is extracted and not installed,
// which needs no root privileges and starts no service.
func FindPgBouncer(ctx context.Context) (custom CustomComponent, err error) {
	account, err := lookUpDatabaseAccount()
	if err != nil {
		return custom, err
	}
	var path string
	installed := program{candidates: []string{"pgbouncer", "/usr/sbin/pgbouncer"}, path: &path}
	if !installed.findExecutable(ctx) {
		entry, err := getUserCacheEntry("pgbouncer")
		if err := cmp.Or(err, entry.populateDirectory(ctx, io.Discard, "Fetching PgBouncer", func(dir string) error { return extractDebianPackage(ctx, "pgbouncer", dir) })); err != nil {
			return custom, errors.Join(errors.New("PgBouncer is missing; install it, as with `brew install pgbouncer`"), err)
		}
		path = filepath.Join(string(entry), "usr", "sbin", "pgbouncer")
		if libraries, _ := filepath.Glob(filepath.Join(string(entry), "usr", "lib", "*-linux-*")); len(libraries) > 0 {
			custom.Env = []string{"LD_LIBRARY_PATH=" + libraries[0]}
		}
	}
	if custom.Command = []string{path}; account != nil {
		custom.Command = append(custom.Command, "--user", account.Username)
	}
	return custom, nil
}

// extractDebianPackage extracts the package name into dir, with those of its dependencies that are not installed.
func extractDebianPackage(ctx context.Context, name, dir string) error {
	downloads, err := os.MkdirTemp("", "freshet-apt-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(downloads)
	const script = `set -e
		mkdir -p "$2/lists/partial" "$2/archives/partial"
		apt="apt-get -qq -o Dir::State::Lists=$2/lists -o Dir::Cache=$2 -o Debug::NoLocking=1"
		$apt update
		$apt install --download-only --reinstall --no-install-recommends "$1"
		for package in "$2"/archives/*.deb; do dpkg --extract "$package" "$3"; done`
	if _, err := runCommand(newCommand(ctx, "sh", "-c", script, "sh", name, downloads, dir)); err != nil {
		return fmt.Errorf("fetch Debian's %s: %w", name, err)
	}
	return nil
}
