package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"

	"freshet.test/freshet/cmd/freshet/stack"
)

// studies measure features that only Freshet has. Each runs once, in its own trial.
var studies = []measure{
	{"freshness", measureFreshness},
	{"waiters", measureWaiters},
	{"costs", measureFeatureCosts},
	{sharedConnector, measureSharedConnector},
	{"stages", measureStages},
	{"shapes", measureLoadShapes},
	{"memory", measureMemory},
	{"scale", measureScale},
	{soakName, measureSoak},
}

func (m measure) isStudy() bool {
	return slices.ContainsFunc(studies, func(study measure) bool { return study.name == m.name })
}

func (s *sample) addMetric(value float64, unit string, args ...any) {
	s.metrics = append(s.metrics, metric{unit: fmt.Sprintf(unit, args...), value: value})
}

// runSteps runs a study's steps sequentially, and verifies the read model after each.
func (t *trial) runSteps(ctx context.Context, steps ...func(context.Context, *sample) error) (s sample, _ error) {
	for _, step := range steps {
		if err := step(ctx, &s); err != nil {
			return s, err
		}
		if err := t.sendUntilVisible(ctx, nil, t.generateSentinels()); err != nil {
			return s, err
		}
		if err := t.expectedModel.verifyReadModel(ctx, t.env.ReadDB); err != nil {
			return s, err
		}
	}
	return s, nil
}

// mergeSample appends the metrics of other unless err is set, and returns err.
func (s *sample) mergeSample(other sample, err error) error {
	if err == nil {
		s.metrics = append(s.metrics, other.metrics...)
	}
	return err
}

// getServingSchema returns the schema of the serving generation.
func (env *environment) getServingSchema(ctx context.Context) (schema string, _ error) {
	err := queryRow(ctx, env.ReadDB, `select schema_name from freshet.generations where state = 'serving'`, &schema)
	return schema, err
}

// restartComponent restarts component, which resets its peak memory.
func (env *environment) restartComponent(ctx context.Context, component stack.Component) error {
	if err := env.StopComponent(component); err != nil {
		return err
	}
	if err := env.StartComponent(ctx, component); err != nil {
		return err
	}
	return env.WaitForHeartbeat(ctx)
}

// restartWithEnv restarts component with additional environment variables, which last until its next start.
func (env *environment) restartWithEnv(ctx context.Context, component stack.Component, variables ...string) error {
	undo, err := env.OverrideCommand(component, func(command, environ []string) ([]string, []string) { return command, append(environ, variables...) })
	if err != nil {
		return err
	}
	return errors.Join(env.restartComponent(ctx, component), undo())
}

func readProcessStatus(pid int) (procfs.ProcStatus, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return process.NewStatus()
}

func (env *environment) readPeakMegabytes(component stack.Component) (float64, error) {
	status, err := readProcessStatus(env.GetPID(component))
	return float64(status.VmHWM) / 1e6, err
}

// queryRow runs one statement on a connection of its own.
func queryRow(ctx context.Context, url, sql string, into ...any) error {
	db, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	if len(into) == 0 {
		_, err := db.Exec(ctx, sql)
		return err
	}
	return db.QueryRow(ctx, sql).Scan(into...)
}

func formatThousands(n int) string {
	digits := strconv.Itoa(n)
	var groups []string
	for ; len(digits) > 3; digits = digits[:len(digits)-3] {
		groups = append([]string{digits[len(digits)-3:]}, groups...)
	}
	return strings.Join(append([]string{digits}, groups...), ",")
}
