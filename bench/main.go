// Command bench measures Freshet beside the pipelines that a Go team would otherwise build. It needs Linux, and a
// machine that is doing nothing else. Run it as `go run -C bench .`.
//
// All implementations share one native stack's servers, and therefore their settings and warm JVMs. Trials run
// sequentially: each starts from empty databases and an empty topic, with no process, connector or slot left from the
// previous one.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

type options struct {
	Implementations []implementationName `name:"contestants" default:"${contestants}" enum:"${contestants}" help:"The implementations to measure. eager has only the latency measures, and textbook and watermill a quarter of the commands and the backlog."`
	Measures        []string             `default:"${usual}" enum:"${measures}" help:"What to measure, of ${measures}. sql stands for all sql-* measures. The default is all but those and soak."`
	Rounds          int                  `default:"3" help:"How many trials each implementation has."`

	Commands   int           `default:"32000" help:"The size of the measure commands. The studies scale with it and with --backlog."`
	Backlog    int           `default:"100000" help:"The events that wait in Kafka in the measure catch-up."`
	LatencyFor time.Duration `default:"10s" help:"The length of each latency measure, and of each load in the measure stages."`
	Clients    int           `default:"64" help:"How many clients send at once."`
	JVMWarmUp  int           `name:"jvm-warm-up" default:"400000" help:"Untimed commands before the first round."`
	WarmUp     int           `default:"8000" help:"Untimed commands before each trial."`
	Sizes      []int         `default:"100000,1000000" help:"The numbers of orders in the measure scale, smallest first."`
	SoakFor    time.Duration `default:"20m" help:"The length of the measure soak."`
	RealOrders string        `env:"FRESHET_REAL_ORDERS" type:"existingdir" help:"The absolute path of the directory of a real shop's orders.ndjson."`

	TunedWorkers   int               `default:"4" help:"How many transactions the tuned rival's projector runs at once."`
	TunedConnector map[string]string `placeholder:"NAME=VALUE" help:"Further settings of the tuned rival's connector."`

	SQL sqlOptions `embed:"" prefix:"sql-" group:"SQL projections"`

	Keep  bool   `help:"Give Freshet the last trial, and leave its stack up."`
	JSON  bool   `help:"Print the results as JSON."`
	Chart string `placeholder:"FILE" help:"Also draw the contest's results, as SVG. Under go run -C, give an absolute path."`
	From  string `placeholder:"FILE" help:"Measure nothing, and take the results from what --json printed."`
}

func (o *options) Validate() error {
	if slices.Contains(o.Measures, allSQLMeasures) {
		o.Measures = append(o.Measures, listSQLMeasureNames()...)
	}
	switch {
	case min(o.Rounds, o.Commands, o.Backlog, o.Clients, o.TunedWorkers) < 1 || min(o.JVMWarmUp, o.WarmUp) < 0:
		return errors.New("rounds, sizes, clients and workers must be at least 1, and warm-ups at least 0")
	case o.LatencyFor < time.Second:
		return errors.New("--latency-for must be at least 1s")
	case o.SoakFor < 10*time.Second:
		return errors.New("--soak-for must be at least 10s")
	case o.Keep && !slices.Contains(o.Implementations, freshetName):
		return errors.New("--keep needs freshet among the contestants")
	case o.Keep && o.hasSQLMeasure():
		return errors.New("--keep does not apply to the sql-* measures")
	}
	return o.SQL.validateRanges(o.Measures)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// The latency schedule and its poller each hold a thread while they sleep.
	runtime.GOMAXPROCS(runtime.NumCPU() + 2)

	var o options
	command := kong.Parse(&o, kong.Name("bench"), kong.Description("Measures Freshet beside its rivals."), kong.Vars{
		"contestants": "freshet,tuned,eager,textbook,watermill", "sqlContestants": "freshet,pg_ivm,triggers,no-views,refresh,copy",
		"measures": strings.Join(slices.Concat(listGoMeasureNames(), listSQLMeasureNames(), []string{allSQLMeasures}), ","),
		"usual":    strings.Join(slices.DeleteFunc(listGoMeasureNames(), func(name string) bool { return name == soakName }), ","),
	})
	command.FatalIfErrorf(runBenchmark(ctx, o))
}

func listGoMeasureNames() (names []string) {
	for _, m := range slices.Concat(measures, studies) {
		names = append(names, m.name)
	}
	return names
}

