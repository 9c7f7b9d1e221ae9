package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/provision"
)

// Options configures [StartStack]. Only Dir is required.
type Options struct {
	Dir        string           // holds the data, the logs and stack.json
	Name       event.Deployment // fixed by the first start in Dir
	FreePorts  bool             // listen on free ports instead of the default ones
	Projectors int              // default 1
	Jaeger     bool             // run Jaeger, and send it the services' traces
	Env        []string         // NAME=value for the services, in addition to the caller's OTEL_* and FRESHET_* settings
	Bin        string           // the directory of the built services; by default they are built or found
	Freshet    string           // the program that runs the monitor; by default it is in Bin, or built with the services
	Progress   io.Writer        // receives a line for each long step; default io.Discard

	// Empty runs no command service or Go projection: the freshet program is the projector and the query API, for SQL projections.
	// If the first start in Dir sets it, it holds for all later ones.
	Empty bool

	// WriteDB is the URL of a database that replaces the stack's own write database. It implies Empty, and Dir keeps it.
	WriteDB string
	// Preflight, if set, checks such a database before each start.
	Preflight func(context.Context, provision.Servers) error

	// UnsetOverrides names overrides of the connector to remove.
	UnsetOverrides []string

	// Only starts just these servers, with their roles but with no migration, connector or service.
	Only []Component
}

// Additional listeners, which have an address but no process of their own.
const (
	kafkaController Component = "kafka-controller"
	jaegerOTLP      Component = "jaeger-otlp"
)

// launcher holds the state of one [StartStack] call.
type launcher struct {
	stack             *Stack
	options           Options
	servers, services []Component
	identity          identity
	external          *externalDatabase // nil if the stack has its own write database
	addresses         map[Component]string
	tools             tools
	project, bin      string
	freshet           string // the path of the freshet binary
}

// StartStack starts a stack and returns once a heartbeat record has passed through the whole pipeline. The stack outlives
// ctx and this process, until [StopStack]. If StartStack fails or ctx is canceled first, it leaves nothing running.
func StartStack(ctx context.Context, options Options) (*Stack, error) {
	l, err := newLauncher(options)
	if err != nil {
		return nil, err
	}
	for _, directory := range []string{runDirectory, logDirectory} {
		if err := os.MkdirAll(l.stack.joinPath(directory), 0o700); err != nil {
			return nil, err
		}
	}
	lock := l.stack.newLock()
	lockCtx, cancel := context.WithTimeout(ctx, time.Second) // OpenStack holds the lock briefly to test it
	defer cancel()
	if _, err := lock.TryLockContext(lockCtx, 20*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another command is starting or stopping the stack in %s; wait for it, or use another --dir", l.stack.Dir)
	} else if err != nil {
		return nil, err
	}
	defer lock.Close()
	if components := l.stack.listRunningComponents(); len(components) > 0 && l.stack.hasAddressFile() {
		return nil, fmt.Errorf("a stack is already up in %s; stop it with `freshet down`, or use another --dir", l.stack.Dir)
	} else if len(components) > 0 {
		fmt.Fprintln(l.options.Progress, "Stopping what an interrupted start left running:", formatComponents(components))
	}
	// This also removes the stack.json of a crashed stack, whose addresses would be mistaken for this stack's.
	if err := l.stack.stopComponents(); err != nil {
		return nil, err
	}
	if err := l.startComponents(ctx); err != nil {
		defer l.stack.children.killProcesses()
		return nil, errors.Join(cmp.Or(context.Cause(ctx), err), l.stack.stopComponents(), l.stack.dropExternalSlot(ctx))
	}
	return l.stack, nil
}

func newLauncher(options Options) (*launcher, error) {
	if options.Dir == "" {
		return nil, errors.New("--dir must not be empty")
	}
	if err := options.Name.Validate(); err != nil {
		return nil, err
	}
	s, err := newStack(options.Dir)
	if err != nil {
		return nil, err
	}
	options.Progress = cmp.Or(options.Progress, io.Discard)
	l := &launcher{stack: s, options: options, servers: options.Only}
	l.stack.Name = options.Name
	if len(options.Only) > 0 {
		return l, nil
	}

	if l.external, err = s.selectExternalDatabase(options.WriteDB); err != nil {
		return nil, err
	}
	l.servers = []Component{WriteDB, ReadDB, Kafka, Connect}
	if l.external != nil {
		l.servers, s.WriteDB, s.IsWriteDBExternal = l.servers[1:], l.external.url.String(), true
	}
	if options.Jaeger {
		l.servers = append(l.servers, Jaeger)
	}
	l.services = listProjectors(options.Projectors)
	if l.options.Empty = options.Empty || s.IsEmpty() || l.external != nil; !l.options.Empty {
		l.services = append(l.services, Commandsvc)
	}
	l.services = append(l.services, Queryapi, Monitor)
	if l.options.Empty && options.Freshet != "" {
		return l, nil
	}
	if options.Bin != "" {
		l.bin, err = filepath.Abs(options.Bin)
	} else if l.project, l.bin, err = findServices(); l.project != "" {
		l.bin = l.stack.joinPath(binDirectory)
	}
	return l, err
}

