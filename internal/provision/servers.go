package provision

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/connect/event"
	"freshet.test/freshet/internal/postgres"
)

// Servers has the addresses of one deployment's servers.
type Servers struct {
	Name       event.Deployment
	WriteDB    string            // the owner's connection string
	ReadDB     string            // the owner's connection string
	Kafka      map[string]string // librdkafka settings
	ConnectURL string
	// CommandURL and QueryURL are the two APIs, where they are known.
	CommandURL, QueryURL string
	StartCommand         StartCommand
	Directory            StackDirectory
}

// ConnectWriteDB opens a connection that works through any pooler.
func (s Servers) ConnectWriteDB(ctx context.Context) (*pgx.Conn, error) {
	config, err := postgres.ParseUnpreparedURL(s.WriteDB)
	if err != nil {
		return nil, fmt.Errorf("FRESHET_WRITE_DB: %w", err)
	}
	db, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("write database: %w", err)
	}
	return db, nil
}

// StartCommand starts the component whose name is appended to it, such as "docker compose start". It may be empty.
type StartCommand string

// ExceptWriteDB is the suffix of a [StartCommand] that cannot start the write database.
const ExceptWriteDB = " # except write-db"

// FormatForComponent returns the command that starts component, or an instruction if s is empty.
func (s StartCommand) FormatForComponent(component string) string {
	if command, hasException := strings.CutSuffix(string(s), ExceptWriteDB); hasException && component == "write-db" {
		return "start your PostgreSQL server, or correct the host, user and password of --write-db"
	} else if command != "" {
		return command + " " + component
	}
	return map[string]string{
		"write-db":  "start the write database, or correct FRESHET_WRITE_DB",
		"read-db":   "start the read database, or correct FRESHET_READ_DB",
		"kafka":     "start Kafka, or correct FRESHET_KAFKA_*",
		"connect":   "start Kafka Connect, or correct FRESHET_CONNECT_URL",
		"projector": "start your projector",
		"monitor":   "freshet monitor",
	}[component]
}
