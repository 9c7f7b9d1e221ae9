package sqlprogram

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"freshet.test/freshet/internal/postgres"
	"freshet.test/freshet/internal/sqlprogram/sqltext"
)

// Load copies the sources from writeTx, which must be at REPEATABLE READ or above, then computes and indexes the views.
// relations[i] is a quoted FROM item with the column names of Sources[i]. The caller must have locked them before it took its
// snapshot, which hides neither TRUNCATE nor a table rewrite. If a view fails, the result says so, and all views are empty.
func (g Generation) Load(ctx context.Context, writeTx, readTx pgx.Tx, relations []string) (Result, error) {
	sources := g.Program.Sources
	if len(relations) != len(sources) {
		return Result{}, fmt.Errorf("relations has %d elements, but the program has %d sources", len(relations), len(sources))
	}
	var isolationLevel string
	if err := writeTx.QueryRow(ctx, "show transaction_isolation").Scan(&isolationLevel); err != nil {
		return Result{}, err
	} else if isolationLevel != "repeatable read" && isolationLevel != "serializable" {
		return Result{}, fmt.Errorf("writeTx is at isolation level %s, so the sources would not be copied under one snapshot", isolationLevel)
	}
	var computeErr error
	settings := g.GetSettings()
	settings["default_statistics_target"] = "10" // enough to choose indexes, until autovacuum analyzes the tables
	err := runWithSettings(ctx, readTx, settings, func() error {
		mirrors, stages := g.Program.LoadSteps[:len(sources)], g.Program.LoadSteps[len(sources):]
		for i, step := range mirrors {
			if _, err := g.copySource(ctx, writeTx, readTx, i, relations[i], step.CopyTarget); err != nil {
				return err
			}
		}
		if err := runLoadSteps(ctx, readTx, mirrors, true); err != nil {
			return err
		}
		computeErr = pgx.BeginFunc(ctx, readTx, func(savepoint pgx.Tx) error { return runLoadSteps(ctx, savepoint, stages, true) })
		if computeErr == nil || postgres.IsOutage(computeErr) || postgres.IsContention(computeErr) {
			return computeErr
		}
		return runLoadSteps(ctx, readTx, stages, false)
	})
	if err != nil || computeErr == nil {
		return Result{}, err
	}
	result, err := g.Recompute(ctx, readTx)
	result.Fallback = computeErr.Error()
	return result, err
}

func runLoadSteps(ctx context.Context, tx pgx.Tx, steps []LoadStep, computesRows bool) error {
	for _, step := range steps {
		statements := step.IndexSQL
		if computesRows && step.ComputeSQL != "" {
			statements = append([]string{step.ComputeSQL}, statements...)
		}
		// Statistics of an empty table would make every plan look equally cheap.
		table := sqltext.QuoteName(step.Table)
		analyze := "do " + sqltext.QuoteLiteral("begin if exists (select from "+table+") then analyze "+table+"; end if; end")
		if err := executeStatements(ctx, tx, statements...); err != nil {
			return err
		}
		if err := executeStatements(ctx, tx, analyze); err != nil {
			return err
		}
	}
	return nil
}

// copySource streams the source's columns of relation into target, under the settings that the caller has set in readTx.
func (g Generation) copySource(ctx context.Context, writeTx, readTx pgx.Tx, source int, relation, target string) (rowCount int64, _ error) {
	reader, writer := io.Pipe()
	var group errgroup.Group
	group.Go(func() error {
		err := runWithSettings(ctx, writeTx, g.Program.Settings, func() error {
			buffered := bufio.NewWriterSize(writer, 1<<16) // CopyTo writes row by row
			columns := sqltext.FormatColumns("", listNames(g.Program.Sources[source].Columns))
			if _, err := writeTx.Conn().PgConn().CopyTo(ctx, buffered, "copy (select "+columns+" from "+relation+") to stdout (encoding 'UTF8')"); err != nil {
				return err
			}
			return buffered.Flush()
		})
		writer.CloseWithError(err)
		return err
	})
	tag, err := readTx.Conn().PgConn().CopyFrom(ctx, reader, "copy "+target+" from stdin (encoding 'UTF8')")
	reader.CloseWithError(err)
	return tag.RowsAffected(), errors.Join(group.Wait(), err)
}