// benchmark collects the results of one run's trials.
type benchmark struct {
	options  options
	samples  []sample
	failures []error
}

func runBenchmark(ctx context.Context, o options) (err error) {
	if o.From != "" {
		saved, err := readReport(o.From)
		if err != nil {
			return err
		}
		return o.writeReport(saved)
	}
	if o.RealOrders == "" && slices.Contains(o.Measures, realOrders) {
		logProgress("Skipping %s: FRESHET_REAL_ORDERS is not set", realOrders)
		o.Measures = slices.DeleteFunc(o.Measures, func(name string) bool { return name == realOrders })
	}
	b := &benchmark{options: o}
	defer func() { // also after a panic
		if len(b.samples)+len(b.failures) > 0 {
			err = errors.Join(err, o.writeReport(summarizeSamples(b.samples, b.failures...)))
		}
	}()
	if len(o.selectMeasures(slices.Concat(measures, studies))) > 0 {
		err = b.runInEnvironment(ctx, false, b.runGoTrials)
	}
	if o.hasSQLMeasure() && ctx.Err() == nil {
		err = errors.Join(err, b.runInEnvironment(ctx, true, b.runSQLTrials))
	}
	return err
}

// runInEnvironment returns the failures of the trials too.
func (b *benchmark) runInEnvironment(ctx context.Context, isForSQL bool, runTrials func(context.Context, *environment) error) (err error) {
	env, err := startEnvironment(ctx, isForSQL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, env.tearDown(b.options.Keep, err != nil)) }()
	earlierFailureCount := len(b.failures)
	err = runTrials(ctx, env)
	return errors.Join(err, errors.Join(b.failures[earlierFailureCount:]...), ctx.Err())
}

// recordTrial continues after a failure, because the next trial resets the environment.
func (b *benchmark) recordTrial(ctx context.Context, title string, name implementationName, collectSamples func() ([]sample, error)) {
	if ctx.Err() != nil {
		return
	}
	logProgress("%s: %s", title, name)
	measured, err := collectSamples()
	b.samples = append(b.samples, measured...)
	if err != nil {
		logProgress("  failed: %v", err)
		b.failures = append(b.failures, fmt.Errorf("%s: %w", name, err))
	}
}

func (b *benchmark) runGoTrials(ctx context.Context, env *environment) error {
	o := b.options
	logProgress("Warming the JVMs")
	if err := newTrial(o, env, freshet{env}).runWarmUp(ctx, o.JVMWarmUp); err != nil {
		return err
	}
	recordMeasures := func(title string, name implementationName, selected ...measure) {
		if len(selected) > 0 {
			b.recordTrial(ctx, title, name, func() ([]sample, error) { return runTrial(ctx, o, env, name, selected) })
		}
	}
	for round := 0; round < o.Rounds && len(o.selectMeasures(measures)) > 0; round++ {
		for _, name := range rotateContestants(o.Implementations, round, o.Rounds) {
			selected := slices.DeleteFunc(o.selectMeasures(measures), func(m measure) bool { return name == eagerName && !strings.HasPrefix(m.name, "latency") })
			recordMeasures(fmt.Sprintf("Round %d of %d", round+1, o.Rounds), name, selected...)
		}
	}
	for _, study := range o.selectMeasures(studies) {
		recordMeasures("Alone", freshetName, study)
	}
	return nil
}

func (o *options) hasSQLMeasure() bool {
	return slices.ContainsFunc(listSQLMeasureNames(), func(name string) bool { return slices.Contains(o.Measures, name) })
}

func (o *options) writeReport(r report) error {
	if err := r.printReport(os.Stdout, o.JSON); err != nil || o.Chart == "" {
		return err
	}
	svg, err := r.renderChart()
	if err != nil {
		return err
	}
	return os.WriteFile(o.Chart, svg, 0o644)
}

func (o *options) selectMeasures(candidates []measure) []measure {
	return slices.DeleteFunc(slices.Clone(candidates), func(m measure) bool { return !slices.Contains(o.Measures, m.name) })
}

// rotateContestants returns a round's trial order, so that drift in machine performance biases no contestant. The last
// round ends with Freshet, whose stack can then be kept.
func rotateContestants(names []implementationName, round, roundCount int) []implementationName {
	first := (slices.Index(names, freshetName) + roundCount - round) % len(names)
	return slices.Concat(names[first:], names[:first])
}

func logProgress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
