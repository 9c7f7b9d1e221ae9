package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"freshet.test/freshet/cmd/freshet/load"
	"freshet.test/freshet/internal/provision"
)

const defaultGeneratedOrders = 1000

type loadCmd struct {
	File           string        `arg:"" optional:"" help:"POST /v1/orders bodies as NDJSON, indented JSON or a JSON array, optionally gzipped; or - for standard input. Without it, orders are generated."`
	Orders         *int          `placeholder:"1000" help:"How many orders to generate."`
	Batch          string        `placeholder:"NAME" help:"Distinguishes this file's lines without an orderId from identical lines of other files."`
	SkipDuplicates bool          `help:"Treat a line without an orderId that equals an order which was loaded before as that same order."`
	Seed           uint64        `default:"1" help:"The random seed of generated orders."`
	URL            string        `env:"FRESHET_COMMAND_URL" placeholder:"URL" help:"The command API, instead of the native stack's."`
	QueryURL       string        `env:"FRESHET_QUERY_URL" placeholder:"URL" help:"With --url: the query API, which shows whether a taken id belongs to the same order."`
	Concurrency    int           `default:"64" help:"The maximum number of concurrent requests."`
	RetryFor       time.Duration `default:"30s" help:"How long an outage may last, once the API has been reached."`
	outputFlags
}

// getBearerToken reads the token from the environment. It has no flag, which would expose it in the process list.
func getBearerToken() string { return strings.TrimSpace(os.Getenv("FRESHET_BEARER_TOKEN")) }

func (c *loadCmd) Validate() error {
	errs := []error{validateURL("FRESHET_COMMAND_URL or --url", c.URL), validateURL("FRESHET_QUERY_URL or --query-url", c.QueryURL), validatePositive("--retry-for", c.RetryFor)}
	if c.Orders != nil && c.File != "" {
		errs = append(errs, errors.New("--orders generates orders, so it cannot be combined with a file"))
	} else if c.Orders != nil && *c.Orders < 1 {
		errs = append(errs, errors.New("--orders must be at least 1"))
	}
	if c.Concurrency < 1 {
		errs = append(errs, errors.New("--concurrency must be at least 1"))
	}
	if strings.ContainsFunc(getBearerToken(), func(r rune) bool { return r <= ' ' || r > '~' }) {
		errs = append(errs, errors.New("FRESHET_BEARER_TOKEN must be the token alone, without the word Bearer"))
	}
	return errors.Join(errs...)
}

// formatURLFlags returns the flags with which another load reaches the same APIs. It omits a URL that comes from
// the environment, which may contain a password.
func (c *loadCmd) formatURLFlags() (flags string) {
	if c.URL != os.Getenv(commandURLVariable) {
		flags += " --url " + provision.QuoteShellArgument(c.URL)
	}
	if c.QueryURL != os.Getenv(queryURLVariable) {
		flags += " --query-url " + provision.QuoteShellArgument(c.QueryURL)
	}
	return flags
}

func (c *loadCmd) Run(ctx context.Context, g *Globals) error {
	urlFlags := c.formatURLFlags()
	var directory provision.StackDirectory
	if c.URL == "" {
		s, err := g.openNativeStack()
		if err != nil {
			return err
		}
		c.URL, c.QueryURL = s.CommandURL, s.QueryURL
		directory = s.GetServers().Directory
	}

	count := defaultGeneratedOrders
	if c.Orders != nil {
		count = *c.Orders
	}
	lines, bar := load.GenerateLines(c.Seed, count), newProgressBar(int64(count), progressbar.OptionShowCount())
	var path string
	if c.File != "" {
		file, size, err := openOrders(c.File)
		if err != nil {
			return err
		}
		defer file.Close()
		if c.File != "-" && size > 0 {
			if path, err = resolvePath(c.File); err != nil {
				return err
			}
		}
		bar = newProgressBar(size, progressbar.OptionShowBytes(true))
		lines = load.ReadLines(new(progressbar.NewReader(file, bar)))
	}

	startedAt := time.Now()
	var duplicates duplicateFile
	summary, err := load.SendLines(ctx, lines, load.Options{
		CommandURL: c.URL, QueryURL: c.QueryURL, BearerToken: getBearerToken(), Batch: c.Batch, Path: path, Concurrency: c.Concurrency, RetryFor: c.RetryFor,
		Report: func(r load.Result) {
			if r.Outcome == load.Rejected {
				_ = bar.Clear()
				fmt.Fprintf(os.Stderr, "%s: %s\n", r.Line.FormatPosition(), r.Reason)
			}
			if r.ByContent && r.Outcome != load.Rejected && !c.SkipDuplicates {
				duplicates.recordResult(r)
			}
			if c.File == "" {
				_ = bar.Add(1)
			}
		},
	})
	_ = bar.Finish()
	if err == nil && summary == (load.Summary{}) {
		fmt.Fprintln(os.Stderr, "warning: the file has no orders")
	}
	if err == nil || summary != (load.Summary{}) {
		err = errors.Join(err, c.printResult(summary, func() {
			fmt.Printf("%d placed, %d already there, %d refused, in %.1f s\n", summary.Placed, summary.AlreadyPlaced, summary.Rejected, time.Since(startedAt).Seconds())
		}))
	}
	if err == nil && summary.Rejected > 0 {
		err = errors.New("some lines were refused; fix or remove them, and load the file again")
	}
	duplicatesErr := duplicates.closeAndReportDuplicates(urlFlags)
	if duplicatesErr != nil && !duplicates.differsFromEarlierLoad {
		fmt.Fprintln(os.Stderr, "warning:", directory.AddToCommands(duplicatesErr.Error()))
		return err
	}
	return errors.Join(err, duplicatesErr)
}

// resolvePath follows symbolic links, since one such as /dev/stdin names another file each time.
func resolvePath(name string) (string, error) {
	path, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil { // an open file may have been deleted
		return target, nil
	}
	return "", nil
}

// openOrders opens name, or standard input for "-". size is -1 for a pipe or an empty file.
func openOrders(name string) (file *os.File, size int64, err error) {
	if file = os.Stdin; name != "-" {
		if file, err = os.Open(name); err != nil {
			return nil, 0, err
		}
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return file, info.Size(), nil
	}
	return file, -1, nil
}

func newProgressBar(total int64, unit progressbar.Option) *progressbar.ProgressBar {
	output := io.Discard
	if term.IsTerminal(int(os.Stderr.Fd())) {
		output = os.Stderr
	}
	return progressbar.NewOptions64(total, unit, progressbar.OptionSetWriter(output), progressbar.OptionSetDescription("Loading"),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
}
