package main

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"
)

const (
	pgIVMName    implementationName = "pg_ivm"
	triggersName implementationName = "triggers"
	refreshName  implementationName = "refresh"
	copyName     implementationName = "copy"
	// noViewsName is the write database alone. It is an upper bound, and no rival.
	noViewsName implementationName = "no-views"

	// bulkSettingsSQL lets a rival's full computation of a view hash and sort in memory.
	bulkSettingsSQL = `set work_mem = '1GB'; set maintenance_work_mem = '1GB'; set temp_buffers = '1GB';`
	createSchemaSQL = `create schema ` + viewSchema + `;`
)

//go:embed sql/triggers.sql
var triggersSQL string

// getViewsDB returns the URL of the database in which the contestant keeps its views.
func (env *environment) getViewsDB(name implementationName) string {
	if name == freshetName || name == copyName {
		return env.ReadDB
	}
	return env.WriteDB
}

// buildViews returns once the contestant's views can be read.
func (env *environment) buildViews(ctx context.Context, name implementationName, views []view) error {
	switch name {
	case freshetName:
		return env.applyProjection(ctx, views)
	case pgIVMName:
		return createIncrementalViews(ctx, env.WriteDB)
	case triggersName:
		return cmp.Or(storeViews(ctx, env.WriteDB, "table", views), queryRow(ctx, env.WriteDB, triggersSQL))
	case refreshName:
		return storeViews(ctx, env.WriteDB, "materialized view", views)
	case copyName:
		return cmp.Or(copyTables(ctx, env.WriteDB, env.ReadDB), storeViews(ctx, env.ReadDB, "materialized view", views))
	default:
		return nil
	}
}

func (env *environment) applyProjection(ctx context.Context, views []view) error {
	var text strings.Builder
	for _, v := range views {
		text.WriteString(v.formatDDL("materialized view", v.name))
	}
	path := filepath.Join(env.Dir, viewSchema+".sql")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		return err
	}
	return env.runFreshetCommand(ctx, "projection", "apply", path)
}

func hasPgIVM(ctx context.Context, url string) (isAvailable bool, _ error) {
	err := queryRow(ctx, url, `select exists (select from pg_available_extensions where name = 'pg_ivm')`, &isAvailable)
	return isAvailable, err
}

// createIncrementalViews leaves the key of dailyRevenue to pg_ivm, which indexes a GROUP BY itself. Its lookups use only
// an index's first column, so that view also gets an index on the more selective one.
func createIncrementalViews(ctx context.Context, url string) error {
	script := createSchemaSQL + `create extension pg_ivm;
		do $$ begin execute format('alter database %I set session_preload_libraries = pg_ivm', current_database()); end $$;`
	return queryRow(ctx, url, script+fmt.Sprintf(`
		select pgivm.create_immv('%[1]s', $$%[2]s$$); create unique index on %[1]s (%[3]s);
		select pgivm.create_immv('%[4]s', $$%[5]s$$); create index on %[4]s (order_date)`,
		orderDetails.getQualifiedName(), orderDetails.query, orderDetails.key, dailyRevenue.getQualifiedName(), dailyRevenue.query))
}

// storeViews computes the views concurrently, as relations of that kind.
func storeViews(ctx context.Context, url, kind string, views []view) error {
	if err := queryRow(ctx, url, createSchemaSQL); err != nil {
		return err
	}
	var group errgroup.Group
	for _, v := range views {
		group.Go(func() error { return queryRow(ctx, url, bulkSettingsSQL+v.formatDDL(kind, v.getQualifiedName())) })
	}
	return group.Wait()
}

// copyTables copies the tables concurrently, with no index or key.
func copyTables(ctx context.Context, sourceURL, targetURL string) error {
	if err := queryRow(ctx, targetURL, tablesSQL); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, table := range orderTables {
		reader, writer := io.Pipe()
		group.Go(func() error {
			defer writer.Close()
			source, err := pgconn.Connect(ctx, sourceURL)
			if err != nil {
				return err
			}
			defer source.Close(ctx)
			buffered := bufio.NewWriterSize(writer, 1<<16) // CopyTo writes each row separately
			_, err = source.CopyTo(ctx, buffered, "copy "+table+" to stdout (format binary)")
			return cmp.Or(err, buffered.Flush())
		})
		group.Go(func() error {
			defer reader.Close()
			target, err := pgconn.Connect(ctx, targetURL)
			if err != nil {
				return err
			}
			defer target.Close(ctx)
			// FREEZE requires the TRUNCATE, and saves the first reader from setting hint bits.
			if err := target.Exec(ctx, "begin; truncate "+table).Close(); err != nil {
				return err
			}
			_, err = target.CopyFrom(ctx, reader, "copy "+table+" from stdin (format binary, freeze)")
			return cmp.Or(err, target.Exec(ctx, "commit; analyze "+table).Close())
		})
	}
	return group.Wait()
}

// refreshView runs REFRESH CONCURRENTLY back to back until hasNext, which is called after each, returns false.
func refreshView(ctx context.Context, url string, v view, hasNext func() bool) error {
	db, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	if err := db.Exec(ctx, bulkSettingsSQL).Close(); err != nil {
		return err
	}
	for {
		if err := db.Exec(ctx, "refresh materialized view concurrently "+v.getQualifiedName()).Close(); err != nil || !hasNext() {
			return err
		}
	}
}
