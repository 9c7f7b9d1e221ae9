package stack

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Module is the path of Freshet's own Go module.
const Module = "freshet.test/freshet"

// projectServices are the services whose source directories identify a project.
var projectServices = []Component{Commandsvc, Projector, Queryapi}

// hasServices reports whether dir has an entry for each of projectServices: directories if asDirectories, otherwise files.
func hasServices(dir string, asDirectories bool) bool {
	return !slices.ContainsFunc(projectServices, func(service Component) bool {
		info, err := os.Stat(filepath.Join(dir, string(service)))
		return err != nil || info.IsDir() != asDirectories
	})
}

// findProject returns the project that the working directory is in, if any.
func findProject() string {
	dir, _ := os.Getwd() // a deleted directory is in no project
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if hasServices(dir, true) {
			return dir
		}
	}
	return ""
}

// GetDefaultDirectory returns .freshet in the project's root or, outside a project, in the working directory.
func GetDefaultDirectory() string {
	if hasServices(".", true) {
		return ".freshet"
	}
	return filepath.Join(findProject(), ".freshet")
}

// findServices returns the project that the working directory is in or, outside one, the directory of this program if
// the three services are in it.
func findServices() (project, bin string, err error) {
	if project := findProject(); project != "" {
		return project, "", nil
	}
	self, err := os.Executable()
	if err != nil {
		return "", "", err
	}
	if self, err = filepath.EvalSymlinks(self); err != nil {
		return "", "", err
	}
	if bin = filepath.Dir(self); !hasServices(bin, false) {
		return "", "", fmt.Errorf("found no services to run; run `freshet up` in a project with the directories %s, put those programs in %s, or use `freshet up --empty`", formatComponents(projectServices), bin)
	}
	return "", bin, nil
}

func (l *launcher) buildServices(ctx context.Context) error {
	cmd := newCommand(ctx, "go", "build", "-o", l.bin+string(filepath.Separator))
	for _, service := range projectServices {
		cmd.Args = append(cmd.Args, "./"+string(service))
	}
	if l.options.Freshet == "" {
		cmd.Args = append(cmd.Args, Module+"/cmd/freshet")
	}
	cmd.Dir = l.project
	_, err := runCommand(cmd)
	return err
}

// RunsOrderService reports whether the command service is the one that comes with Freshet, and not a user's own.
func (s *Stack) RunsOrderService() bool {
	spec, err := s.readProcessSpec(Commandsvc)
	if err != nil {
		return false
	}
	info, err := buildinfo.ReadFile(spec.Command[0])
	return err == nil && info.Path == Module+"/"+string(Commandsvc)
}

// installFreshetBinary returns the path of the freshet binary. It copies Options.Freshet into the stack directory, since
// "go run" deletes its binary on exit.
func (l *launcher) installFreshetBinary() (string, error) {
	if l.options.Freshet == "" {
		return filepath.Join(l.bin, "freshet"), nil
	}
	program, err := os.ReadFile(l.options.Freshet)
	if err != nil {
		return "", err
	}
	copied := l.stack.joinPath(runDirectory, "freshet")
	return copied, errors.Join(writeFile(copied, string(program)), os.Chmod(copied, 0o700))
}

// listProjectors returns the names of the first count projectors.
func listProjectors(count int) []Component {
	components := []Component{Projector}
	for i := 2; i <= count; i++ {
		components = append(components, Component(fmt.Sprintf("%s-%d", Projector, i)))
	}
	return components
}

// buildServiceEnv returns, in increasing precedence, the caller's OTEL_* and FRESHET_* variables, Options.Env,
// FRESHET_NAME and serviceEnv. The caller's database, Kafka and Connect settings are omitted.
func (l *launcher) buildServiceEnv(serviceEnv ...string) []string {
	env := []string{"FRESHET_ALLOWED_HOSTS=localhost"} // applies even if the caller's environment has FRESHET_AUTH=none
	for _, variable := range os.Environ() {
		if hasAnyPrefix(variable, "OTEL_", "FRESHET_") &&
			!hasAnyPrefix(variable, "FRESHET_WRITE_DB", "FRESHET_READ_DB", "FRESHET_QUERY_DB", "FRESHET_KAFKA_", "FRESHET_CONNECT", "FRESHET_DEBEZIUM_") {
			env = append(env, variable)
		}
	}
	if l.options.Jaeger {
		env = append(env, "OTEL_EXPORTER_OTLP_ENDPOINT=http://"+l.addresses[jaegerOTLP])
	}
	return slices.Concat(env, l.options.Env, []string{"FRESHET_NAME=" + string(l.stack.Name)}, serviceEnv)
}

