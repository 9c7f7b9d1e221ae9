package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"

	"freshet.test/freshet/cmd/freshet/doctor"
	"freshet.test/freshet/cmd/freshet/stack"
	"freshet.test/freshet/internal/provision"
)

// uninstallSQL removes Freshet from a write database that has no slot. The triggers depend on functions in the schema.
const uninstallSQL = "drop publication freshet_outbox; drop table public.outbox; drop schema freshet cascade;"

// removePasswordFromArguments replaces this process with one that has the password of --write-db in PGPASSWORD, since any
// user can read a process's arguments. It returns if there is no such password.
func (c *upCmd) removePasswordFromArguments(program string) error {
	parsed, parseErr := url.Parse(c.WriteDB)
	if parseErr != nil {
		return nil //nolint:nilerr // StartStack reports it without quoting the URL
	}
	password, _ := parsed.User.Password()
	if query := parsed.Query(); query.Has("password") {
		password = query.Get("password")
		query.Del("password")
		parsed.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	}
	if password == "" {
		return nil
	}
	if parsed.User != nil {
		parsed.User = url.User(parsed.User.Username())
	}
	arguments := slices.Clone(os.Args)
	for i, argument := range arguments {
		arguments[i] = strings.ReplaceAll(argument, c.WriteDB, parsed.String())
	}
	if err := os.Setenv("PGPASSWORD", password); err != nil {
		return err
	}
	return syscall.Exec(program, arguments, os.Environ())
}

// runPreflight prints the checks that fail or warn.
func runPreflight(ctx context.Context, servers provision.Servers) error {
	report, err := doctor.RunPreflight(ctx, servers)
	if err != nil {
		return err
	}
	printChecks(slices.DeleteFunc(report.Checks, func(c doctor.Check) bool { return c.Result == doctor.OK }))
	if report.Failures > 0 {
		return fmt.Errorf("the write database failed %d of the preflight checks, so nothing was changed or started", report.Failures)
	}
	return nil
}

func printExternalInstructions(s *stack.Stack, dir string) {
	fmt.Printf(`
Project one of your tables, and read the result:

  echo 'create materialized view totals as select count(*) from YOUR_TABLE;' > shop.sql
  %s
  curl %s/v1/views/shop/totals

`, stack.GetDirectoryFlag(dir).AddToCommands("freshet projection apply shop.sql"), s.QueryURL)
}

// stopStack calls stop, and prints what remains in an external write database.
func stopStack(dir string, stop func() error) error {
	if err := stop(); err != nil || !stack.HasExternalWriteDB(dir) {
		return err
	}
	fmt.Printf(`This stack has no replication slot on your server now, so it retains no WAL.
Changes to projected tables accumulate in freshet.captured_rows until the next start.
To remove everything that Freshet installed, delete %s and run this in your database:

  %s

`, dir, uninstallSQL)
	return nil
}
