package stack

import (
	"context"
	_ "embed"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/jackc/pgx/v5"
)

//go:embed postgresql.conf
var postgresConf string

const (
	databaseName  = "freshet"
	dataDirectory = "data"
)

type role string

const (
	ownerRole     role = "freshet"
	commandRole   role = "freshet_command"
	debeziumRole  role = "freshet_debezium"
	projectorRole role = "freshet_projector"
	queryRole     role = "freshet_query"
	monitorRole   role = "freshet_monitor"
)

// databaseRoles holds each database's roles, except its owner, with their attributes. Migrations grant their privileges.
var databaseRoles = map[Component]map[role]string{
	WriteDB: {commandRole: "login", debeziumRole: "login replication", projectorRole: "login", monitorRole: "login"},
	ReadDB:  {projectorRole: "login", queryRole: "login", monitorRole: "login"},
}

func (p Component) isDatabase() bool { return p == WriteDB || p == ReadDB }

// formatDatabaseURL ignores r for an external write database, where the stack creates no role.
func (l *launcher) formatDatabaseURL(component Component, r role, database string) string {
	if component == WriteDB && l.external != nil {
		return l.external.url.String()
	}
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", r, l.identity.derivePassword(r), l.addresses[component], database)
}

func (l *launcher) startDatabase(ctx context.Context, component Component) error {
	if err := l.initDatabase(ctx, component); err != nil {
		return fmt.Errorf("%s: %w", component, err)
	}
	host, port, _ := net.SplitHostPort(l.addresses[component])
	conf := fmt.Sprintf("%s\nlisten_addresses = '%s'\nport = %s\nunix_socket_directories = ''\n", postgresConf, host, port)
	if l.identity.Format == 0 {
		conf += `search_path = 'public, "$user"'` + "\n" // the owner may have tables in the schema freshet
	}
	if err := writeDatabaseUserFile(l.stack.joinPath(string(component), dataDirectory, "postgresql.conf"), conf); err != nil {
		return err
	}
	adminURL := l.formatDatabaseURL(component, ownerRole, "postgres")
	err := l.startComponent(ctx, component, processSpec{
		Command: []string{l.tools.postgres, "-D", getDatabaseUserPath(l.stack.joinPath(string(component)), dataDirectory)},
		Probe:   adminURL,
	})
	if err != nil {
		return err
	}
	if err := l.createRoles(ctx, component, adminURL); err != nil {
		return fmt.Errorf("%s: %w", component, err)
	}
	return nil
}

// initDatabase runs initdb in a temporary directory and renames it, so that an interruption leaves no partial data.
func (l *launcher) initDatabase(ctx context.Context, component Component) error {
	directory := l.stack.joinPath(string(component))
	if version, err := os.ReadFile(filepath.Join(directory, dataDirectory, "PG_VERSION")); err == nil {
		if major := strings.TrimSpace(string(version)); major != fmt.Sprint(readPostgresVersion(ctx, l.tools.postgres)) {
			return fmt.Errorf("its data needs PostgreSQL %s, which %s is not; set FRESHET_PG_BIN, or use another --dir", major, l.tools.postgres)
		}
		return nil
	}

	const temporaryName, passwordFile = "initdb", "password"
	if err := os.RemoveAll(filepath.Join(directory, temporaryName)); err != nil {
		return err
	}
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return err
	}
	if err := chownToDatabaseUser(directory); err != nil {
		return err
	}
	if err := writeDatabaseUserFile(filepath.Join(directory, passwordFile), l.identity.derivePassword(ownerRole)); err != nil {
		return err
	}
	defer os.Remove(filepath.Join(directory, passwordFile))

	// Bytewise collation is the fastest and is platform independent. ctype makes lower() handle non-ASCII text.
	ctype := "C.UTF-8"
	if runtime.GOOS == "darwin" {
		ctype = "en_US.UTF-8"
	}
	cmd := newCommand(ctx, filepath.Join(filepath.Dir(l.tools.postgres), "initdb"),
		"--pgdata", getDatabaseUserPath(directory, temporaryName), "--username", string(ownerRole),
		"--auth", "scram-sha-256", "--pwfile", getDatabaseUserPath(directory, passwordFile),
		"--encoding", "UTF8", "--locale", "C", "--lc-ctype", ctype)
	handle, err := setDatabaseUser(cmd, directory)
	if err != nil {
		return err
	}
	defer handle.Close()
	if _, err := runCommand(cmd); err != nil {
		return err
	}
	return os.Rename(filepath.Join(directory, temporaryName), filepath.Join(directory, dataDirectory))
}

// createRoles creates the database and the roles, unless they exist.
func (l *launcher) createRoles(ctx context.Context, component Component, adminURL string) error {
	// A failed statement would otherwise be written to the server log with its password.
	admin, err := pgx.Connect(ctx, adminURL+"&log_min_error_statement=panic")
	if err != nil {
		return err
	}
	defer admin.Close(ctx)

	createIfAbsent := func(existsQuery, name, statement string) error {
		var exists bool
		if err := admin.QueryRow(ctx, existsQuery, name).Scan(&exists); err != nil || exists {
			return err
		}
		_, err := admin.Exec(ctx, statement)
		return err
	}
	for r, attributes := range databaseRoles[component] {
		statement := fmt.Sprintf("create role %s %s password '%s'", r, attributes, l.identity.derivePassword(r))
		if err := createIfAbsent(`select to_regrole($1) is not null`, string(r), statement); err != nil {
			return err
		}
	}
	statement := "create database " + databaseName
	if l.external != nil {
		statement += " template template0 " + l.external.CreateOptions
	}
	err = createIfAbsent(`select exists (select from pg_database where datname = $1)`, databaseName, statement)
	if err != nil && l.external != nil {
		return fmt.Errorf("it needs the write database's %s, which %s rejects; install that locale on this machine, as with locale-gen, "+
			"or set FRESHET_PG_BIN to a PostgreSQL that has it: %w", l.external.CreateOptions, l.tools.postgres, err)
	}
	return err
}