// migrateDomain runs "commandsvc migrate", which creates the domain's tables, and returns the aggregate types that it
// prints.
func (l *launcher) migrateDomain(ctx context.Context) ([]string, error) {
	cmd := newCommand(ctx, filepath.Join(l.bin, string(Commandsvc)), "migrate")
	cmd.Env = append(getInheritedEnv(), l.buildServiceEnv("FRESHET_WRITE_DB="+l.stack.WriteDB)...)
	types, err := runCommand(cmd)
	return strings.Fields(types), err
}

func (l *launcher) startService(ctx context.Context, component Component) error {
	buildDatabaseEnv := func(r role) []string {
		return []string{"FRESHET_WRITE_DB=" + l.formatDatabaseURL(WriteDB, r, databaseName), "FRESHET_READ_DB=" + l.formatDatabaseURL(ReadDB, r, databaseName)}
	}
	kafka := "FRESHET_KAFKA_BOOTSTRAP_SERVERS=" + l.stack.Kafka
	commandLine, serviceEnv := []string{filepath.Join(l.bin, string(component))}, []string{"FRESHET_LISTEN=" + l.addresses[component]}
	switch component {
	case Commandsvc:
		serviceEnv = append(serviceEnv, "FRESHET_WRITE_DB="+l.formatDatabaseURL(WriteDB, commandRole, databaseName))
	case Queryapi:
		variable := "FRESHET_READ_DB="
		if l.options.Empty {
			commandLine, variable = []string{l.freshet, "serve", "--only", string(Queryapi)}, "FRESHET_QUERY_DB="
		}
		serviceEnv = append(serviceEnv, variable+l.formatDatabaseURL(ReadDB, queryRole, databaseName))
	case Monitor:
		commandLine, serviceEnv = []string{l.freshet, "monitor"}, slices.Concat(serviceEnv, buildDatabaseEnv(monitorRole), []string{kafka, "FRESHET_CONNECT_URL=" + l.stack.ConnectURL})
		serviceEnv = append(serviceEnv, "FRESHET_START_COMMAND="+string(l.stack.GetServers().StartCommand), "FRESHET_DIR="+string(GetDirectoryFlag(l.stack.Dir)))
		serviceEnv = append(serviceEnv, "FRESHET_COMMAND_URL="+l.stack.CommandURL, "FRESHET_QUERY_URL="+l.stack.QueryURL)
		if l.options.Jaeger {
			serviceEnv = append(serviceEnv, "FRESHET_JAEGER_URL="+l.stack.JaegerURL)
		}
	default:
		commandLine, serviceEnv = []string{filepath.Join(l.bin, string(Projector))}, slices.Concat(serviceEnv, buildDatabaseEnv(projectorRole), []string{kafka})
		if l.options.Empty {
			commandLine = []string{l.freshet, "serve", "--only", string(Projector)}
			serviceEnv = append(serviceEnv, "FRESHET_PROJECTOR_LISTEN="+l.addresses[component])
		}
	}
	// The stored probe checks only liveness, since the database may be stopped on purpose. StartStack also requires readiness.
	url := "http://" + l.addresses[component]
	err := l.startComponent(ctx, component, processSpec{Command: commandLine, Env: l.buildServiceEnv(serviceEnv...), Probe: url + "/healthz"})
	if err != nil {
		return err
	}
	if l.options.Empty && component != Monitor && component != Queryapi {
		// A SQL projection that is not ready must not prevent the start, since only a running stack can repair or drop it.
		_, err := l.stack.CheckStartup(ctx, component)
		return err
	}
	return l.stack.waitUntil(ctx, component, func(ctx context.Context) error { return checkHTTPStatus(ctx, url+"/readyz") })
}
