package main

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/cmd/freshet/stack"
)

// The password needs percent-encoding. Its prefix is the same in every encoding.
const (
	ownerPasswordPrefix = "hunter2"
	ownerPassword       = ownerPasswordPrefix + "@/ &$+"
)

// userServer is a PostgreSQL server with the role shop_owner and none of Freshet's. WriteDB is a superuser's URL.
type userServer struct{ *stack.Stack }

func (t cliFixture) startUserServer() userServer {
	s, err := stack.StartStack(t.Context(), stack.Options{Dir: t.TempDir(), FreePorts: true, Only: []stack.Component{stack.WriteDB}})
	require.NoError(t, err)
	t.Cleanup(func() {
		stopErr := stack.StopStack(t.dir) // it needs the server to drop its slot
		require.NoError(t, s.StopAllComponents())
		require.NoError(t, stopErr)
	})
	t.queryText(s.WriteDB, `drop role freshet_command, freshet_debezium, freshet_projector, freshet_monitor`)
	t.queryText(s.WriteDB, `create role shop_owner login password '`+ownerPassword+`'`)
	return userServer{s}
}

func (s userServer) formatURL(database, password string) string {
	parsed, _ := url.Parse(s.WriteDB)
	parsed.User, parsed.Path = url.UserPassword("shop_owner", password), database
	return parsed.String()
}

func (t cliFixture) checkPasswordIsHidden(addresses stackFile) {
	for component, pid := range addresses.PIDs {
		arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // only Linux has the file
		require.NotContains(t, string(arguments), ownerPasswordPrefix, component)
	}
	require.NoError(t, filepath.WalkDir(t.dir, func(path string, entry fs.DirEntry, _ error) error {
		info, err := entry.Info()
		if err != nil || entry.IsDir() || info.Size() > 1<<20 && filepath.Ext(path) != ".log" {
			return nil //nolint:nilerr // the servers delete files concurrently
		}
		if text, _ := os.ReadFile(path); strings.Contains(string(text), ownerPasswordPrefix) {
			require.Equal(t, ".json", filepath.Ext(path), path)
			require.EqualValues(t, 0o600, info.Mode().Perm(), path)
		}
		return nil
	}))
}

func TestPreflightNamesEveryFailureAndChangesNothing(test *testing.T) {
	t := newCLIFixture(test)
	server := t.startUserServer()
	for _, statement := range []string{
		`alter system set wal_level = replica`, `alter system set max_replication_slots = 0`, `alter system set max_wal_senders = 0`,
		`create database legacy template template0 encoding 'LATIN1' locale 'C'`, `alter database legacy set default_transaction_read_only = on`,
		`create table outbox (id int)`,
	} {
		t.queryText(server.WriteDB, statement)
	}
	require.NoError(t, server.StopComponent(stack.WriteDB))
	command := "up --free-ports --write-db " + server.formatURL("freshet", ownerPassword)
	output := t.expectCommand(command, 1, "connection refused", "fix: start your PostgreSQL server")
	require.NoError(t, server.StartComponent(t.Context(), stack.WriteDB))

	output += t.expectCommand(command, 1, "set wal_level = logical", "raise max_replication_slots", "raise max_wal_senders", "alter role shop_owner replication",
		"grant create on database freshet to shop_owner", "grant usage, create on schema public to shop_owner", "public.outbox exists", "nothing was changed")
	output += t.expectCommand("up --write-db="+server.formatURL("legacy", ownerPassword), 1, "the encoding is LATIN1", "connect to the primary")
	for rawURL, expected := range map[string]string{
		"host=127.0.0.1": "must be a URL",
		"postgres://u:hunter2%zz@127.0.0.1:1/shop":  "percent-encoded",
		"postgres://u:hunter2@/shop?host=" + t.dir:  "Unix socket",
		"postgres://u@127.0.0.1:1,127.0.0.1:2/shop": "one host",
	} {
		output += t.expectCommand("up --write-db "+rawURL, 1, expected)
	}
	require.NotContains(t, output, ownerPasswordPrefix)
	require.Empty(t, t.queryText(server.WriteDB, `select nspname::text from pg_namespace where nspname = 'freshet'`))
	files, err := filepath.Glob(filepath.Join(t.dir, "*"))
	require.NoError(t, err)
	require.Equal(t, []string{filepath.Join(t.dir, "logs"), filepath.Join(t.dir, "run")}, files)
}
