package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/connect"
	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/order/orderevent"
	"freshet.test/freshet/internal/provision"
)

// secondProjector runs only in the shapes study.
const secondProjector = stack.Projector + "-2"

const emptyTemplate = "template1"

var servers = []stack.Component{stack.WriteDB, stack.ReadDB, stack.Kafka, stack.Connect}

// environment is the servers that all implementations use, one at a time and under the same names.
type environment struct {
	*stack.Stack
	services []stack.Component // Freshet's services
	admin    *kafka.AdminClient
	isForSQL bool // the stack is that of `freshet up --empty`
}

// startEnvironment starts the servers and Freshet's services.
func startEnvironment(ctx context.Context, isForSQL bool) (*environment, error) {
	dir, err := os.MkdirTemp("", "freshet-bench-")
	if err != nil {
		return nil, err
	}
	if !isForSQL {
		logProgress("Building the rivals")
		if err := runCommand(exec.CommandContext(ctx, "go", "build", "-o", filepath.Join(dir, "bin", "rival"), "./rival")); err != nil {
			return nil, errors.Join(err, os.RemoveAll(dir))
		}
	}
	s, err := stack.StartStack(ctx, stack.Options{Dir: dir, FreePorts: true, Projectors: 2, Empty: isForSQL, Progress: os.Stderr})
	if err != nil {
		return nil, err
	}
	env := &environment{Stack: s, isForSQL: isForSQL}
	if env.services, err = listRunningServices(dir); err == nil {
		env.admin, err = kafka.NewAdminClient(&kafka.ConfigMap{"bootstrap.servers": s.Kafka})
	}
	if err := errors.Join(err, s.StopComponent(secondProjector)); err != nil {
		return nil, errors.Join(err, s.StopAllComponents())
	}
	return env, nil
}

func listRunningServices(dir string) (services []stack.Component, _ error) {
	text, err := os.ReadFile(filepath.Join(dir, "stack.json"))
	if err != nil {
		return nil, err
	}
	var published struct{ PIDs map[stack.Component]int }
	err = json.Unmarshal(text, &published)
	for component := range published.PIDs {
		if !slices.Contains(servers, component) && component != secondProjector {
			services = append(services, component)
		}
	}
	slices.Sort(services)
	return services, err
}

func (env *environment) tearDown(keep, failed bool) error {
	env.admin.Close()
	switch {
	case failed:
		logProgress("The logs are in %s", filepath.Join(env.Dir, "logs"))
		return env.StopAllComponents()
	case keep:
		logProgress("Freshet is still up; stop it with `freshet down --dir %s`", env.Dir)
		return nil
	default:
		return errors.Join(env.StopAllComponents(), os.RemoveAll(env.Dir))
	}
}

func (env *environment) getProgramPath(name string) string {
	return filepath.Join(env.Dir, "bin", name)
}

func (env *environment) runFreshetCommand(ctx context.Context, arguments ...string) error {
	cmd := exec.CommandContext(ctx, env.getProgramPath("freshet"), arguments...)
	cmd.Env = append(os.Environ(), "FRESHET_DIR="+env.Dir)
	return runCommand(cmd)
}

func (env *environment) getTopic() string {
	if env.isForSQL {
		return env.Name.Topic(event.RowsType)
	}
	return env.Name.Topic(orderevent.AggregateType)
}

func (env *environment) getPartitionCount() int32 {
	if env.isForSQL {
		return 1
	}
	return provision.DefaultPartitions
}

func (env *environment) getPIDs(components []stack.Component) map[stack.Component]int {
	pids := map[stack.Component]int{}
	for _, component := range components {
		pids[component] = env.GetPID(component)
	}
	return pids
}

func (env *environment) stopServices() error {
	for _, component := range env.services {
		if err := env.StopComponent(component); err != nil {
			return err
		}
	}
	return nil
}

func (env *environment) startServices(ctx context.Context) error {
	for _, component := range env.services {
		if err := env.StartComponent(ctx, component); err != nil {
			return err
		}
	}
	if !env.isForSQL {
		return env.WaitForHeartbeat(ctx)
	}
	// Until there is a projection, heartbeat records get only as far as the new topic.
	return pollUntil(ctx, 50*time.Millisecond, func() (bool, error) {
		count, err := env.countRecords(ctx)
		return count > 0, err
	})
}