func (l *launcher) startComponents(ctx context.Context) (err error) {
	for _, component := range l.stack.listComponents() {
		if err := os.Remove(l.stack.getProcessSpecPath(component)); err != nil {
			return err
		}
	}
	if l.external != nil {
		if err := l.checkExternalDatabase(ctx); err != nil {
			return err
		}
	}
	if l.identity, err = l.stack.loadIdentity(l.stack.Name, l.options.Empty); err != nil {
		return err
	}
	if l.external != nil {
		l.identity.WriteDB = l.stack.WriteDB
		if err := writeJSON(l.stack.joinPath(identityFile), l.identity); err != nil {
			return err
		}
	}
	ports := portAllocator{useFreePorts: l.options.FreePorts}
	defer ports.releaseReservations()
	if l.assignAddresses(&ports); ports.err != nil {
		return ports.err
	}
	if l.tools, err = findTools(ctx, l.options.Progress, l.servers); err != nil {
		return err
	}
	if l.external != nil {
		if err := l.external.checkLocalVersion(ctx, l.tools.postgres); err != nil {
			return err
		}
		if err := writeFile(l.stack.joinPath(slotMarkerFile), ""); err != nil {
			return err
		}
	}
	if err := l.startServers(ctx); err != nil {
		return err
	}
	if len(l.services) > 0 {
		if err := l.startPipeline(ctx); err != nil {
			return l.addOverridesAdvice(ctx, err)
		}
	}
	return l.stack.writeAddressFile()
}

func (l *launcher) assignAddresses(ports *portAllocator) {
	l.addresses = map[Component]string{kafkaController: ports.reserveFreeAddress(), jaegerOTLP: ports.reserveFreeAddress()}
	for _, component := range slices.Concat(l.servers, l.services) {
		l.addresses[component] = ports.allocateAddress(component)
		switch url := "http://" + l.addresses[component]; component {
		case WriteDB:
			l.stack.WriteDB = l.formatDatabaseURL(component, ownerRole, databaseName)
		case ReadDB:
			l.stack.ReadDB = l.formatDatabaseURL(component, ownerRole, databaseName)
		case Kafka:
			l.stack.Kafka = l.addresses[component]
		case Connect:
			l.stack.ConnectURL = url
		case Jaeger:
			l.stack.JaegerURL = url
		case Commandsvc:
			l.stack.CommandURL = url
		case Queryapi:
			l.stack.QueryURL = url
		case Monitor:
			l.stack.MonitorURL = url
		default:
			l.stack.ProjectorURLs = append(l.stack.ProjectorURLs, url)
		}
	}
}

// startServers starts the servers and builds the services, all concurrently.
func (l *launcher) startServers(ctx context.Context) error {
	step := "Starting the servers"
	group, ctx := errgroup.WithContext(ctx)
	if l.project != "" {
		step += " and building the services"
		group.Go(func() error { return l.buildServices(ctx) })
	}
	defer showProgress(l.options.Progress, step)()
	for _, component := range l.servers {
		group.Go(func() error {
			switch component {
			case WriteDB, ReadDB:
				return l.startDatabase(ctx, component)
			case Kafka:
				return l.startKafka(ctx)
			case Connect:
				// Connect waits one minute for Kafka, and a loaded machine can take longer to format the broker's storage.
				for slices.Contains(l.servers, Kafka) && !l.stack.isRunning(Kafka) {
					select {
					case <-ctx.Done():
						return ctx.Err()
					case <-time.After(50 * time.Millisecond):
					}
				}
				return l.startConnect(ctx)
			case Jaeger:
				return l.startJaeger(ctx)
			default:
				return fmt.Errorf("%s is not a server", component)
			}
		})
	}
	return group.Wait()
}

func (l *launcher) startPipeline(ctx context.Context) (err error) {
	defer showProgress(l.options.Progress, "Migrating, and starting the connector and the services")()
	plan := provision.Plan{Partitions: provision.DefaultPartitions, UnsetOverrides: l.options.UnsetOverrides, SQLProjections: l.options.Empty}
	if l.external != nil {
		plan.Connector = buildConnectorOverrides(l.external.url)
	}
	if !l.options.Empty {
		if plan.Aggregates, err = l.migrateDomain(ctx); err != nil {
			return err
		}
	}
	if l.freshet, err = l.installFreshetBinary(); err != nil {
		return err
	}
	if _, err := provision.MigrateDeployment(ctx, l.stack.GetServers(), plan); err != nil {
		return err
	}
	connector, err := l.stack.GetServers().NewConnectorClient()
	if err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return connector.Resume(groupCtx) }) // a pause is stored in Kafka, and persists across restarts
	for _, component := range l.services {
		group.Go(func() error { return l.startService(groupCtx, component) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if l.options.Empty {
		return l.stack.waitForRowsTopic(ctx)
	}
	return l.stack.WaitForHeartbeat(ctx)
}

// addOverridesAdvice adds to err how to remove a connector override that prevents startup, since "connector apply" needs a
// running stack.
func (l *launcher) addOverridesAdvice(ctx context.Context, err error) error {
	names, _ := l.stack.GetServers().FetchOverrideNames(ctx) // err is the failure to report
	if len(names) == 0 {
		return err
	}
	return fmt.Errorf("%w\nthe connector has overrides for %s; if one is the cause, remove it with `freshet up --unset NAME`", err, strings.Join(names, ", "))
}

// startComponent starts spec on the address that is assigned to component.
func (l *launcher) startComponent(ctx context.Context, component Component, spec processSpec) error {
	spec.Listen = l.addresses[component]
	return l.stack.startProcess(ctx, component, spec)
}
