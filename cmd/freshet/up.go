package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"freshet.test/freshet/cmd/freshet/stack"
)

type upCmd struct {
	Detach     bool     `short:"d" help:"Return once the stack is up, and leave it running."`
	Empty      bool     `help:"Start with an empty write database and no Go services, for SQL projections. Later starts in --dir keep this mode."`
	WriteDB    string   `name:"write-db" placeholder:"URL" help:"Like --empty, but use this database on your own PostgreSQL server. --dir keeps the URL. The password may be in PGPASSWORD or ~/.pgpass."`
	FreePorts  bool     `help:"Listen on free ports instead of the default ones."`
	Projectors int      `default:"1" help:"How many projectors share the work."`
	Jaeger     bool     `help:"Also run Jaeger, and send it the traces."`
	Unset      []string `placeholder:"NAME" help:"An override of the connector to remove. Repeat it for each."`
}

func (c *upCmd) Validate() error {
	if c.Projectors < 1 {
		return errors.New("--projectors must be at least 1")
	}
	return nil
}

func (c *upCmd) Run(ctx context.Context, g *Globals) error {
	// Ctrl-C also terminates a pipe reader such as tee. The resulting SIGPIPE must not kill this process before it has stopped
	// the stack.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := c.removePasswordFromArguments(self); err != nil {
		return err
	}
	startedAt := time.Now()
	s, err := stack.StartStack(ctx, stack.Options{
		Dir: g.Dir, Name: getDeploymentName(), FreePorts: c.FreePorts, Projectors: c.Projectors, Jaeger: c.Jaeger, Freshet: self, Progress: os.Stderr,
		UnsetOverrides: c.Unset, Empty: c.Empty, WriteDB: c.WriteDB, Preflight: runPreflight,
	})
	if err != nil {
		return err
	}
	printAddresses(s, g.Dir, time.Since(startedAt))
	if c.Detach {
		fmt.Println(stack.GetDirectoryFlag(g.Dir).AddToCommands("Stop it with `freshet down`."))
		return nil
	}
	fmt.Println("Stop it with Ctrl-C.")
	if s.WaitForShutdown(ctx); ctx.Err() == nil {
		return nil // stopped by `freshet down`
	}
	fmt.Fprintln(os.Stderr, "\nStopping")
	return stopStack(g.Dir, s.StopAllComponents)
}

func printAddresses(s *stack.Stack, dir string, elapsed time.Duration) {
	fmt.Printf("\nFreshet is up, after %.1f s.\n\n", elapsed.Seconds())
	for _, row := range [][2]string{
		{"Command API", s.CommandURL},
		{"Query API", s.QueryURL},
		{"Console", s.MonitorURL},
		{"Jaeger", s.JaegerURL},
		{"Kafka Connect", s.ConnectURL},
		{"Kafka", s.Kafka},
		{"Databases", "writeDb and readDb in " + dir + "/stack.json"},
		{"Logs", dir + "/logs"},
	} {
		if row[1] != "" {
			fmt.Printf("  %-14s %s\n", row[0], row[1])
		}
	}
	if directory := stack.GetDirectoryFlag(dir); directory != "" {
		fmt.Printf("\nOther freshet commands need --dir, or FRESHET_DIR set to %s.\n", directory)
	}
	if s.IsWriteDBExternal {
		printExternalInstructions(s, dir)
		return
	}
	if s.IsEmpty() {
		printSQLInstructions(s, dir)
		return
	}
	if !s.RunsOrderService() {
		fmt.Println()
		return
	}
	fmt.Printf(`
Place an order, and read it back with its token, which waits until it has arrived:

  token=$(curl -s %s/v1/orders -H 'Idempotency-Key: first' \
    -d '{"orderId":"first","currency":"GBP","lines":[{"sku":"mug","name":"Blue mug","quantity":2,"unitPrice":850}]}' |
    grep -o '"token":"[^"]*' | cut -d'"' -f4)
  curl "%s/v1/orders/first?token=$token"

`, s.CommandURL, s.QueryURL)
}

// printSQLInstructions reads the URLs from stack.json, so that no password is printed.
func printSQLInstructions(s *stack.Stack, dir string) {
	fmt.Printf(`
Create a table, project it, and read the result:

  write_db=$(grep '"writeDb"' %[1]q | cut -d'"' -f4)
  psql "$write_db" -c 'create table sales (product text, amount int)' -c "insert into sales values ('mug', 850)"
  echo 'create materialized view totals as select product, sum(amount) from sales group by product;' > shop.sql
  %[2]s
  curl %[3]s/v1/views/shop/totals

`, filepath.Join(s.Dir, "stack.json"), stack.GetDirectoryFlag(dir).AddToCommands("freshet projection apply shop.sql"), s.QueryURL)
}

type downCmd struct{}

func (downCmd) Run(g *Globals) error {
	if err := stopStack(g.Dir, func() error { return stack.StopStack(g.Dir) }); err != nil {
		return err
	}
	fmt.Printf("Nothing runs in %s now.\n", g.Dir)
	return nil
}