// resetState stops everything except the servers, empties the read database and the topics, and replaces
// the write database with a clone of writeTemplate.
func (env *environment) resetState(ctx context.Context, writeTemplate string) error {
	if err := env.stopServices(); err != nil {
		return err
	}
	if err := env.deleteConnector(ctx); err != nil {
		return fmt.Errorf("delete the connector: %w", err)
	}
	for url, template := range map[string]string{env.WriteDB: writeTemplate, env.ReadDB: emptyTemplate} {
		if err := recreateDatabase(ctx, url, template); err != nil {
			return fmt.Errorf("recreate a database: %w", err)
		}
	}
	// A migration creates this topic, with its own settings.
	if err := env.deleteTopic(ctx, env.Name.Topic(event.RowsType)); err != nil || env.isForSQL {
		return err
	}
	if err := env.recreateTopic(ctx); err != nil {
		return fmt.Errorf("recreate %s: %w", env.getTopic(), err)
	}
	return nil
}

func (env *environment) deleteConnector(ctx context.Context) error {
	connector, err := env.GetServers().NewConnectorClient()
	if err != nil {
		return err
	}
	if _, err := connector.Status(ctx); errors.Is(err, connect.ErrNoConnector) {
		return nil
	}
	for _, call := range [][2]string{{http.MethodPut, "/stop"}, {http.MethodDelete, "/offsets"}, {http.MethodDelete, ""}} {
		req, err := http.NewRequestWithContext(ctx, call[0], env.ConnectURL+"/connectors/"+env.Name.Connector()+call[1], nil)
		if err != nil {
			return err
		}
		if err := retryUntilSuccess(ctx, func() error { return sendHTTPRequest(req) }); err != nil {
			return err
		}
	}
	return nil
}

func sendHTTPRequest(req *http.Request) error {
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s returned %s: %s", req.Method, req.URL, resp.Status, body)
	}
	return err
}

// recreateDatabase also drops the database's replication slot, once the connector has released it.
func recreateDatabase(ctx context.Context, url, template string) error {
	return runAdminStatements(ctx, url, func(database string) []string {
		return []string{"drop database " + database + " with (force)", formatCloneSQL(database, template)}
	})
}

// formatCloneSQL copies files, because the default strategy would write a large template to the WAL.
func formatCloneSQL(database, template string) string {
	return "create database " + database + " template " + template + " strategy file_copy"
}

// runAdminStatements runs statements about the database of url, from a connection to another one.
func runAdminStatements(ctx context.Context, url string, listStatements func(database string) []string) error {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return err
	}
	name := pgx.Identifier{config.Database}.Sanitize()
	config.Database = "postgres"
	admin, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer admin.Close(ctx)
	for _, statement := range listStatements(name) {
		if err := retryUntilSuccess(ctx, func() error { _, err := admin.Exec(ctx, statement); return err }); err != nil {
			return err
		}
	}
	return nil
}

func (env *environment) deleteTopic(ctx context.Context, topic string) error {
	results, err := env.admin.DeleteTopics(ctx, []string{topic})
	if err == nil && !slices.Contains([]kafka.ErrorCode{kafka.ErrNoError, kafka.ErrUnknownTopicOrPart}, results[0].Error.Code()) {
		return fmt.Errorf("delete %s: %w", topic, results[0].Error)
	}
	return err
}

func (env *environment) recreateTopic(ctx context.Context) error {
	if err := env.deleteTopic(ctx, env.getTopic()); err != nil {
		return err
	}
	results, err := env.admin.CreateTopics(ctx, []kafka.TopicSpecification{{Topic: env.getTopic(), NumPartitions: provision.DefaultPartitions}})
	if err != nil {
		return err
	}
	if results[0].Error.Code() != kafka.ErrNoError {
		return results[0].Error
	}
	return retryUntilSuccess(ctx, func() error { _, err := env.countRecords(ctx); return err })
}

// countRecords returns the number of records written to the topic.
func (env *environment) countRecords(ctx context.Context) (count int, _ error) {
	ends, topic := map[kafka.TopicPartition]kafka.OffsetSpec{}, env.getTopic()
	for partition := range env.getPartitionCount() {
		ends[kafka.TopicPartition{Topic: &topic, Partition: partition}] = kafka.LatestOffsetSpec
	}
	listed, err := env.admin.ListOffsets(ctx, ends)
	if err != nil {
		return 0, err
	}
	for _, end := range listed.ResultInfos {
		if end.Error.Code() != kafka.ErrNoError {
			return 0, end.Error
		}
		count += int(end.Offset)
	}
	return count, nil
}

// retryUntilSuccess retries an untimed step for up to waitTimeout.
func retryUntilSuccess(ctx context.Context, step func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, step() },
		backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(waitTimeout))
	return backoff.LastError(err)
}

func runCommand(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
