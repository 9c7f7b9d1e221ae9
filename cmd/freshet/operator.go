package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/term"

	"freshet.test/freshet/cmd/freshet/admin"
	"freshet.test/freshet/internal/readdb"
	"freshet.test/freshet/monitor"
	"freshet.test/freshet/service"
)

// runWithOperator connects to the read database and calls work. It prints job progress to standard error.
func (g *Globals) runWithOperator(ctx context.Context, work func(admin.Operator) error) error {
	servers, err := g.resolveServers()
	if err != nil {
		return err
	}
	pool, err := service.Database(servers.ReadDB).OpenWithFixedSettings(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", readDBVariable, err)
	}
	defer pool.Close()

	// On a terminal one line is redrawn. Otherwise a line is printed every interval.
	interval, format, shownAt := 5*time.Second, "%s\n", time.Now()
	if term.IsTerminal(int(os.Stderr.Fd())) {
		interval, format = 0, "\x1b[K%s\r"
	}
	err = work(admin.Operator{ReadDB: pool, Progress: func(job readdb.Job) {
		if job.State.HasEnded() {
			if interval == 0 {
				fmt.Fprintf(os.Stderr, format, "")
			}
		} else if time.Since(shownAt) >= interval {
			shownAt = time.Now()
			fmt.Fprintf(os.Stderr, format, formatJobProgress(job))
		}
	}})
	// A SQL projection's commands connect to the write database too.
	if failure, unreachable := errors.AsType[*pgconn.ConnectError](err); unreachable && isSameDatabase(failure.Config, &pool.Config().ConnConfig.Config) {
		return fmt.Errorf("read database: %w\nfix: %s", err, servers.Directory.AddToCommands(servers.StartCommand.FormatForComponent(string(monitor.ReadDB))))
	}
	return err
}

func isSameDatabase(a, b *pgconn.Config) bool {
	return a.Host == b.Host && a.Port == b.Port && a.Database == b.Database
}

func formatJobProgress(job readdb.Job) string {
	text := fmt.Sprintf("%s of %s: %s", job.Kind, job.Projection, job.Progress)
	if job.Error != "" {
		text += fmt.Sprintf(" (interrupted earlier: %.100s)", escapeUnprintable(job.Error))
	}
	return text
}
